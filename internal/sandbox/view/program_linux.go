package view

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/elfloader"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/tree"
)

// ErrUnreadableProgram reports a program that can be run but not read. The kernel closes the memory of such a process, to the keeper too.
var ErrUnreadableProgram = errors.New("it can be run but not read")

// A Program is what the kernel has to be asked to run for an exec. It finds the program, the
// interpreter on a #! line and the dynamic loader by itself, and so on the host.
type Program struct {
	// Real is the file to run. AsNamed says that the caller's own call runs the right files.
	Target
	// Arguments, if there are any, take the place of the caller's first.
	Arguments []string
}

// executable is one file on the way from an exec to the code that runs.
type executable struct {
	Target
	// interpreter has the words of a #! line.
	interpreter []string
	// loader is the dynamic loader of a program in the stage.
	loader string
}

// Program checks an exec. isGranted reports whether Landlock lets the sandbox run a file of the host's.
func (v *View) Program(c Caller, path Path, isGranted func(real string) bool) (Program, error) {
	const mostInterpreters = 5
	program, name := Program{Target: Target{AsNamed: true}}, nameForInterpreter(path)
	for range mostInterpreters {
		file, err := v.executable(c, path, isGranted)
		if err != nil {
			return program, err
		}
		program.Path, program.Real, program.AsNamed = file.Path, file.Real, program.AsNamed && file.AsNamed
		next := file.interpreter
		if file.loader != "" {
			if loader, err := v.executable(c, Path{DirFD: unix.AT_FDCWD, Name: file.loader}, isGranted); err != nil {
				return program, err
			} else if !loader.AsNamed {
				next, name = []string{file.loader}, file.Path
			}
		}
		if next == nil {
			return program, nil
		}
		program.Arguments = slices.Concat(next, []string{name}, program.Arguments[min(1, len(program.Arguments)):])
		path, name = Path{DirFD: unix.AT_FDCWD, Name: next[0]}, next[0]
	}
	return program, unix.ELOOP
}

// nameForInterpreter is the name by which the kernel hands a script on.
func nameForInterpreter(path Path) string {
	if path.DirFD == unix.AT_FDCWD || strings.HasPrefix(path.Name, "/") {
		return path.Name
	}
	return strings.TrimSuffix("/dev/fd/"+strconv.Itoa(path.DirFD)+"/"+path.Name, "/")
}

func (v *View) executable(c Caller, path Path, isGranted func(real string) bool) (found executable, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	e, err := v.resolveExisting(c, path)
	if err != nil {
		return found, err
	}
	defer e.close()
	if err := v.checkExecutable(&e); err != nil {
		return found, err
	}
	fd, err := v.reopen(e.fd, unix.O_RDONLY)
	if errors.Is(err, unix.EACCES) {
		return found, &os.PathError{Op: "run", Path: e.path, Err: ErrUnreadableProgram}
	} else if err != nil {
		return found, err
	}
	file := os.NewFile(uintptr(fd), e.path)
	defer file.Close()
	found = executable{Target: v.target(c, path, &e), interpreter: interpreterOf(file)}
	if found.interpreter == nil && e.inStage {
		found.loader = elfloader.Of(file)
	}
	if !e.inStage && e.held == nil && e.mount.isHosts() && !isGranted(found.Real) {
		if found.AsNamed = false; found.interpreter == nil {
			found.Real, err = v.copyProgram(c, &e, file)
		}
	}
	return found, err
}

func (v *View) checkExecutable(e *entry) error {
	switch {
	case e.is(unix.S_IFLNK):
		return unix.ELOOP
	case !e.is(unix.S_IFREG), v.show(e).Kind.Hides():
		return unix.EACCES
	case e.held != nil && e.held.access&plan.Execute == 0:
		return unix.EACCES
	case e.path != "" && (!v.grantsAny(e.path, plan.Execute) || !v.grantsAny(e.path, plan.Read)):
		return unix.EACCES
	}
	return unix.Faccessat(v.ownFDs, strconv.Itoa(e.fd), unix.X_OK, unix.AT_EACCESS)
}

// interpreterOf reads a #! line as the kernel does: a program, and the rest of the line as one argument.
func interpreterOf(file *os.File) []string {
	var head [256]byte
	n, _ := file.ReadAt(head[:], 0)
	line, isScript := bytes.CutPrefix(head[:n], []byte("#!"))
	if end := bytes.IndexAny(line, "\n\x00"); end >= 0 {
		line = line[:end]
	}
	words := strings.Trim(string(line), " \t")
	if !isScript || words == "" {
		return nil
	}
	if end := strings.IndexAny(words, " \t"); end >= 0 {
		return []string{words[:end], strings.TrimLeft(words[end:], " \t")}
	}
	return []string{words}
}

// copyProgram returns a copy of a program that Landlock does not know of. A running command's rules
// cannot be added to, and they name each neighbour of a denied path, so they miss what the host puts there later.
func (v *View) copyProgram(c Caller, e *entry, file *os.File) (string, error) {
	version := fmt.Sprintf("%x-%x-%x", e.st.Dev, e.st.Ino, e.st.Ctim.Nano())
	path := v.own(programsDir) + "/" + version + "/" + filepath.Base(e.path)
	if _, isCopied := v.handles.programs[path]; isCopied {
		return path, nil
	}
	c.mayBlock()
	if err := os.MkdirAll(tree.Parent(path), 0o700); err != nil {
		return "", err
	}
	copied, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700) //nolint:gosec // a program
	if err != nil {
		return "", err
	}
	if err := errors.Join(tree.CopySparse(copied, file, nil), copied.Close()); err != nil {
		return "", err
	}
	v.handles.programs[path] = e.path
	return path, nil
}

// ProgramsDir is the real directory from which the copies of programs are run.
func (v *View) ProgramsDir() string { return v.own(programsDir) }

// Alias returns a path for a program that ends in name, which the kernel gives the process. It is good until done.
func (v *View) Alias(real, name string) (path string, done func()) {
	dir := v.own(programsDir) + "/" + tree.TemporaryName()
	if filepath.Base(real) == name || name == "." || name == "/" || os.Mkdir(dir, 0o700) != nil {
		return real, func() {}
	}
	path = dir + "/" + name
	done = func() { _, _ = unix.Unlink(path), unix.Rmdir(dir) }
	if os.Symlink(real, path) != nil {
		return real, done // only the process's name is wrong
	}
	return path, done
}
