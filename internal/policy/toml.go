package policy

import (
	"errors"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/escrow/escrow/internal/hint"
)

// A tomlValue is a TOML value that knows where it was written.
type tomlValue struct {
	origin
	key   string
	kind  unstable.Kind // Table stands for inline tables too
	text  string
	items []*tomlValue // of an array or a table, in order
	byKey map[string]*tomlValue
}

type tomlReader struct {
	parser  unstable.Parser
	content string
	at      origin // of offset
	offset  int
}

func parseTOML(name, content string) (*tomlValue, error) {
	r := tomlReader{content: content, at: origin{name, 1}}
	data := []byte(content)
	r.parser.Reset(data)
	document := &tomlValue{origin: r.at, kind: unstable.Table}
	for table := document; r.parser.NextExpression(); {
		var err error
		switch node := r.parser.Expression(); node.Kind {
		case unstable.KeyValue:
			err = r.assign(table, node, 0)
		case unstable.Table:
			table, _, err = r.descend(document, node)
		default:
			keys := node.Key()
			keys.Next()
			err = r.locate(keys.Node()).errorf("a policy has no [[arrays of tables]]")
		}
		if err != nil {
			return nil, err
		}
	}
	if err := r.parser.Error(); err != nil {
		return nil, r.syntaxError(err, data)
	}
	return document, nil
}

func (r *tomlReader) syntaxError(err error, data []byte) error {
	if syntax, ok := errors.AsType[*unstable.ParserError](err); ok {
		// The highlight is a slice of data, so their capacities differ by its offset.
		r.seek(min(max(cap(data)-cap(syntax.Highlight), 0), len(data)))
	}
	err = r.at.errorf("not valid TOML: %w", err)
	line := strings.SplitN(r.content, "\n", r.at.line+1)[r.at.line-1]
	if strings.ContainsAny(line, "“”‘’\u00a0") {
		return hint.Wrap(err, "this line has curly quotes or a no-break space; type plain ones")
	}
	return err
}

func (r *tomlReader) seek(offset int) origin {
	if offset < r.offset {
		r.offset, r.at.line = 0, 1
	}
	r.at.line += strings.Count(r.content[r.offset:offset], "\n")
	r.offset = offset
	return r.at
}

func (r *tomlReader) locate(node *unstable.Node) origin {
	if node.Raw.Length == 0 {
		return r.at
	}
	return r.seek(int(node.Raw.Offset))
}

// descend follows node's dotted key from table, making tables on the way.
func (r *tomlReader) descend(table *tomlValue, node *unstable.Node) (_ *tomlValue, isNew bool, _ error) {
	for keys, depth := node.Key(), 0; keys.Next(); depth++ {
		key, at := string(keys.Node().Data), r.locate(keys.Node())
		next := table.byKey[key]
		isNew = next == nil
		switch {
		case depth == maxNesting:
			return nil, false, at.errorf("nested deeper than the limit of %d", maxNesting)
		case isNew:
			next = &tomlValue{origin: at, key: key, kind: unstable.Table}
			if table.byKey == nil {
				table.byKey = map[string]*tomlValue{}
			}
			table.items = append(table.items, next)
			table.byKey[key] = next
		case next.kind != unstable.Table:
			return nil, false, r.setTwice(next)
		}
		table = next
	}
	return table, isNew, nil
}

func (r *tomlReader) setTwice(first *tomlValue) error {
	return hint.Wrap(r.at.errorf("%s is already set on line %d", quoted(first.key), first.line), "merge the two")
}

func (r *tomlReader) assign(table *tomlValue, pair *unstable.Node, depth int) error {
	v, isNew, err := r.descend(table, pair)
	if err != nil {
		return err
	}
	if !isNew {
		return r.setTwice(v)
	}
	return r.fill(v, pair.Value(), depth)
}

func (r *tomlReader) fill(v *tomlValue, node *unstable.Node, depth int) error {
	if depth == maxNesting {
		return v.errorf("nested deeper than the limit of %d", maxNesting)
	}
	v.kind, v.text = node.Kind, string(node.Data)
	if node.Kind == unstable.InlineTable {
		v.kind = unstable.Table
	}
	for children := node.Children(); children.Next(); {
		var err error
		if child := children.Node(); v.kind == unstable.Table {
			err = r.assign(v, child, depth+1)
		} else {
			item := &tomlValue{origin: r.locate(child), key: v.key}
			v.items = append(v.items, item)
			err = r.fill(item, child, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *tomlValue) isTable() bool { return v.kind == unstable.Table }

func (v *tomlValue) mustBe(what string) error { return v.errorf("%s must be %s", quoted(v.key), what) }

// eachKey visits the entries of a table that may hold only the given keys.
func (v *tomlValue) eachKey(keys []string, visit func(*tomlValue) error) error {
	if !v.isTable() {
		return v.mustBe("a table of " + strings.Join(keys, ", "))
	}
	for _, entry := range v.items {
		if !slices.Contains(keys, entry.key) {
			if v.key != "" && slices.Contains(topKeys, entry.key) {
				return hint.Wrap(entry.errorf("unknown key %q in [%s]", entry.key, v.key), "move it above the first [table]")
			}
			return entry.unknownWord("key", entry.key, keys)
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
	return nil
}

func (v *tomlValue) each(kind unstable.Kind, what string, visit func(*tomlValue) error) error {
	if v.kind != unstable.Array {
		return v.mustBe(what)
	}
	for _, item := range v.items {
		if item.kind != kind {
			return item.mustBe(what)
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

func (v *tomlValue) eachString(visit func(*tomlValue) error) error {
	return v.each(unstable.String, `a list of strings, as in ["..."]`, visit)
}

// collect appends v's strings to list, once check has passed each.
func (v *tomlValue) collect(list *[]string, check func(*tomlValue) error) error {
	return v.eachString(func(item *tomlValue) error {
		*list = append(*list, item.text)
		return check(item)
	})
}

// oneOf returns v's string, which must be one of valid.
func (v *tomlValue) oneOf(valid ...string) (string, error) {
	if v.kind != unstable.String {
		return "", v.mustBe(`one of "` + strings.Join(valid, `", "`) + `"`)
	}
	if !slices.Contains(valid, v.text) {
		return "", v.unknownWord(v.key+" value", v.text, valid)
	}
	return v.text, nil
}
