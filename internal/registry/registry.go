// Package registry finds the hosts that a project's package managers are set
// to download from.
//
// A cloned repository can make most package managers run its code just by
// being their working directory. So they are asked about the user's settings
// far from the project, and the project's own settings are read as data.
//
// [Hosts] returns suggestions for the user to accept, and allows nothing itself.
// defaults.go asks a tool which public registry it uses when no setting names one.
package registry

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/outside"
	"github.com/escrow/escrow/internal/policy"
)

const (
	timeout = 5 * time.Second
	// maxPerManager bounds what a repository's files can add to the offer.
	maxPerManager = 8
)

// Suggestion is a host that a package manager would use.
type Suggestion struct {
	Host    string `json:"host"` // a valid `hosts` entry
	Manager string `json:"manager"`
	// File is the project's file that names the host, so that the suggestion is only as
	// trustworthy as the repository. It is empty if the user's own settings name the host.
	File string `json:"file,omitempty"`
}

// Hosts asks the managers whose manifests are in root. One that is missing,
// fails or is slow suggests nothing.
func Hosts(root string) []Suggestion {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return hosts(ctx, root)
}

func hosts(ctx context.Context, root string) []Suggestion {
	all := managers()
	found := make([][]Suggestion, len(all))
	var asking sync.WaitGroup
	for i, m := range all {
		if m.isUsedIn(root) {
			asking.Go(func() {
				q := &query{ctx: ctx, tools: outside.Tools{Root: root, Environ: os.Environ()}, manager: m.name}
				m.ask(q)
				found[i] = q.found
			})
		}
	}
	asking.Wait()

	candidates := slices.Concat(found...)
	// The user's own settings, which have no File, come first and so win over duplicates.
	slices.SortStableFunc(candidates, func(a, b Suggestion) int { return cmp.Compare(min(len(a.File), 1), min(len(b.File), 1)) })
	var distinct []Suggestion
	for _, candidate := range candidates {
		if !containsHost(distinct, candidate.Host) {
			distinct = append(distinct, candidate)
		}
	}
	return distinct
}

func (m manager) isUsedIn(root string) bool {
	return slices.ContainsFunc(m.manifests, func(name string) bool { return exists(filepath.Join(root, name)) })
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func containsHost(suggestions []Suggestion, host string) bool {
	return slices.ContainsFunc(suggestions, func(s Suggestion) bool { return s.Host == host })
}

// query collects one manager's suggestions.
type query struct {
	ctx     context.Context
	tools   outside.Tools
	manager string
	found   []Suggestion
}

// add suggests the host of every http or https URL in settings.
func (q *query) add(settings, file string) {
	for word := range strings.FieldsFuncSeq(settings, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"',|<>()`, r) }) {
		start := max(strings.Index(word, "https://"), strings.Index(word, "http://"))
		if start < 0 {
			continue
		}
		if entry, ok := hostEntry(word[start:]); ok && !containsHost(q.found, entry) && len(q.found) < maxPerManager {
			q.found = append(q.found, Suggestion{entry, q.manager, file})
		}
	}
}

// hostEntry makes a `hosts` entry of a URL's host and any unusual port. A password in the URL is dropped.
func hostEntry(rawURL string) (string, bool) {
	parsed, err := url.Parse(rawURL)
	if err != nil {
		return "", false
	}
	host, err := policy.ParseHost(parsed.Hostname())
	if err != nil {
		return "", false
	}
	entry := host.String()
	if port := parsed.Port(); port != "" && port != "80" && port != "443" {
		entry = strings.TrimSuffix(host.WithPort(0), "0") + port
	}
	return entry, policy.CheckHost(entry) == nil
}
