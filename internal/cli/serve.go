package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/escrow/escrow/internal/control"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/session"
	"github.com/escrow/escrow/internal/session/keeper"
	"github.com/escrow/escrow/internal/text"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "serve -s NAME [--dir DIR] [policy flags]",
		Short:   "Keep a session live and serve its control socket",
		GroupID: groupSession,
		Args:    usageArgs(cobra.NoArgs),
		Example: "  escrow serve -s work --dir /tmp/sockets &\n  escrow run -s work -- make",
	}
	l := newLauncher(cmd)
	dir := cmd.Flags().String("dir", "", "put the socket at `DIR`/NAME.ctrl.sock")
	cmd.Flags().StringVar(&l.flags.Whitelist, "from", "", "the same as --whitelist `FILE`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if sessionName(cmd) == "" {
			return usage(hint.Wrap(errors.New("serve needs a session's name"), "for example: escrow serve -s work"))
		}
		l.argv = []string{"escrow", "serve"} // a policy is made ready for a sandbox only if it has a command
		s, member, err := l.enter(cmd)
		if err != nil {
			return err
		}
		defer member.Close()
		r := runner{launcher: l, choices: new(commitFlags), session: s}
		if err = r.checkClean(member); err == nil {
			r.greet(member)
			err = serve(s, *dir)
		}
		outcome, leaveErr := member.Leave()
		if err != nil {
			return err
		}
		for _, notice := range outcome.Notices {
			tell(notice)
		}
		r.reportCreatedRisks()
		if outcome.Steps > 0 {
			notify("%s pending: see `escrow status%s`", text.Count(outcome.Steps, "step"), sessionFlag(s))
		}
		return leaveErr
	}
	return cmd
}

// untilSignalled is the life of a server, which nohup may extend.
func untilSignalled() (context.Context, context.CancelFunc) {
	stopSignals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	return signal.NotifyContext(context.Background(), stopSignals...)
}

// serve answers requests until it is signalled to stop, or the sandbox dies.
func serve(s *session.Session, dir string) error {
	signalled, stop := untilSignalled()
	defer stop()
	serving, end := context.WithCancelCause(signalled)
	defer end(nil)
	// The keeper says nothing on a connection that asks nothing, so this returns when it is gone.
	watch, err := keeper.Dial(s.Dir)
	if err != nil {
		return err
	}
	defer watch.Close()
	go func() {
		_, err := watch.Wait()
		end(err)
	}()

	server, err := control.Listen(control.Config{
		Session: s, Dir: dir,
		Resolve: func(paths []string) ([]string, error) { return resolvePaths(s, paths) },
		Reload:  func() ([]string, error) { return reload(s, policy.Flags{}) },
	})
	if err != nil {
		return err
	}
	defer server.Close()
	fmt.Println(server.Path)
	server.Serve(serving)
	if err := context.Cause(serving); errors.Is(err, keeper.ErrGone) {
		return err
	}
	return nil
}
