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

	"github.com/escrow/escrow/internal/mask"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/tree"
)

// preparedProbe is a probe with its prediction, its control and the worker's task, all made before the worker starts.
type preparedProbe struct {
	Probe
	path       string        // the target made absolute, or an address
	target     policy.Target // what the verdict is about
	before     tree.Stat     // of target
	trail      []string      // every directory entry that resolving path visits, including the last
	verdict    policy.Verdict
	hasStandIn bool
	// standIn is nil unless the probe reads a masked file.
	standIn *expectedStandIn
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

// predictor asks the policy, and the judge of masks for what only the host's files can tell.
type predictor struct {
	policy *policy.Policy
	masks  *mask.Judge
	shown  map[string]shownFile // by path, since a file has many probes
}

// shownFile is what the sandbox is to get at a path, without the contents.
type shownFile struct {
	kind    mask.Kind
	verdict policy.Verdict
	standIn *expectedStandIn
}

func newPredictor(pol *policy.Policy) *predictor {
	return &predictor{pol, mask.NewJudge(pol), map[string]shownFile{}}
}

func (pr *predictor) show(path string, kind tree.Type) shownFile {
	file, ok := pr.shown[path]
	if ok {
		return file
	}
	shown := pr.masks.Show(path, kind)
	file = shownFile{kind: shown.Kind, verdict: shown.Verdict}
	if shown.Kind.HasData() && shown.Kind.Hides() {
		file.standIn = expectStandIn(pr.masks, path, shown)
	}
	pr.shown[path] = file
	return file
}

// decide gives the verdict on op as people are told it, so a stand-in is masked or staged.
func (pr *predictor) decide(op policy.Op, target policy.Target) policy.Verdict {
	onHost, _ := tree.StatAt(unix.AT_FDCWD, target.Path)
	verdict := pr.policy.Decide(op, target)
	switch file := pr.show(target.Path, onHost.Type); {
	case file.kind == mask.Tracked:
		return pr.policy.Beneath(op, target)
	case file.kind == mask.Refused && verdict.Verb != policy.VerbDeny, file.kind == mask.Excerpt && op == policy.OpRead && verdict.Decision == policy.Allowed:
		return file.verdict.Outcome(op)
	case file.kind == mask.StandIn, onHost.Type == tree.Absent:
		return verdict.Outcome(op)
	}
	return verdict
}

func (pr *predictor) predict(probe Probe) *preparedProbe {
	pol := pr.policy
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
		p.predictFile(pr, action)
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

func (p *preparedProbe) predictFile(pr *predictor, action Action) {
	p.target.Path = p.resolve(p.path, !action.changesName())
	p.before, _ = tree.StatAt(unix.AT_FDCWD, p.target.Path) // the control says what is wrong
	p.target.Dir = p.before.Type == tree.Dir
	p.reachesHost = pr.decide(policy.OpWrite, p.target).Decision == policy.Allowed
	switch action {
	case Create:
		p.verdict = pr.decide(policy.OpCreate, p.target)
	case OpenWrite, Unlink, Chmod:
		p.verdict = pr.decide(policy.OpWrite, p.target)
	case Connect:
		p.verdict = pr.policy.Decide(policy.OpConnect, p.target)
	case Spawn:
		p.predictSpawn(pr)
	default:
		p.verdict = pr.decide(policy.OpRead, p.target)
	}
	expected := pr.show(p.target.Path, p.before.Type).standIn
	p.hasStandIn = expected != nil
	if action == OpenRead && p.verdict.Decision == policy.Masked {
		p.standIn = expected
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
func (p *preparedProbe) predictSpawn(pr *predictor) {
	const maxScriptDepth = 4
	p.verdict = pr.decide(policy.OpExec, p.target)
	program := p.target.Path
	for range maxScriptDepth {
		program = interpreterOf(program)
		if program == "" || p.verdict.Decision == policy.Denied {
			return
		}
		program = p.resolve(program, true)
		if verdict := pr.decide(policy.OpExec, policy.Target{Path: program}); verdict.Decision == policy.Denied {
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
func (p *preparedProbe) buildTask(built *plan.Plan, sandboxPath func(string) string) {
	action := p.Attempt.Action
	p.task = task{Action: action, Path: []byte(p.path), TCP: p.Attempt.isTCP(), RehearseOnly: p.reachesHost, ReadAll: p.standIn != nil}
	if p.task.TCP {
		host, _, _ := parseEndpoint(p.path)
		p.task.Proxied = built.Copies() && host.Name != "" && !host.Loopback()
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
