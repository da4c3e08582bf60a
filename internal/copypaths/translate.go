// Package copypaths translates the files whose job is to name other files, between a copy and the host.
//
// A sandbox without mounts works in a copy, at another path than the host's. A
// symbolic link, a git worktree or a Python virtual environment that is made
// there names other files by the copy's path, which goes when the session does.
// So the ledger has such a file as the host needs it, and the copy has it as the sandbox does.
package copypaths

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/stage"
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/versions"
)

const (
	gitFilePrefix = "gitdir: "
	maxSize       = 16 << 10 // of a file that is translated
)

// Translator translates for one session's copy.
type Translator struct {
	Prefix stage.Prefix
	Root   string // the project
	Ledger *ledger.History
}

// Applies reports whether a version is a symbolic link, one of the two files that join a git worktree
// to its repository, git's list of alternates, or a file by which a virtual environment finds its parts.
func (t Translator) Applies(path string, version versions.Version) bool {
	switch {
	case version.Type != tree.File || version.Size > maxSize:
		return version.Type == tree.Symlink
	case strings.HasSuffix(path, "/gitdir"):
		return gitrepo.PartAt(path) == gitrepo.Redirect
	}
	return strings.HasSuffix(path, "/.git") || gitrepo.IsAlternates(path) || t.environmentOf(path) != ""
}

// environmentOf returns the virtual environment of which path is a script, an editable install or the configuration, or "".
func (t Translator) environmentOf(path string) string {
	const configuration = "/pyvenv.cfg"
	dir, name := tree.Split(path)
	isInstall := strings.HasSuffix(name, ".pth") || strings.HasSuffix(name, ".egg-link") || strings.HasPrefix(name, "__editable__")
	switch {
	case strings.HasSuffix(path, configuration):
		return dir
	case strings.HasSuffix(dir, "/bin"):
		dir = tree.Parent(dir)
	case strings.HasSuffix(dir, "/site-packages") && isInstall:
		dir = tree.Parent(tree.Parent(tree.Parent(dir)))
	default:
		return ""
	}
	if marker := dir + configuration; t.Ledger.Tracks[marker] != nil || exists(marker) || exists(t.Prefix.Inside(marker)) {
		return dir
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// ForHost returns the contents that the ledger is to have of a staged entry which names the copy, or nil for any other entry.
func (t Translator) ForHost(staged tree.Reader, path string, stat tree.Stat) []byte {
	if !t.Applies(path, versions.Outline(stat)) {
		return nil
	}
	data, err := readEntry(staged, path, stat)
	prefix := []byte(t.Prefix + "/")
	if err != nil || len(data) > maxSize || !bytes.Contains(data, prefix) || bytes.IndexByte(data, 0) >= 0 {
		return nil
	}
	return bytes.ReplaceAll(data, prefix, []byte("/"))
}

func readEntry(files tree.Reader, path string, stat tree.Stat) ([]byte, error) {
	if stat.Type == tree.Symlink {
		target, err := files.Readlink(path)
		return []byte(target), err
	}
	file, _, err := files.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxSize+1))
}

// ForCopy makes the contents of path name the copy's files, where the copy has them.
func (t Translator) ForCopy(path string, data []byte) []byte {
	prefix, text := string(t.Prefix), string(data)
	environment := t.environmentOf(path)
	target := filepath.Clean(strings.TrimSuffix(text, "\n"))
	switch {
	case environment != "":
		text = withPrefix(withPrefix(text, prefix, t.Root), prefix, environment)
	case gitrepo.IsAlternates(path):
		text = withPrefix(text, prefix, t.Root)
	case strings.HasPrefix(text, gitFilePrefix+"/"): // a worktree's repository is copied with it, wherever that is
		text = gitFilePrefix + prefix + text[len(gitFilePrefix):]
	case tree.Within(target, t.Root) || t.Ledger.Tracks[target].Pending():
		text = prefix + text
	}
	if len(text) > maxSize || strings.Contains(text, "\x00") {
		return data // ForHost would not translate it back
	}
	return []byte(text)
}

// withPrefix puts prefix before each path in text that is dir or lies below it.
func withPrefix(text, prefix, dir string) string {
	isDelimiter := func(char byte) bool { return strings.IndexByte(" \t\r\n\"'=:;!()", char) >= 0 }
	var out strings.Builder
	for atStart := true; ; atStart = false {
		before, after, found := strings.Cut(text, dir)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		beginsPath := before == "" && atStart || before != "" && isDelimiter(before[len(before)-1])
		endsName := after == "" || after[0] == '/' || isDelimiter(after[0])
		if beginsPath && endsName {
			out.WriteString(prefix)
		}
		out.WriteString(dir)
		text = after
	}
}

// Normalize prepares one of the host's files for a copy. It makes the way from a worktree to its repository
// relative, so that it stays within the copy. It makes alternates absolute, since the copy need not have them.
func Normalize(path string, data []byte) []byte {
	if gitrepo.IsAlternates(path) {
		return gitrepo.AbsoluteAlternates(path, data)
	}
	target, isAbsolute := bytes.CutPrefix(data, []byte(gitFilePrefix+"/"))
	if !isAbsolute || filepath.Base(path) != ".git" || len(data) > maxSize {
		return data
	}
	relative, err := filepath.Rel(tree.Parent(path), "/"+string(bytes.TrimSpace(target)))
	if err != nil {
		return data
	}
	return []byte(gitFilePrefix + relative + "\n")
}
