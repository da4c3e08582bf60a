package keeper

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/escrow/escrow/internal/audit"
	"github.com/escrow/escrow/internal/egress"
	"github.com/escrow/escrow/internal/hint"
	"github.com/escrow/escrow/internal/plan"
	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/sandbox"
	"github.com/escrow/escrow/internal/sandbox/seatbelt"
	"github.com/escrow/escrow/internal/sbpl"
	"github.com/escrow/escrow/internal/tree"
)

// seatbeltBackend is the walls and the network of the seatbelt isolation.
type seatbeltBackend struct {
	*seatbelt.Sandbox
	*copied
	*egress.Proxy
	keeper  *keeper
	tag     string
	denials *seatbelt.Log // nil if the log cannot be read
}

func (k *keeper) openSeatbelt(spec Spec) (*seatbeltBackend, error) {
	b := &seatbeltBackend{keeper: k, tag: seatbelt.Tag(policy.Resolve(k.dir.Path()))}
	sandbox.OwnTag(b.tag)
	k.reaper = sandbox.NewReaper()
	k.reaper.EndAll() // those that a killed keeper left
	if err := errors.Join(sandbox.AdoptOrphans(), k.openCopy(spec)); err != nil {
		return nil, err
	}
	b.copied, b.Proxy = k.copied, k.copied.proxy
	b.Sandbox = &seatbelt.Sandbox{Profile: k.dir.Path("profile.sb"), Executable: b.executable}
	b.SwallowSignals()
	if err := b.compile(k.policy.Load(), k.plan); err != nil {
		return nil, err
	}
	var err error
	if b.denials, err = seatbelt.Follow(b.tag, b.logDenial); err == nil && k.policy.Load().Audit.Full {
		err = b.denials.Await()
	}
	if err != nil {
		k.notices.add("the audit log lacks Seatbelt's denials: " + err.Error())
	}
	return b, nil
}

func (b *seatbeltBackend) compile(rules *policy.Policy, compiled *plan.Plan) error {
	layout := compiled.Layout(rules)
	layout.Copy, layout.Runtime, layout.Own = string(b.prefix), b.runtime(), []string{b.own, b.executable}
	layout.ProxyPort, layout.Tag = b.Addr().Port(), b.tag
	profile, _, err := sbpl.Compile(rules, layout)
	if err != nil {
		return err
	}
	return explainFull(b.keeper.dir, b.SetProfile(profile))
}

// Start also gives zsh, which pays no heed to TMPDIR, a place for its here-documents.
func (b *seatbeltBackend) Start(command sandbox.Command) (int, error) {
	command.Env = append(slices.DeleteFunc(command.Env, func(v string) bool { return strings.HasPrefix(v, "TMPPREFIX=") }), "TMPPREFIX="+b.runtime()+"/zsh")
	return b.Sandbox.Start(command)
}

// reloadProfile has nothing to do in the other isolations.
func (k *keeper) reloadProfile(next *policy.Policy, compiled *plan.Plan) error {
	if b, ok := k.sandbox.(interface {
		reload(*policy.Policy, *plan.Plan) error
	}); ok {
		return b.reload(next, compiled)
	}
	return nil
}

// reload writes the profile for the commands to come. Those that run keep
// theirs, so it refuses to narrow anything but the copy and the proxy.
func (b *seatbeltBackend) reload(next *policy.Policy, compiled *plan.Plan) error {
	running, taken := b.keeper.policy.Load(), ""
	for _, rule := range next.Rules {
		if rule.Verb.Narrows() && !b.closed(rule.Prefix()) &&
			!slices.ContainsFunc(running.Rules, func(old policy.Rule) bool { return old.Verb == rule.Verb && old.Pattern == rule.Pattern }) {
			taken = rule.Text
		}
	}
	if lost := sbpl.Withdrawn(running.Net, next.Net); lost != "" {
		taken = "the new rules for " + lost
	}
	if taken != "" {
		return hint.Wrap(fmt.Errorf("the seatbelt isolation cannot apply %s to running commands, so the session keeps its old policy", taken),
			"end the session's runs, and start them again with the new rule")
	}
	return b.compile(next, compiled)
}

// Close ends the proxy and the reading of the log, which is worth a wait only for a full audit.
func (b *seatbeltBackend) Close() {
	b.Proxy.Close()
	var linger time.Duration
	if b.keeper.policy.Load().Audit.Full {
		linger = seatbelt.LogLag
	}
	if b.denials != nil {
		b.denials.Close(linger)
	}
}

// logDenial records what Linux would: programs and connections, and in a full audit files too.
func (b *seatbeltBackend) logDenial(d seatbelt.Denial) {
	rules := b.keeper.policy.Load()
	event := audit.Event{PID: d.PID, Process: d.Process, Verdict: audit.Denied, Target: d.Target, Rule: "the Seatbelt profile"}
	var asks policy.Op
	switch event.Kind, event.Op, asks = classifyDenial(d); {
	case event.Kind == "" || event.Kind == audit.File && asks != policy.OpConnect && !rules.Audit.Full:
		return
	case event.Kind == audit.Network:
		event.Target, event.Rule = strings.TrimPrefix(d.Target, "remote:"), "only the proxy and granted ports can be reached"
	case asks == "":
		event.Target, event.Rule = strings.TrimSpace(d.Operation+" "+d.Target), "no --allow-spawn"
	default:
		var inCopy bool
		event.Target, inCopy = b.prefix.Real(d.Target)
		stat, _ := tree.StatAt(-1, d.Target)
		if verdict := rules.Decide(asks, policy.Target{Path: event.Target, Dir: stat.Type == tree.Dir}); verdict.Decision == policy.Denied {
			event.Rule = verdict.Rule
		} else if !inCopy && (verdict.Decision == policy.Staged || b.closed(event.Target)) {
			event.Rule = "it is used through the copy, and not by its real path"
		}
	}
	b.keeper.logEvent(event)
}

// classifyDenial gives no kind to what every program is refused as it starts.
func classifyDenial(d seatbelt.Denial) (kind audit.Kind, op string, asks policy.Op) {
	switch isPath := strings.HasPrefix(d.Target, "/"); {
	case d.Operation == "lsopen" || d.Operation == "appleevent-send":
		return audit.Process, audit.OpExec, ""
	case d.Operation == "network-outbound" && !isPath:
		return audit.Network, egress.OpConnect, ""
	case !isPath || d.Operation == "network-outbound" && tree.Within(d.Target, "/private/var/run") && !strings.HasSuffix(d.Target, ".sock"):
		return "", "", ""
	}
	switch strings.TrimSuffix(d.Operation, "*") {
	case "network-outbound":
		return audit.File, audit.OpConnect, policy.OpConnect
	case "process-exec", "process-exec-interpreter":
		return audit.Process, audit.OpExec, policy.OpExec
	case "file-read-data", "file-clone":
		return audit.File, audit.OpOpen, policy.OpRead
	case "file-write-create", "file-link":
		return audit.File, audit.OpCreate, policy.OpCreate
	case "file-write-unlink":
		return audit.File, audit.OpDelete, policy.OpWrite
	case "file-write-mode":
		return audit.File, audit.OpChmod, policy.OpWrite
	case "file-write-data":
		return audit.File, audit.OpWrite, policy.OpWrite
	}
	return "", "", ""
}
