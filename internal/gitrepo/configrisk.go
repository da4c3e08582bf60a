package gitrepo

import (
	"slices"
	"strings"
	"unicode"

	"github.com/escrow/escrow/internal/text"
)

// ConfigRisk says why a change to a git configuration file is risky, naming
// the key, or "" if every key that was added, changed or removed is known to
// be harmless. A relative core.worktree passes: Risk judges where it leads.
func ConfigRisk(before, after []byte) string {
	now, err := parseConfig(after)
	if err != nil {
		return err.Error()
	}
	old, err := parseConfig(before)
	if err != nil {
		return "replaces " + err.Error()
	}
	// Later settings override earlier ones and includes, so order counts too.
	oldRisky, nowRisky := slices.DeleteFunc(slices.Clone(old), harmless), slices.DeleteFunc(slices.Clone(now), harmless)
	for len(oldRisky) > 0 && len(nowRisky) > 0 && oldRisky[0] == nowRisky[0] {
		oldRisky, nowRisky = oldRisky[1:], nowRisky[1:]
	}
	switch {
	case len(oldRisky) > 0 && !slices.ContainsFunc(nowRisky, func(s setting) bool { return s.key == oldRisky[0].key }):
		return configReason("removes", oldRisky[0].key)
	case len(nowRisky) > 0:
		return configReason("sets", nowRisky[0].key)
	}
	// Without its last "false", an earlier "true" would count.
	if isBare(now) && !isBare(old) {
		return configReason("changes", "core.bare")
	}
	if key := redirectedKey(old, now, nil); key != "" {
		return configReason("changes", key)
	}
	return ""
}

func configReason(verb, key string) string {
	return "git config " + verb + " " + text.Shorten(text.Escape(key), 80)
}

func isBare(settings []setting) (bare bool) {
	for _, s := range settings {
		if s.key == "core.bare" {
			bare = !harmless(s)
		}
	}
	return bare
}

// subsection gives the middle part of a key, or "".
func subsection(key string) string {
	_, middle, _ := splitKey(key)
	return strings.TrimSuffix(strings.TrimPrefix(middle, "."), ".")
}

// keyShape replaces a key's subsection with a star.
func keyShape(key string) string {
	if section, middle, name := splitKey(key); len(middle) > 1 {
		return section + ".*." + name
	}
	return key
}

func harmless(s setting) bool {
	switch keyShape(s.key) {
	case "core.repositoryformatversion", "core.filemode", "core.logallrefupdates", "core.ignorecase",
		"core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath",
		"core.abbrev", "core.whitespace", "core.untrackedcache", "core.sparsecheckout", "core.sparsecheckoutcone",
		"extensions.objectformat", "extensions.worktreeconfig", "extensions.relativeworktrees",
		"index.version", "index.sparse", "init.defaultbranch", "lfs.repositoryformatversion",
		"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
		"remote.*.tagopt", "remote.*.prune", "remote.*.promisor", "remote.*.partialclonefilter",
		"remote.*.followremotehead", "remote.*.gh-resolved",
		"branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.vscode-merge-base", "branch.*.gh-merge-base",
		"branch.autosetupmerge", "branch.autosetuprebase", "submodule.active", "submodule.*.active", "submodule.*.branch",
		"pull.rebase", "pull.ff", "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle",
		"rebase.autostash", "rebase.autosquash", "rerere.enabled", "diff.algorithm", "diff.renames", "gc.auto", "color.ui":
		return true
	case "core.bare":
		return slices.Contains([]string{"false", "no", "off", "0", ""}, strings.ToLower(s.value))
	case "extensions.refstorage":
		return s.value == "files" || s.value == "reftable" // a URI would keep the refs elsewhere
	case "push.default":
		return slices.Contains([]string{"simple", "current", "nothing"}, s.value) // the others push to other branches
	case "remote.*.fetch":
		return harmlessRefspec(subsection(s.key), s.value)
	case "remote.*.url":
		// A remote that is named like a URL or a path would be used instead of that place.
		name := subsection(s.key)
		return harmlessURL(s.value) && !strings.Contains(name, ":") && strings.IndexAny(name, "./~") != 0
	case "submodule.*.url", "branch.*.remote":
		return harmlessURL(s.value)
	case "submodule.*.update":
		return slices.Contains([]string{"checkout", "rebase", "merge", "none"}, s.value)
	case "core.worktree":
		return strings.HasPrefix(s.value, ".")
	}
	return strings.HasPrefix(s.key, "advice.")
}

// harmlessURL refuses a URL that names a helper program, as ext::COMMAND and
// unknown schemes do, or that ssh could take for an option or a command.
func harmlessURL(url string) bool {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	if !hasScheme {
		rest = url
	} else if !slices.Contains([]string{"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"}, scheme) {
		return false
	}
	authority, _, _ := strings.Cut(rest, "/")
	if helper, _, found := strings.Cut(authority, "::"); found && !strings.Contains(helper, "[") {
		return false
	}
	if !strings.HasPrefix(scheme, "http") || !hasScheme {
		if strings.ContainsAny(authority, "%`$;&|<>()'\"\\") {
			return false
		}
	}
	likeOption := strings.HasPrefix(authority, "-") ||
		strings.Contains(authority, "@-") || strings.Contains(authority, "[-") || strings.Contains(authority, ":-")
	return !likeOption && !strings.ContainsFunc(url, unicode.IsControl)
}
