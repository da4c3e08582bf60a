package e2e

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// fileOp is one system call, or a few, on paths relative to a tree.
type fileOp struct {
	kind, path, arg string
	mode            uint32
}

const fileOpFormat = "%s %q %q %o"

func (op fileOp) String() string { return fmt.Sprintf(fileOpFormat, op.kind, op.path, op.arg, op.mode) }

// Run as "fileops", the test binary applies each line of its input to the current directory.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "fileops" {
		return
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var op fileOp
		if _, err := fmt.Sscanf(lines.Text(), fileOpFormat, &op.kind, &op.path, &op.arg, &op.mode); err != nil {
			panic(err)
		}
		fmt.Printf("%s;\n", op.apply("."))
	}
	os.Exit(0)
}

// apply returns what a tool would learn: "ok", an errno, or a tree's description.
func (op fileOp) apply(root string) string {
	if op.kind == "describe" {
		return fmt.Sprintf("%q", describeTree(root))
	}
	err := op.try(filepath.Join(root, op.path), root)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

func (op fileOp) try(path, root string) error {
	write := func(flags int) error {
		file, err := os.OpenFile(path, flags|os.O_WRONLY|syscall.O_NONBLOCK, 0o644)
		if err != nil {
			return err
		}
		_, err = file.WriteString(op.arg)
		return errors.Join(err, file.Close())
	}
	switch op.kind {
	case "write":
		return write(os.O_CREATE | os.O_TRUNC)
	case "edit":
		return write(0)
	case "append":
		return write(os.O_CREATE | os.O_APPEND)
	case "truncate":
		return os.Truncate(path, int64(op.mode))
	case "touch":
		return os.Chtimes(path, time.Now(), time.Now())
	case "chmod":
		return syscall.Chmod(path, op.mode)
	case "mkdir":
		return syscall.Mkdir(path, 0o755)
	case "symlink":
		return syscall.Symlink(op.arg, path)
	case "mkfifo":
		return syscall.Mkfifo(path, 0o644)
	case "remove":
		return os.Remove(path)
	case "removeall":
		return removeInOrder(path)
	case "rename":
		return syscall.Rename(path, filepath.Join(root, op.arg))
	case "step":
		return exec.Command("escrow", "step", op.arg).Run()
	}
	return fmt.Errorf("unknown operation %s", op.kind)
}

// removeInOrder fails at the same place on every file system.
func removeInOrder(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if err := removeInOrder(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.Remove(path)
}

func walkTree(root string, visit func(rel string, info fs.FileInfo)) {
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if rel, _ := filepath.Rel(root, path); err == nil && rel != "." {
			visit(rel, info)
		}
		return nil
	})
}

func describeTree(root string) string {
	var out strings.Builder
	walkTree(root, func(rel string, info fs.FileInfo) {
		target, _ := os.Readlink(filepath.Join(root, rel))
		var data []byte
		if info.Mode().IsRegular() {
			data, _ = os.ReadFile(filepath.Join(root, rel))
		}
		fmt.Fprintf(&out, "%s %v %s %.4x | ", rel, info.Mode(), target, sha256.Sum256(data))
	})
	return out.String()
}

var oddNames = []string{"a", "b", "c", "d.txt", "with space", "new\nline", "bad\xff\xfebytes", "-dash", "é"}

// randomOps returns one operation, or two that belong together, likely to succeed on the tree at root.
func randomOps(random *rand.Rand, root string) []fileOp {
	all, dirs := []string{"a"}, []string{"."}
	walkTree(root, func(rel string, info fs.FileInfo) {
		if all = append(all, rel); info.IsDir() {
			dirs = append(dirs, rel)
		}
	})
	pick := func(from []string) string { return from[random.IntN(len(from))] }
	existing, fresh, dir := pick(all), filepath.Join(pick(dirs), pick(oddNames)), pick(dirs)
	if dir == "." {
		dir = existing
	}
	contents := strings.Repeat(fmt.Sprintf("line %d\n", random.IntN(4)), random.IntN(4))
	modes := []uint32{0o755, 0o700, 0o555, 0o750, 0o755}
	choices := [][]fileOp{
		{{kind: "write", path: fresh, arg: contents}},
		{{kind: "write", path: fresh, arg: contents}, {kind: "chmod", path: fresh, mode: 0o755}},
		{{kind: "write", path: existing, arg: contents}},
		{{kind: "edit", path: existing, arg: "X"}},
		{{kind: "append", path: existing, arg: contents}},
		{{kind: "truncate", path: existing, mode: uint32(random.IntN(12))}},
		{{kind: "touch", path: existing}},
		{{kind: "chmod", path: existing, mode: modes[random.IntN(len(modes))]}},
		{{kind: "mkdir", path: fresh}},
		{{kind: "mkdir", path: fresh}, {kind: "write", path: fresh + "/a", arg: contents}},
		{{kind: "symlink", path: fresh, arg: pick(oddNames)}},
		{{kind: "mkfifo", path: fresh}},
		{{kind: "remove", path: existing}},
		{{kind: "removeall", path: dir}},
		{{kind: "removeall", path: existing}, {kind: "mkdir", path: existing}},
		{{kind: "removeall", path: dir}, {kind: "mkdir", path: dir}, {kind: "write", path: dir + "/a", arg: contents}},
		{{kind: "removeall", path: dir}, {kind: "write", path: dir, arg: contents}},
		{{kind: "rename", path: existing, arg: fresh}},
		{{kind: "rename", path: existing, arg: pick(all)}},
		{{kind: "rename", path: dir, arg: fresh}},
	}
	return choices[random.IntN(len(choices))]
}

// startingOps builds a tree with several levels.
func startingOps() (ops []fileOp) {
	for _, dir := range []string{"a", "a/b", "a/b/c", "with space", "c", "c/é"} {
		ops = append(ops, fileOp{kind: "mkdir", path: dir})
		for _, name := range []string{"d.txt", "new\nline"} {
			ops = append(ops, fileOp{kind: "write", path: dir + "/" + name, arg: "one\ntwo\nthree\n" + dir + "\n"})
		}
	}
	return append(ops, fileOp{kind: "write", path: "d.txt", arg: "top\n"}, fileOp{kind: "symlink", path: "b", arg: "a"})
}
