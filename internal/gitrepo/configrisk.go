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
	if key := repointedRemote(old, now); key != "" {
		return configReason("changes", key)
	}
	return ""
}

func configReason(verb, key string) string {
	return "git config " + verb + " " + text.Shorten(text.Escape(key), 80)
}

// repointedRemote finds a remote that the user already had, and that would
// now send their pushes somewhere else.
func repointedRemote(old, now []setting) string {
	hadKey, had := map[string]bool{}, map[setting]bool{}
	for _, s := range old {
		hadKey[s.key], had[s] = true, true
	}
	for _, s := range now {
		if keyShape(s.key) == "remote.*.url" && hadKey[s.key] && !had[s] {
			return s.key
		}
	}
	return ""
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
	case "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase",
		"core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.eol", "core.safecrlf", "core.quotepath",
		"core.abbrev", "core.whitespace", "core.untrackedcache", "core.sparsecheckout", "core.sparsecheckoutcone",
		"extensions.objectformat", "extensions.refstorage", "extensions.worktreeconfig", "extensions.relativeworktrees",
		"index.version", "index.sparse", "init.defaultbranch", "lfs.repositoryformatversion",
		"user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
		"remote.*.fetch", "remote.*.tagopt", "remote.*.prune", "remote.*.promisor", "remote.*.partialclonefilter",
		"remote.*.followremotehead", "remote.*.gh-resolved",
		"branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*.vscode-merge-base", "branch.*.gh-merge-base",
		"branch.autosetupmerge", "branch.autosetuprebase", "submodule.active", "submodule.*.active", "submodule.*.branch",
		"pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "fetch.prune", "merge.ff", "merge.conflictstyle",
		"rebase.autostash", "rebase.autosquash", "rerere.enabled", "diff.algorithm", "diff.renames", "gc.auto", "color.ui":
		return true
	case "remote.*.url", "submodule.*.url", "branch.*.remote":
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
	return !strings.ContainsFunc(url, unicode.IsControl) && !strings.HasPrefix(authority, "-") &&
		!strings.Contains(authority, "@-") && !strings.Contains(authority, "[-") && !strings.Contains(authority, ":-")
}
