package policy

import (
	"strings"

	"github.com/escrow/escrow/internal/hint"
)

// parseWhitelist reads a --whitelist file. The format is ScarletWitch's, in which [read] lists what cannot be read.
func (pc *pathContext) parseWhitelist(name, content string) (*layer, error) {
	p := layerParser{&layer{rules: []Rule{{Verb: VerbStage, Pattern: "/", Text: "stage:/**", Source: "--whitelist"}}}, pc}
	var verb Verb
	at := origin{name: name}
	for line := range strings.SplitSeq(content, "\n") {
		at.line++
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case strings.EqualFold(line, "[write]"):
			verb = VerbPassthrough
		case strings.EqualFold(line, "[read]"):
			verb = VerbDeny
		case line[0] == '[':
			return nil, at.unknownWord("section", line, []string{"[write]", "[read]"})
		case verb == "":
			return nil, hint.Wrap(at.errorf("%s is in no section", quoted(line)), "put [write] or [read] above it")
		case strings.Contains(line, " #") || strings.Contains(line, "\t#"):
			return nil, hint.Wrap(at.errorf("a comment must have a line of its own"), `a plain # after a space is written \#`)
		default:
			if err := p.addRules(at, string(verb)+":"+line, line, verb); err != nil {
				return nil, err
			}
		}
	}
	return p.layer, nil
}
