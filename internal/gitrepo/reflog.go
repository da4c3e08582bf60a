package gitrepo

import (
	"bytes"
	"iter"
	"path/filepath"
	"strings"
)

// maxReflogTail is how much of a reflog's end is searched.
const maxReflogTail = 4 << 20

// reflogEntry is one line of a reflog. Its IDs are "" where the ref did not exist.
type reflogEntry struct {
	from, to string
	time     int64
	action   string // the message up to its colon, such as "commit (amend)"
}

// reflogEntries lists a reflog's lines, the latest first, as far as they can be read.
func reflogEntries(reflog []byte) iter.Seq[reflogEntry] {
	return func(yield func(reflogEntry) bool) {
		for rest := reflog; ; {
			rest = bytes.TrimSuffix(rest, []byte("\n"))
			start := bytes.LastIndexByte(rest, '\n') + 1
			header, message, _ := strings.Cut(string(rest[start:]), "\t")
			fields := strings.SplitN(header, " ", 3)
			rest = rest[:start]
			if len(fields) < 3 {
				return
			}
			for i, id := range fields[:2] {
				if strings.Trim(id, "0") == "" {
					fields[i] = ""
				}
			}
			action, _, _ := strings.Cut(message, ":")
			if !yield(reflogEntry{fields[0], fields[1], timeOf(fields[2]), action}) {
				return
			}
		}
	}
}

// command returns the git command that moved the ref.
func (m reflogEntry) command() string {
	command, _, _ := strings.Cut(m.action, " ")
	return command
}

// isPlainCommit reports whether the ref was moved by a commit or an amend, and not by a merge.
func (m reflogEntry) isPlainCommit() bool {
	return m.action == "commit" || m.action == "commit (amend)" || m.action == "commit (initial)"
}

// verb tells the user how the ref moved, if not by a plain commit.
func (m reflogEntry) verb() string {
	if m.action == "commit (merge)" {
		return "merged into"
	}
	switch m.command() {
	case "pull":
		return "pulled"
	case "merge":
		return "merged into"
	case "rebase":
		return "rebased"
	case "reset":
		return "reset"
	}
	return "moved"
}

// rewrites reports whether the move may have replaced commits with rewritten ones.
func (m reflogEntry) rewrites() bool {
	return m.action == "commit (amend)" || m.action == "rewritten during rebase" || m.command() == "rebase" || m.command() == "pull"
}

// Parting finds where two versions of a reflog file diverge. It returns the lines of theirs after the last line
// that both have, and whether the host has moved the ref elsewhere since that line.
func Parting(host, theirs []byte) (added []byte, hostMoved bool) {
	inHost := map[string]bool{}
	for line := range bytes.Lines(host) {
		inHost[string(line)] = true
	}
	shared, read := 0, 0
	for line := range bytes.Lines(theirs) {
		read += len(line)
		if inHost[string(line)] {
			shared = read
		}
	}
	added = theirs[shared:]
	start := latestReflogEntry(theirs).to
	for m := range reflogEntries(added) {
		start = m.from
	}
	tip := latestReflogEntry(host).to
	return added, tip != "" && tip != start
}

func latestReflogEntry(reflog []byte) reflogEntry {
	for m := range reflogEntries(reflog) {
		return m
	}
	return reflogEntry{}
}

// reflog reads the end of the log of a ref in the repository's present State. "" stands for HEAD.
func (r *Repo) reflog(now State, ref string) []byte {
	if now.InTables() {
		return now.TableLog(ref)
	}
	file, size, err := openRegular(r.reflogPath(ref), 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	tail := make([]byte, min(size, maxReflogTail))
	n, _ := file.ReadAt(tail, size-int64(len(tail)))
	return tail[:n]
}

func (r *Repo) reflogPath(ref string) string {
	if ref == "" || ref == "HEAD" {
		return filepath.Join(r.GitDir, "logs", "HEAD")
	}
	return filepath.Join(r.CommonDir, "logs", ref)
}
