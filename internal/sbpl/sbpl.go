// Package sbpl compiles a Policy into a profile for Seatbelt, the sandbox of
// macOS. It is pure, and gives the same text on every system.
//
// [Compile] takes the policy and a [Layout], which has the paths of one run.
// Patterns become Seatbelt's regular expressions. Where an expression cannot be
// exact, a rule that forbids matches too much and a rule that allows too little.
//
// In a profile the last matching rule wins, except that one for an operation
// such as file-write-create is consulted before any for file-write*. The
// profiles written here mean the same with or without that exception.
package sbpl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
	"github.com/escrow/escrow/internal/text"
	"github.com/escrow/escrow/internal/tree"
)

// MaxProfileSize is the most text that is handed to Seatbelt, in bytes.
const MaxProfileSize = 250_000

// Layout is what a profile needs to know besides the policy.
type Layout struct {
	// Copy is the directory that takes the staged writes. It repeats the host's
	// paths, and holds no denied file.
	Copy string
	// Hidden are the directories that can be used only through the copy.
	Hidden []string
	// Restricted are the existing paths that are denied or protected, and
	// ReadOnly the targets of protected symlinks.
	Restricted, ReadOnly []string
	// Own are escrow's files for the sandbox, which it may read, run and connect to.
	Own []string
	// Runtime is a directory that the sandbox may write, and that is never recorded.
	Runtime string

	ProxyPort uint16
	// Tag is added to each denial in the system's log, and marks the sandbox's processes.
	Tag string
}

// Limits are the ways in which a profile is stricter than its policy.
type Limits struct {
	// Deep says that patterns with ** are exact only down to ExactLevels.
	Deep bool
}

type compiler struct {
	writer
	Layout
	policy   *policy.Policy
	rules    []policy.Rule // where restrictions are read from: the policy's rules, less any redundant ones
	public   []policy.Rule // those among rules that name the public files of the catalogue
	writeOps string        // the operations that change a file
	limits   Limits
	err      error
}

// Compile returns the profile for p.
func Compile(p *policy.Policy, layout Layout) (string, Limits, error) {
	c := compile(p, layout, p.Rules)
	if c.Len() > MaxProfileSize {
		// A hidden directory is denied whole, so the denies inside it can be left out.
		c = compile(p, layout, slices.DeleteFunc(slices.Clone(p.Rules), func(r policy.Rule) bool {
			return r.Verb != policy.VerbProtect && slices.ContainsFunc(layout.Hidden, func(dir string) bool { return tree.Within(r.Prefix(), dir) })
		}))
	}
	if c.Len() > MaxProfileSize {
		c.err = fmt.Errorf("the policy makes a Seatbelt profile of more than %s", text.Size(MaxProfileSize))
	}
	if c.err != nil {
		return "", c.limits, c.err
	}
	return c.String(), c.limits, nil
}

func compile(p *policy.Policy, layout Layout, rules []policy.Rule) *compiler {
	c := &compiler{writer: writer{tag: layout.Tag}, Layout: layout, policy: p, rules: rules, writeOps: "file-write* file-link"}
	c.public = slices.DeleteFunc(slices.Clone(rules), func(r policy.Rule) bool { return !r.IsPublic() })
	if slices.ContainsFunc(p.Rules, hasVerb(policy.VerbModify)) {
		c.writeOps += " file-write-create"
	}
	c.WriteString("(version 1)\n")
	c.rule("deny", "default")
	c.system()
	c.network()
	c.grants()
	c.devices()
	c.restrictions()
	c.stage()
	c.section("Finding a path needs the metadata of all above it.")
	c.rule("allow", "file-read-metadata")
	return c
}

func hasVerb(verb policy.Verb) func(policy.Rule) bool {
	return func(r policy.Rule) bool { return r.Verb == verb }
}

func grantsRead(v policy.Verb) bool { return v == policy.VerbRead || v.Writes() }

func (c *compiler) grants() {
	p, in := c.policy, onHost
	readable := filter(everywhere)
	if p.Unveil {
		readable = in.covering(p.Rules, underMatch, func(r policy.Rule) bool { return grantsRead(r.Verb) })
	}
	c.section("Reading and running.")
	c.allow("file-read*", anyOf(readable, literal("/"))) // dyld lists the root
	if p.ExecAllowlist {
		readable = nil
	}
	c.allow("process-exec", anyOf(readable, in.covering(p.Rules, underMatch, hasVerb(policy.VerbExec))))
	c.section("Sockets of the host.")
	c.allow("network-outbound", in.covering(p.Rules, underMatch, hasVerb(policy.VerbSocket)))
	c.section("Writes that go straight to the host.")
	c.writes(in)
}

// Certificates are the system's and Homebrew's public roots. A deny that starts
// with **/ skips them, or deny:**/*.pem would break TLS.
func Certificates() []string {
	return []string{"/private/etc/ssl/cert.pem", "/opt/homebrew/etc/ca-certificates/cert.pem", "/usr/local/etc/ca-certificates/cert.pem"}
}

func (c *compiler) restrictions() {
	denied := "file-read* file-clone process-exec network-outbound " + c.writeOps
	p, in := c.policy, onHost
	c.section("Protected.")
	c.protects(in)
	c.risks()
	plain := func(r policy.Rule) bool {
		return r.Verb == policy.VerbDeny && r.List == policy.NoList && !r.Soft && !r.UnlessTracked && !c.hasPublic(r)
	}
	c.section("Denied.")
	c.deny(denied, anyOf(
		in.covering(slices.Concat(c.rules, p.Linked), overMatch, func(r policy.Rule) bool { return plain(r) && !r.Floating() }),
		without(in.covering(c.rules, overMatch, func(r policy.Rule) bool { return plain(r) && r.Floating() }), anyString("literal", Certificates()...)),
		c.softFilter(in, policy.VerbDeny, grantsRead),
		c.withoutPublic(func(r policy.Rule) bool { return !r.UnlessTracked }),
	))
	c.section("Denied by name, as credentials.")
	c.deny(denied, c.credentialFilter())
	c.section("Denied by ignore files, -f and -d.")
	c.deny(denied, anyOf(c.ignoreListFilter(policy.EnclosingList), c.ignoreListFilter(policy.ProjectList)))
	c.section("Renaming one of these would carry a denied or protected file away.")
	c.pins(in)
	c.section("Used through a copy.")
	c.deny(denied, anyString("subpath", c.Hidden...))
}

// hasPublic reports whether the credential type of a deny has public files.
func (c *compiler) hasPublic(deny policy.Rule) bool {
	return deny.Builtin() && slices.ContainsFunc(c.public, func(r policy.Rule) bool { return r.Source == deny.Source })
}

// withoutPublic covers the chosen denies of the types that have public files, less those files.
func (c *compiler) withoutPublic(chosen func(policy.Rule) bool) filter {
	var types []filter
	for i, first := range c.public {
		if i == 0 || c.public[i-1].Source != first.Source {
			types = append(types, without(
				onHost.covering(c.rules, overMatch, func(r policy.Rule) bool { return r.Source == first.Source && r.Verb == policy.VerbDeny && chosen(r) }),
				onHost.covering(c.public, underMatch, func(r policy.Rule) bool { return r.Source == first.Source }),
			))
		}
	}
	return anyOf(types...)
}

func (c *compiler) credentialFilter() filter {
	p, in := c.policy, onHost
	var names []string
	for _, name := range policy.DependencyDirs() {
		names = append(names, escape(name))
	}
	dependency := "/(" + strings.Join(names, "|") + ")/"
	// In the project, the directories above it do not count.
	inProject := "^" + strings.Repeat(anyName, depthOf(p.Root)) + "(" + anyName + ")*" + dependency
	byName := anyOf(
		in.covering(c.rules, overMatch, func(r policy.Rule) bool { return r.UnlessTracked && !c.hasPublic(r) }),
		c.withoutPublic(func(r policy.Rule) bool { return r.UnlessTracked }),
	)
	var stores []string
	for _, store := range policy.PackageStores() {
		stores = append(stores, escape(store))
	}
	return without(byName, anyOf(
		without(stringFilter("regex", "("+strings.Join(stores, "|")+")"), subpath(p.Root)),
		allOf(subpath(p.Root), stringFilter("regex", inProject)),
		without(stringFilter("regex", dependency), subpath(p.Root)),
		anyString("literal", p.Exempt...),
		in.covering(p.Lifted, underMatch, func(policy.Rule) bool { return true }),
	))
}

// stage must come after the denies, since the copy lies in escrow's state directory, which is denied.
func (c *compiler) stage() {
	c.section("Escrow's own files.")
	c.allow("file-read* process-exec network-outbound", anyString("subpath", c.Own...))
	if c.Runtime != "" {
		c.allow("file-clone network-bind network-inbound "+c.writeOps, subpath(c.Runtime))
	}
	if c.Copy == "" {
		return
	}
	in := fileTree(c.Copy)
	c.section("The copy, which takes the staged writes.")
	c.allow("file-read* file-clone network-bind network-inbound network-outbound", subpath(c.Copy))
	runnable := subpath(c.Copy)
	if c.policy.ExecAllowlist {
		runnable = in.covering(c.policy.Rules, underMatch, hasVerb(policy.VerbExec))
	}
	c.allow("process-exec", runnable)
	c.writes(in)
	c.protects(in)
	c.pins(in)
}
