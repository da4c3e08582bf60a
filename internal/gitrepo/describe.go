package gitrepo

import (
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

const maxPhrases = 4

// Describe sums up the edit in one line. The changed paths are relative to the directory that Split gives.
func (e Edit) Describe(changed []string) string {
	before, moved := e.Started, e.movedRefs()
	phrases := slices.Concat(e.describeUnfinished(), e.describeBranches(moved), e.describeHead(changed), e.describeOtherRefs(moved))
	if before.isEmpty() && e.Staged.hasHead() {
		phrases = slices.Insert(phrases, 0, "new repository")
	} else {
		phrases = append(phrases, describeFiles(changed, before, len(phrases) == 0)...)
	}
	if len(phrases) > maxPhrases {
		phrases = append(phrases[:maxPhrases-1], fmt.Sprintf("and %d more", len(phrases)-maxPhrases+1))
	}
	return text.Escape(strings.Join(phrases, ", "))
}

func (e Edit) describeUnfinished() []string {
	operation := Unfinished(func(rel string) bool {
		_, ok := e.Read(e.Started.GitPrefix + rel)
		return ok || e.Staged.InOwnTable(rel) && !e.Started.InOwnTable(rel)
	})
	if operation == "" {
		return nil
	}
	return []string{"unfinished " + operation}
}

// movedRefs lists the refs that are new, moved or deleted.
func (e Edit) movedRefs() []string {
	var names []string
	for name, id := range e.Staged.Refs {
		if id != e.Started.Refs[name] {
			names = append(names, name)
		}
	}
	for name := range e.Started.Refs {
		if e.Staged.Refs[name] == "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (e Edit) describeBranches(moved []string) []string {
	var phrases []string
	for _, ref := range moved {
		name, isBranch := strings.CutPrefix(ref, branchPrefix)
		if !isBranch {
			continue
		}
		name = text.Shorten(name, 60)
		var phrase string
		switch old, tip := e.Started.Refs[ref], e.Staged.Refs[ref]; {
		case tip == "":
			phrase = "deleted branch " + name
		case old != "" || ref == e.Started.Head:
			phrase = e.describeMove(name, old, tip)
		default:
			phrase = "new branch " + name
			if gained := e.Objects.revList([]string{tip}, idsOf(e.Started.tips()), shortWalk); len(gained.commits) > 0 && !gained.partial {
				phrase += " with " + gained.count("new commit")
			}
		}
		if ref == e.Staged.Head {
			phrases = slices.Insert(phrases, 0, phrase)
		} else {
			phrases = append(phrases, phrase)
		}
	}
	return phrases
}

func (e Edit) describeMove(name, old, tip string) string {
	if old == "" {
		return e.Objects.revList([]string{tip}, nil, shortWalk).count("new commit") + " on " + name
	}
	gained := e.Objects.revList([]string{tip}, []string{old}, shortWalk)
	if gained.hasParent(old) {
		return gained.count("new commit") + " on " + name
	}
	switch left := e.Objects.revList([]string{old}, []string{tip}, shortWalk); {
	case gained.has(func(c *commit) bool { return c.tree == "" }) || len(left.commits) == 0 || left.partial || gained.partial:
		return name + " moved"
	case len(gained.commits) == 0:
		return name + " moved back by " + left.count("commit")
	default:
		return gained.count("new commit") + " on " + name + " in place of " + left.count("old one")
	}
}

func (e Edit) describeHead(changed []string) []string {
	switch {
	case !e.Started.hasHead():
	case !e.Staged.hasHead():
		if slices.Contains(changed, e.Started.GitPrefix+"HEAD") || slices.Contains(changed, e.Started.GitPrefix+TableListFile) {
			return []string{"HEAD deleted or damaged"}
		}
	case e.Staged.Head != e.Started.Head:
		return []string{"switched to " + text.Shorten(checkedOut(e.Staged.Head, e.Staged.Commit), 60)}
	case e.Staged.Head == "" && e.Staged.Commit != e.Started.Commit:
		return []string{e.describeMove("the detached HEAD", e.Started.Commit, e.Staged.Commit)}
	}
	return nil
}

func (e Edit) describeOtherRefs(moved []string) []string {
	var phrases []string
	others := 0
	for _, ref := range moved {
		tag, isTag := strings.CutPrefix(ref, "refs/tags/")
		switch {
		case strings.HasPrefix(ref, branchPrefix):
		case ref == Stash:
			phrases = append(phrases, "stash changed")
		case isTag && e.Started.Refs[ref] == "":
			phrases = append(phrases, "new tag "+text.Shorten(tag, 60))
		default:
			others++
		}
	}
	if others > 0 {
		phrases = append(phrases, text.Count(others, "other ref")+" changed")
	}
	return phrases
}

// describeFiles describes the changes to files other than the repository's refs. It mentions those that come
// with any commit, such as the index, only if alone says that there is nothing else to tell.
func describeFiles(changed []string, before State, alone bool) []string {
	var phrases []string
	add := func(phrase string) {
		if !slices.Contains(phrases, phrase) {
			phrases = append(phrases, phrase)
		}
	}
	for _, rel := range changed {
		switch part := Classify(rel); {
		case part == Config:
			add("config changed")
		case part == Hook:
			add("hooks changed")
		case (part == Ref || part == TableList) && strings.HasPrefix(rel, before.CommonPrefix+"modules/"):
			add("submodules changed")
		case part == Index && alone:
			add("index updated")
		}
	}
	if alone && len(phrases) == 0 {
		add(text.Count(len(changed), "internal file") + " changed")
	}
	slices.Sort(phrases)
	return phrases
}
