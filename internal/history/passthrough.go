package history

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// A passthrough file is staged like any other, because a mounted file cannot
// be replaced by rename, and then copied to the host.

// PassThrough copies one passthrough file to the host, if it changed.
func (r *Recorder) PassThrough(path string, how Recording) (err error) {
	defer func() { err = errors.Join(err, r.Stage.Finish()) }()
	started := tree.Clock()
	stat, err := r.Stage.Stat(path)
	if err != nil || stat.Type != tree.File {
		return err
	}
	s := &sighting{path: path, stat: stat, held: held{hides: true}}
	o := r.observer(how, started, 1)
	defer o.forget()
	if err := o.observe(s); err != nil || s.route != toHost {
		return errors.Join(err, r.Ledger.Store.Flush())
	}
	if r.passThrough([]*sighting{s}, how); s.route == toHost {
		r.index.set(path, s.held)
	}
	return nil
}

func (r *Recorder) passThrough(sightings []*sighting, how Recording) {
	databases := map[string]error{}
	for _, s := range sightings {
		if s.route != toHost || s.change == nil {
			continue
		}
		var err error
		switch database := r.databaseOf(s.path); {
		case database == "":
			err = r.export(s)
		case !how.Final:
			s.route = ignored
		default:
			if _, done := databases[database]; !done {
				databases[database] = r.exportDatabase(database, how.Mounted)
			}
			err = databases[database]
		}
		if err != nil {
			s.route = ignored // it stays in the stage, and is tried again
			r.Notify(fmt.Sprintf("%s stays in the session: %v", s.path, err))
		}
	}
}

func (r *Recorder) export(s *sighting) error {
	onHost, err := r.Host.Stat(s.path)
	if err != nil {
		return err
	}
	base := s.change.Base
	unchanged := !base.Unsure && onHost.Type == base.Type && (onHost.Stamp == base.Stamp || r.hostHas(s.path, onHost, base.Version))
	switch s.held.Type {
	case tree.Absent:
		if unchanged && onHost.Type == tree.File {
			return r.Host.Remove(s.path)
		}
		return nil
	case tree.Dir:
		return r.makeHostDirs(s.path)
	case tree.File:
	default:
		// A link would redirect the rule itself on the next run.
		return errors.New("only files and directories pass through")
	}
	if !unchanged && r.isAgentLog(s.path) && r.appendNewLines(s) == nil {
		return nil
	}
	if unchanged {
		err = r.copyOut(s, s.path, onHost)
	}
	if !unchanged || errors.Is(err, errHostIsWriting) {
		return r.copyOut(s, tree.Join(tree.Parent(s.path), r.beside(s.path)), tree.Stat{})
	} else if err != nil {
		return err
	}
	onHost, err = r.Host.Stat(s.path)
	s.held.Stamp = onHost.Stamp
	return err
}

// beside names, and announces, the place for the sandbox's version of a file that the host has changed too.
func (r *Recorder) beside(path string) string {
	_, name := tree.Split(path)
	name += time.Now().Format(".sandbox-20060102-150405.000")
	r.Notify(fmt.Sprintf("%s changed on the host too; the sandbox's version is beside it as %s", path, name))
	return name
}

func (r *Recorder) hostHas(path string, onHost tree.Stat, version Version) bool {
	now, err := Read(r.Host, path, onHost)
	return err == nil && now.Equal(version)
}

func (r *Recorder) copyOut(s *sighting, to string, replaced tree.Stat) error {
	node, err := r.Stage.Files().CopyOf(s.path, s.stat)
	if err != nil {
		return err
	}
	return r.placeOnHost(to, replaced, node)
}

var errHostIsWriting = errors.New("the host is writing it too")

// placeOnHost writes a file durably, and then puts it at path, unless the host has changed the one that it is to replace.
func (r *Recorder) placeOnHost(path string, replaced tree.Stat, node tree.Node) error {
	dir, name := tree.Split(path)
	temporary, err := r.draftOnHost(dir, node)
	if err != nil {
		return err
	}
	if now, _ := r.Host.Stat(path); now.Stamp != replaced.Stamp {
		err = errHostIsWriting
	} else {
		err = r.Host.Rename(temporary, name)
	}
	if err != nil {
		_ = r.Host.Remove(temporary)
	}
	return err
}

// draftOnHost writes a file durably, under a temporary name.
func (r *Recorder) draftOnHost(dir string, node tree.Node) (temporary string, err error) {
	if err := r.makeHostDirs(dir); err != nil {
		return "", err
	}
	fill := node.Fill
	node.Mode &= 0o777
	node.Fill = func(file *os.File) error { return errors.Join(fill(file), file.Sync()) }
	temporary = tree.Join(dir, tree.TemporaryName())
	if err = r.Host.Create(temporary, node); err != nil {
		_ = r.Host.Remove(temporary)
		return "", err
	}
	return temporary, nil
}

func (r *Recorder) makeHostDirs(dir string) error {
	if stat, err := r.Host.Stat(dir); err != nil || stat.Type == tree.Dir {
		return err
	}
	staged, err := r.Stage.Stat(dir)
	if err = errors.Join(err, r.makeHostDirs(tree.Parent(dir))); err != nil {
		return err
	}
	err = r.Host.Create(dir, tree.Node{Type: tree.Dir, Mode: staged.Mode&0o777 | 0o700})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is not a directory on the host", dir)
	}
	return err
}

func (r *Recorder) isAgentLog(path string) bool {
	return strings.HasSuffix(path, ".jsonl") && r.Policy.Decide(policy.OpWrite, policy.Target{Path: path}).Profile() != ""
}

// appendNewLines adds to an agent's log on the host the lines that only the sandbox's has.
// Agents that run side by side all append to one history of prompts.
func (r *Recorder) appendNewLines(s *sighting) error {
	const largest = 64 << 20
	host, _, hostErr := readWhole(r.Host, s.path, largest)
	staged, _, err := readWhole(r.Stage.Files(), s.path, largest)
	if err = errors.Join(err, hostErr); err != nil {
		return err
	}
	known := map[string]bool{}
	for line := range bytes.Lines(host) {
		known[string(line)] = true
	}
	var added []byte
	for line := range bytes.Lines(staged) {
		if !known[string(line)] {
			added = append(added, line...)
		}
	}
	unfinished := func(log []byte) bool { return len(log) > 0 && log[len(log)-1] != '\n' }
	if unfinished(host) || unfinished(added) {
		return errors.New("a line is unfinished")
	}
	dir, name, err := r.Host.At(s.path)
	if err != nil {
		return err
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), s.path)
	_, err = file.Write(added)
	return errors.Join(err, file.Sync(), file.Close())
}
