// Package cli is the command line: flags in, text out, a file per command.
// What a command does is in package app.
//
// It is the entry point of the escrow command, and so the one package that sets the
// process's signal handlers, umask, environment and garbage collector.
package cli

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/text"
)

// Groups of commands in --help.
const (
	groupRun     = "run"
	groupReview  = "review"
	groupPolicy  = "policy"
	groupSession = "session"
)

// Main runs one command line and returns its exit status.
func Main(args []string) int {
	callerUmask()
	useCwdAsStored()
	var root *cobra.Command
	if len(args) > 0 && args[0] == "run" {
		// Every start of a sandbox would otherwise pay for the other commands' flags.
		root = newRoot(runCommand())
		debug.SetGCPercent(300) // and in a large repository, for a collection
	} else {
		root = Root()
	}
	root.SetArgs(implyRun(root, args))
	cmd, err := root.ExecuteC()
	return report(cmd, err)
}

// Root returns the whole tree of commands.
func Root() *cobra.Command {
	root := newRoot(commands()...)
	root.Version = describeVersion()
	root.Flags().Bool("version", false, "print the version") // without cobra's -v, which is run's
	_ = root.RegisterFlagCompletionFunc("session", completeSession)
	for _, cmd := range root.Commands() {
		completeCredentials(cmd)
	}
	return root
}

// implyRun takes a command line that starts with a flag for a run, unless the flag is escrow's own.
func implyRun(root *cobra.Command, args []string) []string {
	if len(args) == 0 || !strings.HasPrefix(args[0], "-") || slices.Contains([]string{"-h", "--help", "--version"}, args[0]) {
		return args
	}
	rest := args
	if (args[0] == "-s" || args[0] == "--session") && len(args) > 1 {
		rest = args[2:]
	} else if strings.HasPrefix(args[0], "--session=") {
		rest = args[1:]
	}
	if len(rest) > 0 && slices.ContainsFunc(root.Commands(), func(cmd *cobra.Command) bool { return cmd.Name() == rest[0] }) {
		return args
	}
	return append([]string{"run"}, args...)
}

func newRoot(commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "escrow",
		Short: "Run a command confined, with its file changes held back until you commit them",
		Example: `  escrow run -- claude --dangerously-skip-permissions   # or any other command
  escrow status                                         # what each step changed
  escrow commit --upto 2                                # make the first two real
  escrow discard                                        # and drop the rest`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          unknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.PersistentFlags().StringP("session", "s", "", "use the session `NAME` instead of the project's default")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usage(hint.Wrap(err, "see `%s --help`", cmd.CommandPath()))
	})
	root.AddGroup(
		&cobra.Group{ID: groupRun, Title: "Run:"},
		&cobra.Group{ID: groupReview, Title: "Review and commit:"},
		&cobra.Group{ID: groupPolicy, Title: "Policy:"},
		&cobra.Group{ID: groupSession, Title: "Sessions:"},
	)
	cobra.EnableCommandSorting = false
	for _, cmd := range commands {
		cmd.DisableFlagsInUseLine = strings.Contains(cmd.Use, " ") // it says where its own flags go
		root.AddCommand(cmd)
	}
	groupFlagsInHelp(root)
	return root
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	fix := fmt.Sprintf("to run it in the sandbox: escrow run -- %s", text.ShellJoin(args...))
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		fix = fmt.Sprintf("did you mean `escrow %s`? Or, %s", strings.Join(near, "` or `escrow "), fix)
	}
	return usage(hint.Wrap(fmt.Errorf("unknown command %q", args[0]), "%s", fix))
}
