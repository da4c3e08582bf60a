package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/review"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/text"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff [--step N] [PATH...]",
		Short:   "Print the pending changes as a patch that git apply takes",
		GroupID: groupReview,
		Example: "  escrow diff\n  escrow diff --step 2 src",
	}
	addStepFlag(cmd, "step", "only what step `N` changed")
	all := cmd.Flags().Bool("all", false, "include the changes outside the project")
	binary := cmd.Flags().Bool("binary", false, "include the contents of binary files on a terminal, and of huge ones anywhere")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		at, err := openAtStep(cmd, args)
		switch {
		case errors.Is(err, session.ErrEmpty) && *asJSON:
			return printDiffJSON(nil, nil)
		case errors.Is(err, session.ErrEmpty):
			return nil
		case err != nil:
			return err
		}
		defer at.finish(&err)
		changes := at.changes(review.Selection{Paths: at.paths, All: *all, UpTo: at.step})
		if len(changes) == 0 && len(args) > 0 {
			notify("no change is pending there; a scratch file has no diff, but `escrow show` prints it")
		}
		if *asJSON {
			return printDiffJSON(at.Review, changes)
		}
		if err := printPatch(at.Review, changes, at.paths, *binary); err != nil || len(args) > 0 || *all {
			return err
		}
		if _, outside := splitOutside(at.changes(review.Selection{All: true, UpTo: at.step})); len(outside) > 0 {
			notify("left out %s outside the project; name a path, or use --all", text.Count(len(outside), "change"))
		}
		return nil
	}
	return addRootFlag(cmd)
}

func addStepFlag(cmd *cobra.Command, name, help string) { cmd.Flags().String(name, "", help) }

// stepFlag returns review.Latest if the flag was not given.
func stepFlag(cmd *cobra.Command, name string) (int, error) {
	if !cmd.Flags().Changed(name) {
		return review.Latest, nil
	}
	word, _ := cmd.Flags().GetString(name)
	return parseStep(word)
}

// atStep is a session as diff and show read it.
type atStep struct {
	*session.Snapshot
	step  int
	paths []string
}

func openAtStep(cmd *cobra.Command, args []string) (at atStep, err error) {
	if at.step, err = stepFlag(cmd, "step"); err != nil {
		return at, err
	}
	s, err := openSession(cmd)
	if err != nil {
		return at, err
	}
	if at.paths, err = newApp().ResolvePaths(s, args); err != nil {
		return at, err
	}
	if at.Snapshot, err = s.Snapshot(session.Options{Partial: true}); err != nil {
		return at, err
	}
	if err = at.CheckStep(at.step); err != nil {
		at.Close()
	}
	return at, err
}

// finish fails a command that went well, if what it printed may lack the latest changes.
func (at atStep) finish(err *error) {
	at.Close()
	if at.Unrecorded != nil && at.step == review.Latest {
		*err = errors.Join(*err, at.Unrecorded)
	}
}

func (at atStep) changes(selection review.Selection) []*review.Change {
	tracks, _ := at.Select(selection, false)
	if at.step == review.Latest {
		return at.Net(tracks, at.step)
	}
	return at.InStep(tracks, at.step)
}

func printPatch(r *review.Review, changes []*review.Change, named []string, binary bool) error {
	out, onTerminal := bufio.NewWriter(os.Stdout), isTerminal(os.Stdout)
	for _, change := range changes {
		switch {
		case r.InRepository(change.Path) && !onTerminal && !slices.ContainsFunc(named, r.InRepository):
			// git apply refuses a patch that touches .git.
			notify("left out %s; name it to see it", r.Display(change.Path))
		case onTerminal:
			var patch strings.Builder
			if err := r.Patch(&patch, change, binary && !change.Huge()); err != nil {
				return err
			}
			printForTerminal(out, patch.String())
		default:
			if change.Huge() && !binary {
				notify("%s is only summarised; git apply needs --binary", r.Display(change.Path))
			}
			if err := r.Patch(out, change, binary || !change.Huge()); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}

func printForTerminal(out io.Writer, patch string) {
	colours, inHunk := paletteFor(os.Stdout), false
	for line := range strings.Lines(patch) {
		colour := bold
		inHunk = line[0] == '@' || inHunk && line[0] != 'd'
		if inHunk {
			colour = map[byte]string{'@': cyan, '+': green, '-': red}[line[0]]
		}
		fmt.Fprintln(out, colours.paint(colour, text.EscapeLines(strings.TrimSuffix(line, "\n"))))
	}
}

func printDiffJSON(r *review.Review, changes []*review.Change) error {
	type patchJSON struct {
		changeJSON
		Patch string `json:"patch"`
	}
	patches := []patchJSON{}
	for i, change := range changesJSON(changes) {
		var patch strings.Builder
		if err := r.Patch(&patch, changes[i], false); err != nil {
			return err
		}
		patches = append(patches, patchJSON{change, patch.String()})
	}
	return printJSON(struct {
		Version int         `json:"version"`
		Changes []patchJSON `json:"changes"`
	}{jsonVersion, patches})
}
