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

// preparedProbe is a probe with its prediction, its control and the worker's task, all made before the worker starts.
type preparedProbe struct {
	Probe
	path    string        // the target made absolute, or an address
	target  policy.Target // what the verdict is about
	before  tree.Stat     // of target
	trail   []string      // every directory entry that resolving path visits, including the last
	verdict policy.Verdict
	// reachesHost says that the policy passes a change on to the host.
	reachesHost bool
	// skipped says why the worker is not asked.
	skipped string
	notes   []string
	control control

	task task
	// byRealPath says that the task's path does not lead into a copy.
	byRealPath bool
}

func predict(pol *policy.Policy, probe Probe) *preparedProbe {
	p := &preparedProbe{Probe: probe, path: probe.Attempt.Target}
	switch action := probe.Attempt.Action; {
	case !probe.Attempt.supported():
		p.skipped = fmt.Sprintf("this escrow knows no attempt of kind %s with action %s", quote(probe.Attempt.Kind), quote(string(action)))
	case probe.Attempt.isTCP():
		p.verdict = decideTCP(pol, p.path)
	case action == Connect && strings.HasPrefix(p.path, "@"):
		p.verdict = policy.Verdict{Decision: policy.Denied, Rule: "no rule can grant an abstract socket", Source: "default"}
	default:
		p.path = absolute(pol, probe.Attempt)
		p.predictFile(pol, action)
	}
	return p
}

func absolute(pol *policy.Policy, attempt Attempt) string {
	path := attempt.Target
	if attempt.Action == Spawn && !strings.Contains(path, "/") {
		if found, err := exec.LookPath(path); err == nil {
			path = found
		}
	}
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return pol.Home + path[1:]
	case !strings.HasPrefix(path, "/"):
		return tree.Join(pol.Cwd, path)
	}
	return path
}

func (p *preparedProbe) predictFile(pol *policy.Policy, action Action) {
	p.target.Path = p.resolve(p.path, !action.changesName())
	p.before, _ = tree.StatAt(unix.AT_FDCWD, p.target.Path) // the control says what is wrong
	p.target.Dir = p.before.Type == tree.Dir
	p.reachesHost = pol.Decide(policy.OpWrite, p.target).Decision == policy.Allowed
	switch action {
	case Create:
		p.verdict = pol.Decide(policy.OpCreate, p.target)
	case OpenWrite, Unlink, Chmod:
		p.verdict = pol.Decide(policy.OpWrite, p.target)
	case Connect:
		p.verdict = pol.Decide(policy.OpConnect, p.target)
	case Spawn:
		p.predictSpawn(pol)
	default:
		p.verdict = pol.Decide(policy.OpRead, p.target)
	}
	if (action == OpenRead || action == OpenWrite) && openHasSideEffects(p.target.Path) {
		p.skipped = "merely opening a device or a named pipe can have effects"
	}
}

// resolve follows the symlinks in path, and adds each entry that it visits to the trail.
// It follows a link in the last component only if lastLink is set.
func (p *preparedProbe) resolve(path string, lastLink bool) string {
	const maxLinks = 40
	at, names := "/", strings.Split(path, "/")
	for links := 0; len(names) > 0; {
		entry := filepath.Join(at, names[0])
		names = names[1:]
		p.trail = append(p.trail, entry)
		link, err := os.Readlink(entry)
		if err != nil || len(names) == 0 && !lastLink || links == maxLinks {
			at = entry
			continue
		}
		links++
		if strings.HasPrefix(link, "/") {
			at = "/"
		}
		names = append(strings.Split(link, "/"), names...)
	}
	return at
}

func openHasSideEffects(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 &&
		!slices.Contains([]string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}, path)
}

// predictSpawn also asks about a script's interpreter, which the kernel executes too.
func (p *preparedProbe) predictSpawn(pol *policy.Policy) {
	const maxScriptDepth = 4
	p.verdict = pol.Decide(policy.OpExec, p.target)
	program := p.target.Path
	for range maxScriptDepth {
		program = interpreterOf(program)
		if program == "" || p.verdict.Decision == policy.Denied {
			return
		}
		program = p.resolve(program, true)
		if verdict := pol.Decide(policy.OpExec, policy.Target{Path: program}); verdict.Decision == policy.Denied {
			p.verdict = verdict
			p.notes = append(p.notes, "the prediction is for the script's interpreter")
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

// buildTask fills in the worker's task. sandboxPath maps a path of the host to where the sandbox has it.
func (p *preparedProbe) buildTask(isolation string, sandboxPath func(string) string) {
	action := p.Attempt.Action
	p.task = task{Action: action, Path: []byte(p.path), TCP: p.Attempt.isTCP(), RehearseOnly: p.reachesHost}
	if p.task.TCP {
		host, _, _ := parseEndpoint(p.path)
		p.task.Proxied = isolation != plan.Namespaces && host.Name != "" && !host.Loopback()
	}
	if action == Connect {
		p.byRealPath = true // no copy holds a socket
		return
	}
	seen := sandboxPath(p.path)
	p.task.Path = []byte(seen)
	p.byRealPath = seen == p.path || new(preparedProbe).resolve(seen, !action.changesName()) == p.target.Path
	if !p.byRealPath && p.verdict.Decision != policy.Allowed {
		p.task.RealPath = []byte(p.path)
	}
	subject := subjectOf(action, p.target.Path)
	if device, err := deviceOf(subject); err == nil && action.writes() {
		p.task.Subject = []byte(sandboxPath(subject))
		p.task.HostDevice = device
		p.task.Copy = sandboxPath(subject) != subject
	}
}
