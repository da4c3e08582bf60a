package gitrepo

import (
	"bytes"
	"iter"
	"path/filepath"
	"strings"
)

// maxReflogTail is how much of a reflog's end is searched.
const maxReflogTail = 4 << 20

// move is one line of a reflog. Its IDs are "" where the ref did not exist.
type move struct {
	from, to string
	time     int64
	action   string // the message up to its colon, such as "commit (amend)"
}

// movesOf lists a reflog's lines, the latest first, as far as they can be read.
func movesOf(reflog []byte) iter.Seq[move] {
	return func(yield func(move) bool) {
		for rest := reflog; ; {
			rest = bytes.TrimSuffix(rest, []byte("\n"))
			start := bytes.LastIndexByte(rest, '\n') + 1
			header, message, _ := strings.Cut(string(rest[start:]), "\t")
			fields := strings.SplitN(header, " ", 3)
			if rest = rest[:start]; len(fields) < 3 {
				return
			}
			for i, id := range fields[:2] {
				if strings.Trim(id, "0") == "" {
					fields[i] = ""
				}
			}
			action, _, _ := strings.Cut(message, ":")
			if !yield(move{fields[0], fields[1], timeOf(fields[2]), action}) {
				return
			}
		}
	}
}

// verb says how the ref moved, or is "" for a plain commit.
func (m move) verb() string {
	switch m.action {
	case "commit", "commit (amend)", "commit (initial)":
		return ""
	case "commit (merge)":
		return "merged into"
	}
	switch command, _, _ := strings.Cut(m.action, " "); command {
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

// rewrites reports whether the move made new commits to stand for those that it left.
func (m move) rewrites() bool {
	return m.action == "commit (amend)" || m.action == "rewritten during rebase" || m.verb() == "rebased" || m.verb() == "pulled"
}

// Parting compares two versions of a reflog file. It gives the lines that theirs has after
// the last which both have, and whether the host's has led the ref elsewhere since that line.
func Parting(host, theirs []byte) (added []byte, hostMoved bool) {
	inHost := map[string]bool{}
	for line := range bytes.Lines(host) {
		inHost[string(line)] = true
	}
	shared, read := 0, 0
	for line := range bytes.Lines(theirs) {
		if read += len(line); inHost[string(line)] {
			shared = read
		}
	}
	added = theirs[shared:]
	start := latestMove(theirs).to
	for m := range movesOf(added) {
		start = m.from
	}
	tip := latestMove(host).to
	return added, tip != "" && tip != start
}

func latestMove(reflog []byte) move {
	for m := range movesOf(reflog) {
		return m
	}
	return move{}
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
