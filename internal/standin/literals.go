package standin

import (
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A literalReader visits each string value of a file, without its quotes. The path is good only during the visit.
// It reports whether it understood the file.
type literalReader func(text string, visit func(path []string, value span)) bool

// jsonLiterals takes comments and trailing commas too. It builds no tree, since Claude Code's state runs to megabytes.
func jsonLiterals(text string, visit func(path []string, value span)) bool {
	var path []string
	var open []byte
	expectsName := false
	for pos := 0; pos < len(text); pos++ {
		switch c := text[pos]; c {
		case '{', '[':
			if open, expectsName = append(open, c), c == '{'; expectsName {
				path = append(path, "")
			}
		case '}', ']':
			if len(open) == 0 || (open[len(open)-1] == '{') != (c == '}') {
				return false
			}
			if open, expectsName = open[:len(open)-1], false; c == '}' {
				path = path[:len(path)-1]
			}
		case ',':
			expectsName = len(open) > 0 && open[len(open)-1] == '{'
		case '"':
			end := closingQuote(text, pos)
			if end < 0 || len(path) == 0 {
				return false
			}
			if expectsName {
				path[len(path)-1] = text[pos+1 : end]
			} else {
				visit(path, span{pos + 1, end})
			}
			pos, expectsName = end, false
		case '/':
			if pos = commentEnd(text, pos); pos < 0 {
				return false
			}
		case '\'':
			return false
		}
	}
	return len(open) == 0
}

// commentEnd returns the position of the last byte of the comment at pos, or -1 if there is none.
func commentEnd(text string, pos int) int {
	if strings.HasPrefix(text[pos:], "//") {
		return lineEnd(text, pos) - 1
	}
	if rest, isBlock := strings.CutPrefix(text[pos:], "/*"); isBlock && strings.Contains(rest, "*/") {
		return pos + strings.Index(rest, "*/") + len("/**/") - 1
	}
	return -1
}

func tomlLiterals(text string, visit func(path []string, value span)) bool {
	names := func(above []string, n *unstable.Node) []string {
		path := slices.Clone(above)
		for key := n.Key(); key.Next(); {
			path = append(path, string(key.Node().Data))
		}
		return path
	}
	var walk func(path []string, n *unstable.Node)
	walk = func(path []string, n *unstable.Node) {
		switch n.Kind {
		case unstable.KeyValue:
			walk(names(path, n), n.Value())
		case unstable.String:
			start, end, quote := int(n.Raw.Offset), int(n.Raw.Offset+n.Raw.Length), 1
			if end-start >= 6 && text[start] == text[start+1] {
				quote = 3
			}
			visit(path, span{start + quote, end - quote})
		default:
			for child := n.Children(); child.Next(); {
				walk(path, child.Node())
			}
		}
	}
	var parser unstable.Parser
	var table []string
	for parser.Reset([]byte(text)); parser.NextExpression(); {
		if n := parser.Expression(); n.Kind == unstable.KeyValue {
			walk(table, n)
		} else {
			table = names(nil, n)
		}
	}
	return parser.Error() == nil
}
