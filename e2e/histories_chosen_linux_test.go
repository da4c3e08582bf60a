package e2e

import (
	"strings"
	"testing"
)

// chosenHistories are the ones that random seeds reach too seldom. A bar stands for the end of a line.
var chosenHistories = map[string]string{
	"a merged file is written back":              "step run: insert a 5 s1 | begin run | host: insert a 8 h2 | status | continue: write-back a 1 s3",
	"a discarded file is written back":           "begin run: append d/a s3 | host: insert d/a 2 h8 | unseen discard | continue: write-back d/a 4 s10",
	"a directory arrives at a staged file":       "step run: mkdir g; write g/a s10 | begin run | step run: remove g; write g s21 | host: rename d/e g | step run",
	"a mode that both set is set again":          "step run: chmod a 755 | host: chmod a 755 | step run: chmod a 700 | step run",
	"a file that both removed comes back":        "step run: remove d/e/a | host: rename d/e/a a | begin run | host: write d/e/a h18",
	"a saved file goes with its directory":       "agent run | host: save d/e/a 6 h2 | step agent: remove d",
	"an unseen file stays with its directory":    "step run: remove d/e | host: write d/e/b h4 | step run: remove d",
	"an open file loses its directory":           "agent run | step agent: hold d/e/a | write-held s4 | begin run: hold d/a | host: remove d | status | finish | step run: touch d/e/a",
	"an agent saves after a rewind":              "agent run | step run: save a 7 s2 | rewind 0 | step agent: save a 4 s3 | unseen commit",
	"an agent saves after a discard":             "agent run | step run: write d/e/a s3 | host: insert d/e/a 3 h4 | unseen discard d/e/a | step agent: save d/e/a 1 s5",
	"an open file is discarded":                  "begin run: hold a | write-held s11 | unseen discard",
	"a discarded file is written and removed":    "begin run: save d/a 3 s9 | unseen discard | continue: write-back d/a 3 s15 | finish | step run: remove d/a",
	"a remade directory is removed":              "step run: remove d/e; mkdir d/e | host: remove d",
	"an agent edits an unchanged copy":           "agent run | host: copy d/b d/a | step run: copy d/b d/a | host: write d/b h7 | step agent: insert d/a 4 s9",
	"a commit is packed on packed refs":          "repository system | step run: save a 10 s1 | host: git prune h3 | step run: git commit s39 | step run: git gc s41",
	"an undo brings a file below a later file":   "step run: rename d/a d/moved | rewind 0 | step run: remove d; write d s15 | unseen undo",
	"an undo brings a file above a later file":   "step run: remove d; write d s2 | discard | step run: append d/e/a s19 | undo",
	"a commit is undone after a write back":      "begin run: save d/a 7 s5 | host: insert d/a 11 h10 | unseen commit | continue: write-back d/a 2 s11 | unseen undo",
	"a new file is removed before a kill":        "begin run: copy a c | step run | continue: remove c | kill keeper",
	"an agent removes a new directory":           "agent run | host: remove d/e/a; mkdir d/e/a | step agent: remove d",
	"a file removed outside is only moved about": "step run: remove ../notes/a | host: rename ../notes/a ../notes/b; rename ../notes/b ../notes/a",
	"a rewind drops directories that came back":  "step run: save b 10 s1 | host: rename b c | step run: remove d | step run: mkdir d; mkdir d/e | rewind 2",
	"a conflict is written back after an undo":   "step run: save a 1 s1 | begin run | host: save a 1 h8 | unseen rewind 0 | unseen undo | continue: write-back a 9 s19",
	"a discarded conflict is open":               "agent run | begin shell | host: save a 2 h8 | status | continue: write-back a 2 s11 | finish | step agent: hold a | discard a | host: touch a | step run: cut a 5",
	"a removed link is discarded":                "host: remove d/a; symlink d/a h7 | step run: remove d | discard d/a",
	"a file that both removed comes back later":  "step run: remove a | host: remove a | discard | undo | host: write a h3 | step run | commit --on-conflict staged",
	"a rename that took an edit is rewound":      "begin run: rename a c | host: append a h9 | rewind 0 | continue: write-back a 11 s11",
	"a directory from an undo is removed":        "step run: append d/e/a s1 | discard | unseen undo | unseen commit | host: remove d",
	"an open file is saved":                      "begin run: hold a | host: insert a 2 h13 | status",
	"an open file is moved after a write":        "begin run: hold b | write-held s2 | host: rename b d/a | step run",
	"an open file is moved before a write":       "agent run | step agent: hold d/a | host: rename d/a d/moved | write-held s33",
	"an undo brings a file above a restored one": "repository system | step run: remove d; write d s2 | discard d/a | step run: git stash s3 | undo",
	"a directory fails to move into itself":      "begin run: rename d d/e | host: rename d/a d/moved",
	"a directory fails to replace a full one":    "host: mkdir g; write g/a h1 | begin run: rename d g | host: rename d/a d/moved",
	"a directory is moved away and back":         "begin run: rename d g; rename g d | host: rename d/e d/moved",
	"an undo needs a directory that is a file":   "step run: write d/b s3 | discard | host: remove d; write d h8 | unseen undo | step run: mkdir d/e",
	"half of a move onto a file is committed":    "begin run | host: append d/a h12 | continue: rename d/a d/e/a | unseen commit d/a",
	"a touched file is saved before a kill":      "begin run: touch d/a | host: insert d/a 3 h9 | kill keeper",
	"steps before a write back are committed":    "begin run: insert a 3 s4 | host: insert a 8 h7 | step run: save d/a 3 s11 | continue: write-back a 8 s12 | unseen commit --upto 1",
	"a rename that took an edit is removed":      "step run: rename a c | begin run | host: append a h8 | status | continue: remove c",
	"a rename that took an edit is written back": "step run: rename a c | begin run | host: append a h8 | status | continue: write-back c 2 s9",
	"an undo puts a file over a directory":       "step run: write g s3 | begin run | host: mkdir g; write g/a h13 | rewind 0 | unseen undo | continue",
	"an undo puts a file over a copied one":      "step run: write g s3 | begin copy | host: mkdir g; write g/a h13 | rewind 0 | unseen undo | continue",
	"both commit, and the sandbox has packed":    "repository system | host: git gc h1 | step run: git commit s2; git gc s3 | host: git commit h4 | step run: git gc s5",
	"both commit while a command packs":          "repository system | host: git gc h1 | begin run | step run: git commit s2 | step run: git gc s3 | host: git commit h4 | continue: git gc s5",
	"an agent edits again what it saved":         "agent run | step run | host: save a 3 h1 | step agent: save a 4 s2 | step run | step agent: write a s3",
	"an agent edits again what it saved, copied": "agent copy | step run | host: save a 3 h1 | step agent: save a 4 s2 | step run | step agent: write a s3",
	"an edit that a write has seen is taken out": "repository system | step run: insert a 6 s2 | begin shell | host: cut a 4 | status | continue: insert a 2 s13 | host: git stash h14",
	"the same, where nothing was pending":        "repository system | begin copy | host: cut a 4 | status | continue: insert a 2 s13 | host: git stash h14",
	"an agent removes a tree that has arrived":   "agent run | step run | host: mkdir g; write g/a h5 | step agent: remove g",
	"the same, in a copy":                        "agent copy | step run | host: mkdir g; write g/a h5 | step agent: remove g",
	"a write back follows an undone commit":      "step run: insert b 6 s4 | begin shell | host: save b 6 h11 | unseen commit --all --on-conflict markers | unseen undo | continue: write-back b 10 s13",
	"a removal that both made is discarded":      "agent run | step run: remove d/a | host: remove d; mkdir d | unseen discard d | begin agent | continue: append d/a s25",
	"a removed tree comes back by an undo":       "agent run | begin shell | continue: remove d; mkdir d | unseen commit | host: rename d g | unseen undo",
	"a removed tree is moved away and back":      "agent run | step run: remove d; mkdir d | unseen commit | unseen undo | host: rename d g | step run | host: rename g d | step run",
	"a file comes back in the middle of a step":  "agent copy | host: remove d/e/a | begin copy | host: append d/e/a h11 | status | continue: remove d/e",
	"a conflict ends just before a new one":      "agent run | step run: insert b 7 s1 | host: cut b 6 | step run: append b s6 | step run: cut b 7 | host: write b h11",
	"a tree in use is moved onto a staged one":   "step run: mkdir g; write g/a s3 | begin run: hold d/e/a | host: rename d g | status | write-held s9 | status",
	"the same, with a staged directory in it":    "step run: mkdir g; mkdir g/e; write g/e/b s3 | begin run: hold d/e/a | host: rename d g | status | write-held s9 | step run",
}

func TestChosenHistories(t *testing.T) {
	t.Parallel()
	for name, history := range chosenHistories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if fault := playHistory(t, historyLines(strings.ReplaceAll(history, "|", "\n"))); fault != nil {
				t.Fatal(fault)
			}
		})
	}
}
