package store

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// put stores contents as a process of its own would.
func put(t *testing.T, dir string, contents ...[]byte) {
	t.Helper()
	s := Open(dir)
	defer s.Close()
	for _, data := range contents {
		check(t, s.Put(DigestOf(data), data))
	}
	check(t, errors.Join(s.Flush(), s.Sync()))
}

func wantStored(t *testing.T, dir string, contents ...[]byte) {
	t.Helper()
	s := Open(dir)
	defer s.Close()
	for i, want := range contents {
		if got, err := s.Bytes(DigestOf(want)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("contents %d came back as %d bytes of %d, with %v", i, len(got), len(want), err)
		}
	}
}

func filesIn(dir, kind string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, kind, "*"))
	return files
}

func sizeOfContents(t *testing.T, dir string) (size int) {
	for _, path := range slices.Concat(filesIn(dir, packsDir), filesIn(dir, clonesDir)) {
		info, err := os.Stat(path)
		check(t, err)
		size += int(info.Size())
	}
	return size
}

func TestFilesComeBackAsTheyWere(t *testing.T) {
	const mb = 1 << 20
	for name, want := range map[string][]byte{
		"empty":              {},
		"one chunk":          randomBytes(1, maxChunk),
		"one byte more":      randomBytes(2, maxChunk+1),
		"the same byte":      bytes.Repeat([]byte("x"), 3*mb),
		"only zeros":         make([]byte, 3*mb),
		"holes on all sides": slices.Concat(make([]byte, 2*mb), randomBytes(3, mb+7), make([]byte, 3*mb), []byte("end"), make([]byte, 2*mb)),
	} {
		t.Run(name, func(t *testing.T) {
			dir, path := t.TempDir(), filepath.Join(t.TempDir(), "file")
			check(t, os.WriteFile(path, want, 0o600))
			source, err := os.Open(path)
			check(t, err)
			defer source.Close()
			s := Open(dir)
			defer s.Close()
			digest, size, err := s.PutFile(source)
			if err != nil || digest != DigestOf(want) || size != int64(len(want)) {
				t.Fatalf("got %x, %d and %v", digest, size, err)
			}
			filled, err := os.Create(path + ".filled")
			check(t, err)
			check(t, errors.Join(s.Fill(filled, digest), filled.Close(), s.Flush()))
			if got, _ := os.ReadFile(filled.Name()); !bytes.Equal(got, want) {
				t.Errorf("a file was filled with %d other bytes", len(got))
			}
			wantStored(t, dir, want)
		})
	}
}

func TestAnEditStoresOnlyTheChunksAroundIt(t *testing.T) {
	original := randomBytes(1, 12<<20)
	for name, edited := range map[string][]byte{
		"none":          original,
		"at the end":    slices.Concat(original, []byte("line\n")),
		"at the start":  slices.Concat([]byte("line\n"), original),
		"in the middle": slices.Concat(original[:5<<20], original[5<<20+100:]),
	} {
		dir := t.TempDir()
		put(t, dir, original)
		before := sizeOfContents(t, dir)
		put(t, dir, edited)
		if grown := sizeOfContents(t, dir) - before; grown > 2*maxChunk || name == "none" && grown > 0 {
			t.Errorf("an edit %s took %d bytes", name, grown)
		}
		wantStored(t, dir, original, edited)
	}
}

func TestTheIndexStaysSmallAndCanBeLost(t *testing.T) {
	dir := t.TempDir()
	var all [][]byte
	for i := range 60 {
		var batch [][]byte
		for j := range 40 {
			batch = append(batch, []byte{byte(i), byte(j)})
		}
		put(t, dir, batch...)
		all = append(all, batch...)
	}
	if runs := filesIn(dir, indexDir); len(runs) > 5 {
		t.Errorf("the index has %d runs", len(runs))
	}
	for _, damage := range []func(path string) error{
		os.Remove,
		func(path string) error { return os.Truncate(path, 100) },
		func(path string) error { return os.WriteFile(path, randomBytes(1, 5000), 0o600) },
	} {
		for _, run := range filesIn(dir, indexDir) {
			check(t, damage(run))
		}
		wantStored(t, dir, all...)
	}
}

func damage(t *testing.T, dir string, at func(pack []byte) int) {
	path := filesIn(dir, packsDir)[0]
	pack, err := os.ReadFile(path)
	check(t, err)
	pack[at(pack)] ^= 1
	check(t, os.WriteFile(path, pack, 0o600))
}

func TestDamageIsFoundAndStoringAgainRepairsIt(t *testing.T) {
	small, large := []byte("small contents"), randomBytes(1, 3<<20)
	for name, test := range map[string]struct {
		lost, spared []byte
		at           func(pack []byte) int
	}{
		"data":     {small, large, func(pack []byte) int { return bytes.Index(pack, small) }},
		"a header": {small, large, func(pack []byte) int { return bytes.Index(pack, small) - 6 }},
		"a chunk":  {large, small, func(pack []byte) int { return len(pack) / 2 }},
		"a list":   {large, small, func(pack []byte) int { return len(pack) - 40 }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			put(t, dir, small, large)
			damage(t, dir, test.at)
			s := Open(dir)
			defer s.Close()
			if _, err := s.Bytes(DigestOf(test.lost)); !errors.Is(err, ErrDamaged) || s.Retain(DigestOf(test.lost)) {
				t.Fatalf("reading gives %v", err)
			}
			check(t, Collection{InUse: only(small, large), Thorough: true}.Run(dir))
			wantStored(t, dir, test.spared)
			put(t, dir, test.lost)
			wantStored(t, dir, small, large)
		})
	}
}

func only(contents ...[]byte) func() (map[Digest]bool, error) {
	return func() (map[Digest]bool, error) {
		digests := map[Digest]bool{}
		for _, data := range contents {
			digests[DigestOf(data)] = true
		}
		return digests, nil
	}
}

func adopt(t *testing.T, dir string, data []byte) {
	path := filepath.Join(dir, "adopted")
	check(t, errors.Join(os.WriteFile(path, data, 0o600), Open(dir).Adopt(DigestOf(data), path), os.Remove(path)))
}

func TestACollectionKeepsJustWhatIsInUse(t *testing.T) {
	dir := t.TempDir()
	small, large, clone := []byte("small"), randomBytes(1, 3<<20), randomBytes(2, 2<<20)
	put(t, dir, small, randomBytes(3, 3<<20), large, slices.Concat(large, large[:99]))
	put(t, dir, randomBytes(4, 1000))
	adopt(t, dir, clone)
	adopt(t, dir, randomBytes(5, 2<<20))
	reader := Open(dir)
	defer reader.Close()
	check(t, reader.WriteTo(&bytes.Buffer{}, DigestOf(small)))

	check(t, Collection{InUse: only(small, large, clone)}.Run(dir))
	if size := sizeOfContents(t, dir); size > len(large)+len(clone)+2000 {
		t.Errorf("%d bytes are left", size)
	}
	wantStored(t, dir, small, large, clone)
	reader.packs.close()
	if !reader.Intact(DigestOf(large)) {
		t.Error("a reader that was open has lost what the collection moved")
	}
	check(t, Collection{InUse: only()}.Run(dir))
	if size := sizeOfContents(t, dir); size != 0 {
		t.Errorf("with nothing in use, %d bytes are left", size)
	}
}

// A writer may want garbage again at any moment of a collection.
func TestAWriterBesideACollectionLosesNothing(t *testing.T) {
	contents := map[string][]byte{"small": []byte("small"), "large": randomBytes(1, 3<<20), "a clone": randomBytes(2, 2<<20)}
	wants := map[string]func(*Store, []byte) error{
		"put": func(s *Store, data []byte) error { return s.Put(DigestOf(data), data) },
		"retained": func(s *Store, data []byte) error {
			if !s.Retain(DigestOf(data)) {
				return fs.ErrNotExist
			}
			return nil
		},
	}
	for name, data := range contents {
		for how, want := range wants {
			// The writer acts before the packs are condemned, or too late for the collection to hear of it.
			for moment, answer := range map[string]int{"early": 1, "late": 2} {
				t.Run(name+" "+how+" "+moment, func(t *testing.T) {
					dir, answers := t.TempDir(), 0
					if name == "a clone" {
						adopt(t, dir, data)
					} else {
						put(t, dir, data)
					}
					check(t, Collection{InUse: func() (map[Digest]bool, error) {
						answers++
						if answers > answer {
							return only(data)()
						}
						if answers == answer {
							s := Open(dir)
							defer s.Close()
							check(t, errors.Join(want(s, data), s.Flush()))
						}
						return only()()
					}}.Run(dir))
					wantStored(t, dir, data)
				})
			}
		}
	}
}

func TestACollectionLeavesAPackThatIsBeingWritten(t *testing.T) {
	dir, data := t.TempDir(), randomBytes(1, 3<<20)
	s := Open(dir)
	defer s.Close()
	check(t, s.Put(DigestOf(data), data))
	check(t, Collection{InUse: only(), Thorough: true}.Run(dir))
	check(t, s.Flush())
	wantStored(t, dir, data)
}

func TestACollectionThatCannotTellWhatIsInUseFreesNothing(t *testing.T) {
	dir, data, answers := t.TempDir(), []byte("contents"), 0
	put(t, dir, data)
	err := Collection{InUse: func() (map[Digest]bool, error) {
		if answers++; answers == 2 {
			return nil, fs.ErrPermission
		}
		return only()()
	}}.Run(dir)
	if !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
	wantStored(t, dir, data)
	// The next one takes up the condemned pack.
	check(t, Collection{InUse: only(data)}.Run(dir))
	wantStored(t, dir, data)
}

func TestAListThatCannotBeReadKeepsItsChunks(t *testing.T) {
	dir, large := t.TempDir(), randomBytes(1, 3<<20)
	put(t, dir, large, randomBytes(2, 3<<20))
	digest := DigestOf(large)
	// A header that has changed since the scan fails to read, as one on a failing disk does.
	flipHeader := func() {
		for _, pack := range filesIn(dir, packsDir) {
			data, err := os.ReadFile(pack)
			check(t, err)
			data[bytes.Index(data, digest[1:])-1] ^= 1
			check(t, os.WriteFile(pack, data, 0o600))
		}
	}
	asked := 0
	err := Collection{Thorough: true, InUse: func() (map[Digest]bool, error) {
		if asked++; asked == 1 {
			flipHeader()
		}
		return map[Digest]bool{digest: true}, nil
	}}.Run(dir)
	if err == nil {
		t.Fatal("the collection went on")
	}
	flipHeader()
	wantStored(t, dir, large)
}
