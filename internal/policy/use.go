package policy

import (
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/tree"
)

// usableType returns the type of `use-credentials` that does the job of a hidden file, or "".
func (v Verdict) usableType(path string) string {
	isNamed := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(path, name) })
	}
	switch kind := v.CredentialType(); {
	case kind == "github" && isNamed("/.git-credential", "/git/credential"):
		return "git"
	case kind == "github" && isNamed("/github-copilot"):
	case kind == "claude" || kind == "codex" || kind == "opencode": // only the agent itself can use its login
	case slices.Contains(UsableTypes(), kind):
		return kind
	}
	return ""
}

// A Use is a way to use the credentials in a hidden file without showing them. The zero value says that there is none.
type Use struct {
	// Type is for `use-credentials`. If there is none, Secret may name a variable for `secrets`.
	Type, Secret string
	// InForce says that the policy uses them already.
	InForce bool
}

// Flag is what to propose, or "".
func (u Use) Flag() string {
	switch {
	case u.InForce:
	case u.Type != "":
		return "--use-cred " + u.Type
	case u.Secret != "":
		return "--secret " + u.Secret + "=HOST"
	}
	return ""
}

// UseOf says how to use the credentials at a path, which v hides.
func (p *Policy) UseOf(path string, v Verdict) Use {
	if v.Verb != VerbDeny {
		return Use{}
	}
	kind := v.CredentialType()
	if usable := v.usableType(path); usable != "" {
		return Use{Type: usable, InForce: p.Uses(usable)}
	}
	switch {
	case v.Source == sourceHeld || p.Uses(kind) && v.StandIn != "":
		return Use{InForce: true}
	case kind == "dotenv":
		return Use{Secret: "NAME", InForce: path == tree.Join(p.Root, ".env") && len(p.Secrets) > 0 && len(p.Usable) > 0}
	case kind == "" || slices.Contains(UsableTypes(), kind):
		return Use{}
	}
	name := tokenVariable(kind)
	return Use{Secret: name, InForce: slices.ContainsFunc(p.Secrets, func(secret Secret) bool { return secret.Name == name })}
}

// tokenVariable returns the variable from which a type's tools take a token that a request carries as it is, or "".
func tokenVariable(kind string) string {
	table, err := catalogue()
	if err != nil || table.byKey[kind] == nil {
		return ""
	}
	variables := table.byKey[kind].list("variables")
	// 1Password's token holds keys, which its client takes out.
	if len(variables) == 0 || strings.HasPrefix(variables[0].text, "OP_") {
		return ""
	}
	if name := variables[0].text; strings.HasSuffix(name, "_TOKEN") || strings.HasSuffix(name, "_API_KEY") {
		return name
	}
	return ""
}
