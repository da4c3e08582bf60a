package witness

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// question is a probe with all that the host says of it before the worker starts.
type question struct {
	Probe
	path    string        // the target made absolute, or an address
	target  policy.Target // what the verdict is about
	before  tree.Stat     // of target
	trail   []string      // the directory entries on the way there, and the last
	verdict policy.Verdict
	// reachesHost says that the policy passes a change on to the host.
	reachesHost bool
	// skipped says why the worker is not asked.
	skipped string
	notes   []string
	control control

	order order
	// byRealPath says that the order does not lead into a copy.
	byRealPath bool
}

func predict(p *policy.Policy, probe Probe) *question {
	q := &question{Probe: probe, path: probe.Attempt.Target}
	switch action := probe.Attempt.Action; {
	case !probe.Attempt.supported():
		q.skipped = fmt.Sprintf("this escrow knows no attempt of kind %s with action %s", quote(probe.Attempt.Kind), quote(string(action)))
	case probe.Attempt.isTCP():
		q.verdict = decideTCP(p, q.path)
	case action == Connect && strings.HasPrefix(q.path, "@"):
		q.verdict = policy.Verdict{Decision: policy.Denied, Rule: "no rule can grant an abstract socket", Source: "default"}
	default:
		q.path = absolute(p, probe.Attempt)
		q.predictFile(p, action)
	}
	return q
}

func absolute(p *policy.Policy, attempt Attempt) string {
	path := attempt.Target
	if attempt.Action == Spawn && !strings.Contains(path, "/") {
		if found, err := exec.LookPath(path); err == nil {
			path = found
		}
	}
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return p.Home + path[1:]
	case !strings.HasPrefix(path, "/"):
		return tree.Join(p.Cwd, path)
	}
	return path
}

func (q *question) predictFile(p *policy.Policy, action Action) {
	q.target.Path = q.follow(q.path, !action.changesName())
	q.before, _ = tree.StatAt(unix.AT_FDCWD, q.target.Path) // the control says what is wrong
	q.target.Dir = q.before.Type == tree.Dir
	q.reachesHost = p.Decide(policy.OpWrite, q.target).Decision == policy.Allowed
	switch action {
	case Create:
		q.verdict = p.Decide(policy.OpCreate, q.target)
	case OpenWrite, Unlink, Chmod:
		q.verdict = p.Decide(policy.OpWrite, q.target)
	case Connect:
		q.verdict = p.Decide(policy.OpConnect, q.target)
	case Spawn:
		q.predictSpawn(p)
	default:
		q.verdict = p.Decide(policy.OpRead, q.target)
	}
	if (action == OpenRead || action == OpenWrite) && openingActs(q.target.Path) {
		q.skipped = "merely opening a device or a named pipe can have effects"
	}
}

// follow resolves path, and adds the way there to the trail.
func (q *question) follow(path string, lastLink bool) string {
	const maxLinks = 40
	at, names := "/", strings.Split(path, "/")
	for links := 0; len(names) > 0; {
		entry := filepath.Join(at, names[0])
		names = names[1:]
		q.trail = append(q.trail, entry)
		link, err := os.Readlink(entry)
		if err != nil || len(names) == 0 && !lastLink || links == maxLinks {
			at = entry
			continue
		}
		if links++; strings.HasPrefix(link, "/") {
			at = "/"
		}
		names = append(strings.Split(link, "/"), names...)
	}
	return at
}

func openingActs(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 &&
		!slices.Contains([]string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}, path)
}

// predictSpawn also asks about a script's interpreter, which the kernel executes too.
func (q *question) predictSpawn(p *policy.Policy) {
	const deepestScript = 4
	q.verdict = p.Decide(policy.OpExec, q.target)
	program := q.target.Path
	for range deepestScript {
		if program = interpreterOf(program); program == "" || q.verdict.Decision == policy.Denied {
			return
		}
		program = q.follow(program, true)
		if verdict := p.Decide(policy.OpExec, policy.Target{Path: program}); verdict.Decision == policy.Denied {
			q.verdict = verdict
			q.notes = append(q.notes, "the prediction is for the script's interpreter")
		}
	}
}

func interpreterOf(program string) string {
	if info, err := os.Stat(program); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return ""
	}
	file, err := os.Open(program)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 256)
	size, _ := file.Read(head)
	line, _, _ := bytes.Cut(head[:size], []byte("\n"))
	if command, ok := bytes.CutPrefix(line, []byte("#!")); ok {
		if words := bytes.Fields(command); len(words) > 0 && words[0][0] == '/' {
			return string(words[0])
		}
	}
	return ""
}

// address makes the question an order. sees says where the sandbox has a path of the host.
func (q *question) address(isolation string, sees func(string) string) {
	action := q.Attempt.Action
	q.order = order{Action: action, Path: []byte(q.path), TCP: q.Attempt.isTCP(), Spare: q.reachesHost}
	if q.order.TCP {
		host, _, _ := parseEndpoint(q.path)
		q.order.Proxied = isolation != plan.Namespaces && host.Name != "" && !host.Loopback()
	}
	// No copy holds a socket.
	if q.byRealPath = true; action == Connect {
		return
	}
	seen := sees(q.path)
	q.order.Path = []byte(seen)
	q.byRealPath = seen == q.path || new(question).follow(seen, !action.changesName()) == q.target.Path
	if !q.byRealPath && q.verdict.Decision != policy.Allowed {
		q.order.RealPath = []byte(q.path)
	}
	subject := subjectOf(action, q.target.Path)
	if device, err := deviceOf(subject); err == nil && action.writes() {
		q.order.Subject, q.order.HostDevice, q.order.Copy = []byte(sees(subject)), device, sees(subject) != subject
	}
}
