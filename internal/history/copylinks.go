package history

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/escrow/escrow/internal/gitrepo"
	"github.com/escrow/escrow/internal/tree"
)

// What is made in a copy names other files by the copy's path, which goes when the session does. Where
// naming them is a file's job, the history has it as the host needs it, and the copy as the sandbox does.

const (
	gitFileLead = "gitdir: "
	longestLink = 16 << 10
)

// isLink reports whether a version is a symbolic link, either end of git's
// link to a worktree, its list of alternates, or a file by which a virtual environment finds its parts.
func (r *Recorder) isLink(path string, version Version) bool {
	switch {
	case version.Type != tree.File || version.Size > longestLink:
		return version.Type == tree.Symlink
	case strings.HasSuffix(path, "/gitdir"):
		_, rel, ok := gitrepo.Split(path)
		return ok && gitrepo.Classify(rel) == gitrepo.Redirect
	}
	return strings.HasSuffix(path, "/.git") || gitrepo.IsAlternates(path) || r.environmentOf(path) != ""
}

// environmentOf returns the virtual environment of which path is a script, an editable install or the configuration, or "".
func (r *Recorder) environmentOf(path string) string {
	const configuration = "/pyvenv.cfg"
	dir, name := tree.Split(path)
	switch {
	case strings.HasSuffix(path, configuration):
		return dir
	case strings.HasSuffix(dir, "/bin"):
		dir = tree.Parent(dir)
	case strings.HasSuffix(dir, "/site-packages") && (strings.HasSuffix(name, ".pth") || strings.HasSuffix(name, ".egg-link") || strings.HasPrefix(name, "__editable__")):
		dir = tree.Parent(tree.Parent(tree.Parent(dir)))
	default:
		return ""
	}
	exists := func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	}
	if marker := dir + configuration; r.Ledger.Tracks[marker] != nil || exists(marker) || exists(r.copy.Prefix().Inside(marker)) {
		return dir
	}
	return ""
}

// linkForHost returns the contents for the history of a link that names the copy, or nil for any other entry.
func (o *observer) linkForHost(s *sighting) []byte {
	if o.copy == nil || !o.isLink(s.path, Outline(s.stat)) {
		return nil
	}
	target, err := o.staged.Readlink(s.path)
	link := []byte(target)
	if file, _, notFile := o.staged.OpenFile(s.path); notFile == nil {
		defer file.Close()
		link, err = io.ReadAll(io.LimitReader(file, longestLink+1))
	}
	prefix := []byte(o.copy.Prefix() + "/")
	if err != nil || len(link) > longestLink || !bytes.Contains(link, prefix) || bytes.IndexByte(link, 0) >= 0 {
		return nil
	}
	return bytes.ReplaceAll(link, prefix, []byte("/"))
}

// linkForCopy points the link at path into the copy, where that has what it names.
func (r *Recorder) linkForCopy(path string, link []byte) []byte {
	prefix, root := string(r.copy.Prefix()), r.Policy.Root
	text := string(link)
	environment, target := r.environmentOf(path), filepath.Clean(strings.TrimSuffix(text, "\n"))
	switch {
	case environment != "":
		text = prefixed(prefixed(text, prefix, root), prefix, environment)
	case gitrepo.IsAlternates(path):
		text = prefixed(text, prefix, root)
	case strings.HasPrefix(text, gitFileLead+"/"): // a worktree's repository is copied with it, wherever that is
		text = gitFileLead + prefix + text[len(gitFileLead):]
	case tree.Within(target, root) || r.Ledger.Tracks[target].Differs():
		text = prefix + text
	}
	// Only what linkForHost will undo.
	if len(text) > longestLink || strings.Contains(text, "\x00") {
		return link
	}
	return []byte(text)
}

// prefixed puts prefix before each path in text that is dir or lies below it.
func prefixed(text, prefix, dir string) string {
	const around = " \t\r\n\"'=:;!()"
	var out strings.Builder
	for start := true; ; start = false {
		before, after, found := strings.Cut(text, dir)
		if out.WriteString(before); !found {
			return out.String()
		}
		begins := before == "" && start || before != "" && strings.IndexByte(around, before[len(before)-1]) >= 0
		if begins && (after == "" || after[0] == '/' || strings.IndexByte(around, after[0]) >= 0) {
			out.WriteString(prefix)
		}
		out.WriteString(dir)
		text = after
	}
}

// pendingNode gives what creates a pending version in a copy.
func (r *Recorder) pendingNode(path string, version Version) (tree.Node, error) {
	node, err := r.Ledger.Store.Node(version)
	if err != nil || r.copy == nil || !r.isLink(path, version) {
		return node, err
	}
	link, err := r.Ledger.Store.Bytes(version)
	link = r.linkForCopy(path, link)
	node.Target, node.Fill = string(link), func(file *os.File) error {
		_, err := file.Write(link)
		return err
	}
	return node, err
}

// relocated makes a worktree's link to its repository relative, so that it stays within the copy.
// It makes alternates absolute, since the copy need not hold them.
func relocated(path string, data []byte) []byte {
	if gitrepo.IsAlternates(path) {
		return gitrepo.AbsoluteAlternates(path, data)
	}
	target, isLink := bytes.CutPrefix(data, []byte(gitFileLead+"/"))
	if !isLink || filepath.Base(path) != ".git" || len(data) > longestLink {
		return data
	}
	relative, err := filepath.Rel(tree.Parent(path), "/"+string(bytes.TrimSpace(target)))
	if err != nil {
		return data
	}
	return []byte(gitFileLead + relative + "\n")
}

// warnOfStandIn speaks up if the sandbox copied or moved a stand-in, and so has a link where it meant to have the data.
func (r *Recorder) warnOfStandIn(s *sighting) {
	if s.stat.Type != tree.Symlink || len(r.standIns) == 0 {
		return
	}
	if target, _ := r.Stage.Files().Readlink(s.path); r.standIns[target] {
		r.Notify(fmt.Sprintf("warning: %s is only a link to %s, which the sandbox's copy does not hold; keep the original, or use `cp -L`", s.path, target))
	}
}
