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

// Work is the worker's main function. It reads all its tasks, then writes its Confinement and a result for
// each task. Both streams are pipes that were opened before the worker was confined, so no policy can block them.
func Work(input io.Reader, output io.Writer) error {
	var tasks []task
	if err := json.NewDecoder(input).Decode(&tasks); err != nil {
		return fmt.Errorf("cannot read the orders: %w", err)
	}
	replies := json.NewEncoder(output)
	err := replies.Encode(measureConfinement())
	for i := 0; i < len(tasks) && err == nil; i++ {
		err = replies.Encode(tasks[i].run())
	}
	return err
}

// launcher starts and controls a worker. It is usually a session.Trial.
type launcher interface {
	Executable() string
	Start(keeper.Command, []*os.File) error
	Signals() <-chan os.Signal
	Signal(syscall.Signal)
	Wait() (int, error)
	Close()
}

// pipe is one of the worker's standard streams.
type pipe struct{ read, write *os.File }

// runWorker has a worker run the tasks. If the worker dies or hangs, it returns the results so far.
func runWorker(launch launcher, tasks []task, timeout time.Duration) (w Worker, results []result, err error) {
	var input, output, stderr pipe
	for _, p := range []*pipe{&input, &output, &stderr} {
		if p.read, p.write, err = os.Pipe(); err != nil {
			return w, nil, err
		}
		defer p.read.Close()
		defer p.write.Close()
	}
	// The root is the one directory that every policy lets a command start in.
	command := keeper.Command{Argv: []string{launch.Executable(), WorkerCommand}, Env: os.Environ(), Dir: "/", Umask: 0o022, LogDenials: true}
	theirs := []*os.File{input.read, output.write, stderr.write}
	if err := launch.Start(command, theirs); err != nil {
		return Worker{Status: NotStarted, Detail: err.Error()}, nil, nil
	}
	for _, file := range theirs {
		_ = file.Close()
	}
	go json.NewEncoder(input.write).Encode(tasks) //nolint:errcheck // a worker that is gone shows below

	// wait gives up on a keeper that is stuck too.
	wait := func() (int, error) {
		defer time.AfterFunc(timeout, launch.Close).Stop()
		return launch.Wait()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.Confinement, results, err = readResults(output.read, len(tasks), timeout)
	}()
	select {
	case received := <-launch.Signals():
		launch.Signal(syscall.SIGKILL)
		<-done
		_, _ = wait()
		return w, nil, fmt.Errorf("stopped by a signal: %v", received)
	case <-done:
	}
	w.Status = Completed
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.Status, w.Detail = Hung, fmt.Sprintf("it gave no answer for %v, and was killed", timeout)
	}
	if !errors.Is(err, io.EOF) {
		launch.Signal(syscall.SIGKILL)
	}
	status, waitErr := wait()
	if err != nil && w.Status != Hung {
		w.Status, w.Detail = Died, describeDeath(status, waitErr, stderr.read)
	}
	return w, results, nil
}

func readResults(output *os.File, count int, timeout time.Duration) (confinement *Confinement, results []result, err error) {
	replies := json.NewDecoder(output)
	next := func(reply any) error {
		return cmp.Or(output.SetReadDeadline(time.Now().Add(timeout)), replies.Decode(reply))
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

func describeDeath(status int, waitErr error, stderr *os.File) string {
	const signalled = 128
	switch {
	case waitErr != nil:
		return waitErr.Error()
	case status > signalled:
		return fmt.Sprintf("it was ended by signal %d (%v)", status-signalled, syscall.Signal(status-signalled))
	}
	_ = stderr.SetReadDeadline(time.Now().Add(time.Second))
	said, _ := io.ReadAll(io.LimitReader(stderr, 1024))
	firstLine, _, _ := strings.Cut(string(said), "\n")
	return strings.TrimSuffix(fmt.Sprintf("it exited with status %d: %s", status, firstLine), ": ")
}
