package seatbelt

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/host"
)

// Denial is one line of the unified log. Process and Target come from the sandbox.
type Denial struct {
	PID       int
	Process   string
	Operation string
	Target    string
}

func (d Denial) String() string {
	return fmt.Sprintf("%s(%d) deny %s %s", d.Process, d.PID, d.Operation, d.Target)
}

// parseDenial reads "Sandbox: cat(71) deny(1) file-read-data /a/b\nTAG". The
// kernel's count of repeats has the same text after some of its own.
func parseDenial(message, tag string) (d Denial, ok bool) {
	message, tagged := strings.CutSuffix(message, "\n"+tag)
	message, first := strings.CutPrefix(message, "Sandbox: ")
	// A process name may itself look like a denial, and so may a path. No process name has a slash.
	head, _, _ := strings.Cut(message, "/")
	split := strings.LastIndex(head, ") deny(")
	if !tagged || !first || split < 0 {
		return d, false
	}
	open := strings.LastIndexByte(message[:split], '(')
	pid, err := strconv.Atoi(message[open+1 : split])
	_, rest, counted := strings.Cut(message[split+1:], ") ")
	if open < 0 || err != nil || !counted {
		return d, false
	}
	operation, target, _ := strings.Cut(rest, " ")
	return Denial{pid, message[:open], operation, target}, true
}

// readDenials calls begun once `log stream --style ndjson` has printed its heading.
func readDenials(stream io.Reader, tag string, begun func(), found func(Denial)) {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		begun()
		var entry struct {
			Message string `json:"eventMessage"`
			PID     *int   `json:"processID"`
		}
		// Any program can log such a text, but not as the kernel.
		if json.Unmarshal(lines.Bytes(), &entry) != nil || entry.PID == nil || *entry.PID != 0 {
			continue
		}
		if denial, ok := parseDenial(entry.Message, tag); ok {
			found(denial)
		}
	}
}

// LogLag is how long the log is given to catch up with the kernel.
const LogLag = 500 * time.Millisecond

// Log follows the denials of the sandbox whose profile has one tag.
type Log struct {
	stream    *exec.Cmd
	begun     chan struct{}
	ended     chan struct{}
	gotDenial chan struct{}
}

// Follow calls found, from one goroutine, for each denial until Close.
func Follow(tag string, found func(Denial)) (*Log, error) {
	l := &Log{begun: make(chan struct{}, 1), ended: make(chan struct{}), gotDenial: make(chan struct{}, 1)}
	l.stream = exec.Command(host.MacProgram("log"), "stream", "--style", "ndjson", "--predicate", "eventMessage ENDSWITH "+strconv.Quote(tag))
	output, err := l.stream.StdoutPipe()
	if err == nil {
		err = l.stream.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot follow the unified log: %w", err)
	}
	go func() {
		defer close(l.ended)
		readDenials(output, tag, func() { trySend(l.begun) }, func(d Denial) {
			found(d)
			trySend(l.gotDenial)
		})
	}()
	return l, nil
}

// trySend sends on a channel without blocking.
func trySend(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Await waits until the log is being followed.
func (l *Log) Await() error {
	select {
	case <-l.begun:
		trySend(l.begun)
		return nil
	case <-l.ended:
		return errors.New("`log stream` ended; it needs an administrator's account")
	case <-time.After(5 * time.Second):
		return errors.New("`log stream` does not answer")
	}
}

// Close waits until the log has been quiet for linger, since it runs behind the kernel.
func (l *Log) Close(linger time.Duration) {
	for quiet, limit := false, time.After(5*linger); !quiet; {
		select {
		case <-l.gotDenial:
		case <-time.After(linger):
			quiet = true
		case <-limit:
			quiet = true
		}
	}
	_ = l.stream.Process.Kill()
	<-l.ended
	_ = l.stream.Wait()
}
