package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/escrow/escrow/e2e/harness"
	"github.com/escrow/escrow/internal/testenv/scratch"
	"github.com/escrow/escrow/internal/testenv/screen"
	"github.com/escrow/escrow/internal/text"
)

// An actor is the test binary in the sandbox. It serves one request at a time, so that a command
// can stop anywhere, and makes the calls itself, so that a history needs few processes.

type actorRequest struct {
	Kind, Path, Arg string
	Mode            uint32
}

type actorReply struct {
	Result string
	View   nodeTree // after the request
}

// Run as "history-actor", the test binary is an actor.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "history-actor" {
		return
	}
	var held *os.File
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for result := "ok"; replies.Encode(actorReply{result, readNodeTree(".")}) == nil; {
		var request actorRequest
		if requests.Decode(&request) != nil || request.Kind == "exit" {
			break
		}
		var err error
		switch request.Kind {
		case "look":
		case "hold":
			held, err = os.OpenFile(request.Path, os.O_WRONLY|os.O_APPEND, 0)
		case "write-held":
			_, err = held.WriteString(request.Arg)
		case "release":
			err = held.Close()
		case "script":
			if output, failure := exec.Command("sh", "-ec", request.Arg).CombinedOutput(); failure != nil {
				err = errors.New(failure.Error() + ": " + string(output))
			}
		case "shell":
			// The second actor takes over the pipes until it exits.
			shell := exec.Command("sh", "-c", "exec "+text.ShellJoin(os.Args...))
			shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
			err = shell.Run()
		default:
			result = applyEdit(fileOp{request.Kind, request.Path, request.Arg, request.Mode}, ".")
			continue
		}
		result = resultOf(err)
	}
	os.Exit(0)
}

// An actorRun is an escrow run whose command is an actor.
type actorRun struct {
	cmd               *exec.Cmd
	requests, replies *os.File
	decoder           *json.Decoder
	stderr            strings.Builder
}

// startActor returns the run and the first thing that its actor saw.
func startActor(t *historyAttempt, m *harness.Machine, flags ...string) (*actorRun, nodeTree) {
	args := append(append([]string{"run", "-q"}, flags...), "--", scratch.Current().Self(), "history-actor")
	run := &actorRun{cmd: m.Command("escrow", args...)}
	stdin, requests, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	replies, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	run.requests, run.replies, run.decoder = requests, replies, json.NewDecoder(replies)
	run.cmd.Stdin, run.cmd.Stdout, run.cmd.Stderr = stdin, stdout, &run.stderr
	if err := errors.Join(run.cmd.Start(), stdin.Close(), stdout.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { run.wait() })
	return run, run.receive().View
}

func (r *actorRun) ask(op fileOp) actorReply {
	_ = json.NewEncoder(r.requests).Encode(actorRequest{op.kind, op.path, op.arg, op.mode}) // if it fails, no reply comes
	return r.receive()
}

func (r *actorRun) receive() (reply actorReply) {
	if err := errors.Join(r.replies.SetReadDeadline(time.Now().Add(screen.Patience)), r.decoder.Decode(&reply)); err != nil {
		_ = r.cmd.Process.Kill() // it may have ended
		status := r.wait()
		require(false, "commands run and end", "no reply (%v); the run ended with %d and said: %s", err, status, &r.stderr)
	}
	return reply
}

// wait ends the actor's input, and returns the run's exit status.
func (r *actorRun) wait() int {
	if r.cmd.ProcessState == nil {
		r.requests.Close()
		_ = r.cmd.Wait() // the status says as much
		r.replies.Close()
	}
	return r.cmd.ProcessState.ExitCode()
}

// end is wait for a run that should succeed.
func (r *actorRun) end() {
	status := r.wait()
	require(status == 0, "commands run and end", "the run ended with %d and said: %s", status, &r.stderr)
}
