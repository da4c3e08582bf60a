package standin

import (
	"slices"
	"strconv"
	"strings"
)

const shellFormat = "shell:"

// Shell is the format of a shell's start-up file, in which the values that are given to these variables are secret.
func Shell(variables []string) Format { return Format(shellFormat + strings.Join(variables, ",")) }

// InURLs is an item for Shell that finds the login of every URL.
const InURLs = "://"

// ShapeOf is an item for Shell that finds a value by what its placeholder shows anyway: its prefix and its length.
func ShapeOf(real string) string { return PublicPart(real) + "*" + strconv.Itoa(len(real)) }

func locateByShape(text, shape string) (found []located) {
	const tokenBytes = alphanumeric + "_-.+/="
	prefix, digits, _ := strings.Cut(shape, "*")
	size, _ := strconv.Atoi(digits)
	for start := 0; size > 0 && start+size <= len(text); start++ {
		word := span{start, start + size}
		isWhole := (start == 0 || !at(text, start-1, alphanumeric+"_/.")) && !at(text, word.end, alphanumeric+"_-/")
		if isWhole && strings.HasPrefix(text[start:], prefix) && only(word.of(text), tokenBytes) && (prefix != "" || looksRandom(word.of(text))) {
			found = append(found, located{word, []string{shape}})
		}
	}
	return found
}

// locateAssignments finds NAME=value, and the `set -x NAME value` and `setenv NAME value` of fish and csh, also in comments.
// A value that the shell works out, as with $(...), is not in the file.
func locateAssignments(text string, names []string) (found []located) {
	for _, name := range names {
		if name == InURLs {
			found = append(found, loginsIn(text, span{0, len(text)})...)
			continue
		}
		if strings.Contains(name, "*") {
			found = append(found, locateByShape(text, name)...)
		}
		for pos := 0; name != "" && strings.Contains(text[pos:], name); {
			start := pos + strings.Index(text[pos:], name)
			pos = start + len(name)
			line := text[strings.LastIndexByte(text[:start], '\n')+1 : start]
			isSet := at(text, pos, blanks) && slices.ContainsFunc(strings.Fields(line), func(word string) bool { return word == "set" || word == "setenv" })
			if start > 0 && at(text, start-1, alphanumeric+"_") || !at(text, pos, "=") && !isSet {
				continue
			}
			if isSet {
				pos = skip(text, pos, blanks) - 1
			}
			if value := literalAt(text, pos+1); value.end > value.start {
				found, pos = append(found, located{value, []string{name}}), value.end
			}
		}
	}
	slices.SortStableFunc(found, func(a, b located) int { return a.start - b.start })
	// One value may have another's name in it.
	end := 0
	return slices.DeleteFunc(found, func(place located) bool {
		overlaps := place.start < end
		end = max(end, place.end)
		return overlaps
	})
}

// literalAt returns the shell word at pos without its quotes, or an empty span if the shell would expand something in it.
func literalAt(text string, pos int) span {
	word := span{pos, until(text, pos, whitespace+";&|)'\"")}
	if at(text, pos, `'"`) {
		word = span{pos + 1, until(text, pos+1, text[pos:pos+1]+"\n")}
	}
	if at(text, pos, "(") || !at(text, pos, "'") && strings.ContainsAny(word.of(text), "$`") {
		return span{}
	}
	return word
}
