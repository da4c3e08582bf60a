package sbpl

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// A request is what the kernel asks a profile.
type request struct {
	op      string
	path    string
	dir     bool
	service string
	remote  string // "tcp localhost:80"; the host is localhost or anything else
	local   string
}

type test func(request) bool

type parsedRule struct {
	allow bool
	ops   []string
	tests []test // none: the rule always matches
}

// An evaluator answers as Seatbelt is documented to, and refuses any text that
// Seatbelt is not known to take. It shares no code with the compiler.
type evaluator struct {
	testing.TB
	rules []parsedRule
}

// A node is a list, a string or a symbol.
type node struct {
	list   []node
	text   string
	quoted bool
}

func evaluate(t testing.TB, profile string) *evaluator {
	t.Helper()
	e := &evaluator{TB: t}
	rest, ok := strings.CutPrefix(profile, "(version 1)\n")
	if !ok || !utf8.ValidString(profile) {
		t.Fatalf("not a profile: %.80q", profile)
	}
	for _, form := range e.readList(&rest, false) {
		e.rules = append(e.rules, e.parseRule(form.list))
	}
	return e
}

func (e *evaluator) readList(rest *string, nested bool) (list []node) {
	for {
		*rest = strings.TrimLeft(*rest, " \n")
		if *rest == "" || (*rest)[0] == ')' {
			if nested == (*rest == "") {
				e.Fatal("unbalanced parentheses")
			}
			*rest = strings.TrimPrefix(*rest, ")")
			return list
		}
		switch first := (*rest)[0]; first {
		case ';':
			_, *rest, _ = strings.Cut(*rest, "\n")
		case '(':
			*rest = (*rest)[1:]
			list = append(list, node{list: e.readList(rest, true)})
		case '"':
			list = append(list, node{text: e.readString(rest), quoted: true})
		default:
			end := strings.IndexAny(*rest, " \n()\"")
			list, *rest = append(list, node{text: (*rest)[:end]}), (*rest)[end:]
		}
	}
}

func (e *evaluator) readString(rest *string) string {
	var value []byte
	text, i := *rest, 1
	for ; text[i] != '"'; i++ {
		switch {
		case text[i] < ' ':
			e.Fatalf("a control character in %.80q", text)
		case text[i] != '\\':
			value = append(value, text[i])
		case text[i+1] == '\\' || text[i+1] == '"':
			value, i = append(value, text[i+1]), i+1
		default:
			char, err := strconv.ParseUint(text[i+2:i+4], 16, 8)
			if text[i+1] != 'x' || err != nil {
				e.Fatalf("an unknown escape in %.80q", text)
			}
			value, i = append(value, byte(char)), i+3
		}
	}
	if i > 1023 {
		e.Fatalf("a string of %d bytes", i)
	}
	*rest = text[i+1:]
	return string(value)
}

const knownOperations = `default file-read* file-read-metadata file-write* file-write-create file-write-unlink file-link file-clone file-ioctl
	process-exec process-fork process-info* signal mach-priv-task-port pseudo-tty ipc-posix-sem ipc-posix-shm iokit-open iokit-get-properties
	sysctl-read sysctl-write mach-lookup system-fcntl system-socket lsopen appleevent-send network-outbound network-bind network-inbound`

func (e *evaluator) parseRule(form []node) (rule parsedRule) {
	if rule.allow = form[0].text == "allow"; !rule.allow && form[0].text != "deny" {
		e.Fatalf("unknown form %q", form[0].text)
	}
	for _, part := range form[1:] {
		switch {
		case part.list == nil && len(rule.tests) == 0 && slices.Contains(strings.Fields(knownOperations), part.text):
			rule.ops = append(rule.ops, part.text)
		case part.list == nil:
			e.Fatalf("unexpected %q", part.text)
		case part.list[0].text != "with":
			rule.tests = append(rule.tests, e.parseFilter(part.list))
		}
	}
	return rule
}

func (e *evaluator) stringOf(n node) (text string) {
	if n.quoted {
		return n.text
	} else if n.list == nil || n.list[0].text != "string-append" {
		e.Fatalf("not a string: %v", n)
	}
	for _, piece := range n.list[1:] {
		text += e.stringOf(piece)
	}
	return text
}

func (e *evaluator) parseFilter(form []node) test {
	var parts []test
	if strings.HasPrefix(form[0].text, "require-") {
		for _, part := range form[1:] {
			parts = append(parts, e.parseFilter(part.list))
		}
	}
	last := form[len(form)-1]
	switch form[0].text {
	case "require-any":
		return func(r request) bool { return slices.ContainsFunc(parts, func(t test) bool { return t(r) }) }
	case "require-all":
		return func(r request) bool { return !slices.ContainsFunc(parts, func(t test) bool { return !t(r) }) }
	case "require-not":
		return func(r request) bool { return !parts[0](r) }
	case "literal", "subpath":
		path := e.stringOf(last)
		if path != "/" && (path[0] != '/' || path[len(path)-1] == '/') {
			e.Fatalf("bad path %q", path)
		}
		return func(r request) bool {
			return r.path == path || form[0].text == "subpath" && strings.HasPrefix(r.path, strings.TrimSuffix(path, "/")+"/")
		}
	case "regex":
		return e.parseRegex(e.stringOf(last))
	case "vnode-type":
		return func(r request) bool { return r.path != "" && r.dir == (last.text == "DIRECTORY") }
	case "global-name":
		return func(r request) bool { return r.service == e.stringOf(last) }
	case "remote", "local":
		return e.parseAddress(form[0].text, form[1].text, e.stringOf(last))
	case "target", "sysctl-name", "sysctl-name-prefix", "iokit-registry-entry-class", "fcntl-command", "socket-domain", "socket-protocol", "extension":
		return func(request) bool { return false }
	}
	e.Fatalf("unknown filter %q", form[0].text)
	return nil
}

func (e *evaluator) parseAddress(side, protocol, address string) test {
	host, port, _ := strings.Cut(address, ":")
	if host != "*" && host != "localhost" {
		e.Fatalf("the host in %q must be * or localhost", address)
	}
	return func(r request) bool {
		asked := strings.FieldsFunc(map[string]string{"remote": r.remote, "local": r.local}[side], func(c rune) bool { return c == ' ' || c == ':' })
		return len(asked) == 3 && (protocol == "ip" || protocol == asked[0]) && (host == "*" || host == asked[1]) && (port == "*" || port == asked[2])
	}
}

// byBytes makes each byte a character, since Seatbelt's expressions know no UTF-8.
func byBytes(s string) string {
	chars := make([]rune, len(s))
	for i := range chars {
		chars[i] = rune(s[i])
	}
	return string(chars)
}

var (
	escapesAndSets = regexp.MustCompile(`\\[\\.+*?()|\[\]{}^$]|\[\^?([ -,.-Z_-~](-[ -,.-Z_-~])?)+\]`)
	notInDialect   = regexp.MustCompile(`[\\.\[\]{}]|.\^|[(|*+?][*+?]|\(\||\|[|)]|\(\)`)
)

func (e *evaluator) parseRegex(text string) test {
	if bad := notInDialect.FindString(escapesAndSets.ReplaceAllString(byBytes(text), "x")); bad != "" {
		e.Fatalf("Seatbelt is not known to take %q in %q", bad, text)
	}
	compiled := regexp.MustCompile(byBytes(text))
	return func(r request) bool { return compiled.MatchString(byBytes(r.path)) }
}

// allows also checks that the answer does not hang on whether a rule for the
// very operation goes before a later one for its family.
func (e *evaluator) allows(r request) bool {
	e.Helper()
	lastMatch := func(names ...string) (allow, found bool) {
		for _, rule := range slices.Backward(e.rules) {
			if slices.ContainsFunc(rule.ops, func(op string) bool { return slices.Contains(names, op) }) &&
				(len(rule.tests) == 0 || slices.ContainsFunc(rule.tests, func(t test) bool { return t(r) })) {
				return rule.allow, true
			}
		}
		return false, false
	}
	family := r.op[:max(0, strings.LastIndexByte(r.op, '-'))] + "*"
	allow, _ := lastMatch(r.op, family, "default")
	if specific, found := lastMatch(r.op); found && specific != allow {
		e.Fatalf("%+v: the last match says %v, and the last for the very operation %v", r, allow, specific)
	}
	return allow
}
