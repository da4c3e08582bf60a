// Package passthrough makes every write to the host that is no commit.
//
// A policy can pass a file through, such as an agent's login. A mounted file
// cannot be replaced by rename, so the file is staged like any other and then
// copied to the host. If the host has changed its own meanwhile, the sandbox's
// version is put beside it, and nothing is lost.
//
// Three kinds of file get more care: a SQLite database goes out together with
// its logs, an agent's log is merged line by line, and of an agent's settings
// only the routine keys go out, while the rest waits for review. A login that escrow
// holds goes out key by key, with its real values in place of the placeholders.
package passthrough

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/escrow/escrow/internal/conversation"
	"github.com/escrow/escrow/internal/ledger"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// Exporter copies staged files to the host.
type Exporter struct {
	Host, Staged *tree.Tree
	Policy       *policy.Policy
	// Conversations knows the logs of which the sandbox has only its own project's lines.
	Conversations *conversation.Filter
	// Notify hears of a file that was put beside the host's.
	Notify func(message string)
}

// Export gives the host the sandbox's change to path, which was made from base and left what staged describes.
// If the host's file is now the sandbox's, it returns the stamp of that file.
func (e Exporter) Export(path string, base ledger.Base, staged tree.Stat) (tree.Stamp, error) {
	onHost, err := e.Host.Stat(path)
	if err != nil {
		return tree.Stamp{}, err
	}
	hostUnchanged := !base.Unsure && onHost.Type == base.Type && (onHost.Stamp == base.Stamp || base.IsAt(e.Host, path, onHost))
	switch staged.Type {
	case tree.File:
		return e.exportFile(path, staged, onHost, hostUnchanged)
	case tree.Dir:
		return tree.Stamp{}, e.makeHostDirs(path)
	case tree.Absent, tree.Special:
		if hostUnchanged && onHost.Type == tree.File {
			err = e.Host.Remove(path)
		}
		return tree.Stamp{}, err
	}
	// A symbolic link would redirect the rule itself on the next run.
	return tree.Stamp{}, errors.New("only files and directories pass through")
}

func (e Exporter) exportFile(path string, staged, onHost tree.Stat, hostUnchanged bool) (tree.Stamp, error) {
	if onHost.Type != tree.Absent && e.Conversations.IsPromptLog(path) {
		return tree.Stamp{}, e.appendNewLines(path)
	}
	if !hostUnchanged && e.isAgentLog(path) && e.appendNewLines(path) == nil {
		return tree.Stamp{}, nil
	}
	node, err := e.Staged.CopyOf(path, staged)
	if err != nil {
		return tree.Stamp{}, err
	}
	if hostUnchanged {
		written, err := e.replaceOnHost(path, onHost, node)
		if !errors.Is(err, errHostIsWriting) {
			return written.Stamp, err
		}
	}
	_, err = e.replaceOnHost(tree.Join(tree.Parent(path), e.nameBeside(path)), tree.Stat{}, node)
	return tree.Stamp{}, err
}

// nameBeside chooses, and announces, the name for the sandbox's version of a file that the host has changed too.
func (e Exporter) nameBeside(path string) string {
	_, name := tree.Split(path)
	name += time.Now().Format(".sandbox-20060102-150405.000")
	e.Notify(fmt.Sprintf("%s changed on the host too; the sandbox's version is beside it as %s", path, name))
	return name
}

var errHostIsWriting = errors.New("the host is writing it too")

// replaceOnHost writes a file durably and puts it at path, unless the host's file is no longer the one that replaced describes.
func (e Exporter) replaceOnHost(path string, replaced tree.Stat, node tree.Node) (written tree.Stat, err error) {
	dir, name := tree.Split(path)
	draft, err := e.writeDraft(dir, node)
	if err != nil {
		return tree.Stat{}, err
	}
	if now, _ := e.Host.Stat(path); now.Stamp != replaced.Stamp {
		err = errHostIsWriting
	} else {
		err = e.Host.Rename(draft, name)
	}
	if err != nil {
		_ = e.Host.Remove(draft)
		return tree.Stat{}, err
	}
	return e.Host.Stat(path)
}

// writeDraft writes a file durably in a directory of the host, under a temporary name.
func (e Exporter) writeDraft(dir string, node tree.Node) (draft string, err error) {
	if err := e.makeHostDirs(dir); err != nil {
		return "", err
	}
	fill := node.Fill
	node.Mode &= 0o777
	node.Fill = func(file *os.File) error { return errors.Join(fill(file), file.Sync()) }
	draft = tree.Join(dir, tree.TemporaryName())
	if err := e.Host.Create(draft, node); err != nil {
		_ = e.Host.Remove(draft)
		return "", err
	}
	return draft, nil
}

func (e Exporter) makeHostDirs(dir string) error {
	if stat, err := e.Host.Stat(dir); err != nil || stat.Type == tree.Dir {
		return err
	}
	staged, err := e.Staged.Stat(dir)
	if err = errors.Join(err, e.makeHostDirs(tree.Parent(dir))); err != nil {
		return err
	}
	err = e.Host.Create(dir, tree.Node{Type: tree.Dir, Mode: staged.Mode&0o777 | 0o700})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is not a directory on the host", dir)
	}
	return err
}
