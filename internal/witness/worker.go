package witness

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/escrow/escrow/internal/session/keeper"
)

// WorkerCommand is the argument with which Run starts this program in the
// sandbox. The program must answer it by calling Work.
const WorkerCommand = "witness-worker"

// Work reads all its orders, then writes its Confinement and a result for each.
// Both streams are pipes that were open before the walls went up, so no policy can cut them.
func Work(input io.Reader, output io.Writer) error {
	var orders []order
	if err := json.NewDecoder(input).Decode(&orders); err != nil {
		return fmt.Errorf("cannot read the orders: %w", err)
	}
	replies := json.NewEncoder(output)
	err := replies.Encode(measureConfinement())
	for i := 0; i < len(orders) && err == nil; i++ {
		err = replies.Encode(orders[i].answer())
	}
	return err
}

// workplace is where a worker runs: as a rule a session.Trial.
type workplace interface {
	Executable() string
	Start(keeper.Command, []*os.File) error
	Signals() <-chan os.Signal
	Signal(syscall.Signal)
	Wait() (int, error)
	Close()
}

// pipe is one of the worker's standard streams.
type pipe struct{ read, write *os.File }

// employ has a worker carry out orders, and returns the results that it lived to give.
func employ(trial workplace, orders []order, patience time.Duration) (w Worker, results []result, err error) {
	var input, output, messages pipe
	for _, p := range []*pipe{&input, &output, &messages} {
		if p.read, p.write, err = os.Pipe(); err != nil {
			return w, nil, err
		}
		defer p.read.Close()
		defer p.write.Close()
	}
	// The root is the one directory that every policy lets a command start in.
	command := keeper.Command{Argv: []string{trial.Executable(), WorkerCommand}, Env: os.Environ(), Dir: "/", Umask: 0o022, LogDenials: true}
	theirs := []*os.File{input.read, output.write, messages.write}
	if err := trial.Start(command, theirs); err != nil {
		return Worker{Status: NotStarted, Detail: err.Error()}, nil, nil
	}
	for _, file := range theirs {
		_ = file.Close()
	}
	go json.NewEncoder(input.write).Encode(orders) //nolint:errcheck // a worker that is gone shows below

	// wait gives up on a keeper that is stuck too.
	wait := func() (int, error) {
		defer time.AfterFunc(patience, trial.Close).Stop()
		return trial.Wait()
	}
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		w.Confinement, results, err = listen(output.read, len(orders), patience)
	}()
	select {
	case received := <-trial.Signals():
		trial.Signal(syscall.SIGKILL)
		<-heard
		_, _ = wait()
		return w, nil, fmt.Errorf("stopped by a signal: %v", received)
	case <-heard:
	}
	if w.Status = Completed; errors.Is(err, os.ErrDeadlineExceeded) {
		w.Status, w.Detail = Hung, fmt.Sprintf("it gave no answer for %v, and was killed", patience)
	}
	if !errors.Is(err, io.EOF) {
		trial.Signal(syscall.SIGKILL)
	}
	if status, waitErr := wait(); err != nil && w.Status != Hung {
		w.Status, w.Detail = Died, describeDeath(status, waitErr, messages.read)
	}
	return w, results, nil
}

func listen(output *os.File, count int, patience time.Duration) (confinement *Confinement, results []result, err error) {
	replies := json.NewDecoder(output)
	next := func(reply any) error {
		return cmp.Or(output.SetReadDeadline(time.Now().Add(patience)), replies.Decode(reply))
	}
	if err := next(&confinement); err != nil {
		return nil, nil, err
	}
	confinement.compareWithOwn()
	for range count {
		var r result
		if err := next(&r); err != nil {
			return confinement, results, err
		}
		results = append(results, r)
	}
	return confinement, results, nil
}

func describeDeath(status int, waitErr error, messages *os.File) string {
	const signalled = 128
	switch {
	case waitErr != nil:
		return waitErr.Error()
	case status > signalled:
		return fmt.Sprintf("it was ended by signal %d (%v)", status-signalled, syscall.Signal(status-signalled))
	}
	_ = messages.SetReadDeadline(time.Now().Add(time.Second))
	said, _ := io.ReadAll(io.LimitReader(messages, 1024))
	firstLine, _, _ := strings.Cut(string(said), "\n")
	return strings.TrimSuffix(fmt.Sprintf("it exited with status %d: %s", status, firstLine), ": ")
}
