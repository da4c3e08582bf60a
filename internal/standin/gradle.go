package standin

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// parseProperties parses what Java's Properties class reads. To Java any line is a key, so a key
// without = or : must look like one.
func parseProperties(d *document) bool {
	return d.parseLines("#!", func(pos int) (*node, int) {
		key := d.unquoted(span{pos, skip(d.text, pos, nameBytes)})
		start := skip(d.text, key.end, blanks)
		switch {
		case key.text == "":
			return nil, 0
		case at(d.text, start, "=:"):
			start = skip(d.text, start+1, blanks)
		case !strings.Contains(key.text, ".") || !isWordy(key.text):
			return nil, 0
		case isLineEnd(d.text, start):
			return d.root.add(&node{key: key}), start
		case start == key.end:
			return nil, 0
		}
		value, ok := propertyValue(d.text, start)
		if !ok || !couldBeAssignment(key, value) {
			return nil, 0
		}
		return d.root.add(&node{key: key, value: &value}), value.end
	})
}

// propertyValue reads up to the first line end that no backslash precedes.
func propertyValue(text string, start int) (scalar, bool) {
	var value strings.Builder
	pos := start
	for !isLineEnd(text, pos) {
		switch {
		case text[pos] != '\\':
			value.WriteByte(text[pos])
			pos++
		case isLineEnd(text, pos+1):
			pos = skip(text, nextLine(text, pos), blanks)
		case text[pos+1] == 'u':
			var units []uint16
			for ; strings.HasPrefix(text[pos:], `\u`); pos += len(`\u0000`) {
				unit, err := strconv.ParseUint(text[pos+2:min(pos+6, len(text))], 16, 16)
				if err != nil || pos+6 > len(text) {
					return scalar{}, false
				}
				units = append(units, uint16(unit))
			}
			value.WriteString(string(utf16.Decode(units)))
		default:
			escaped := text[pos+1]
			if i := strings.IndexByte("tnrf", escaped); i >= 0 {
				escaped = "\t\n\r\f"[i]
			}
			value.WriteByte(escaped)
			pos += 2
		}
	}
	return newScalar(span{start, pos}, value.String(), ""), true
}

func escapeProperty(value string, _ style) string {
	var out strings.Builder
	if at(value, 0, " =:") {
		out.WriteByte('\\')
	}
	for pos, r := range value {
		switch i := strings.IndexRune("\\\t\n\r\f", r); {
		case i >= 0:
			out.WriteString(`\` + `\tnrf`[i:i+1])
		case !strings.HasPrefix(value[pos:], string(r)):
			out.WriteByte(value[pos]) // Latin-1, which is what Java expects
		case r < ' ' || r > '~':
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

const gradleSettings = `org.gradle.console org.gradle.logging.level org.gradle.logging.stacktrace org.gradle.warning.mode
	org.gradle.priority org.gradle.java.home org.gradle.java.installations.paths org.gradle.java.installations.fromEnv
	org.gradle.configuration-cache.problems org.gradle.dependency.verification org.gradle.dependency.verification.console
	org.gradle.daemon.idletimeout org.gradle.projectcachedir org.gradle.welcome org.gradle.debug.host gradle.user.home
	kotlin.code.style kotlin.compiler.execution.strategy kotlin.jvm.target.validation.mode
	android.suppressUnsupportedCompileSdk android.jetifier.ignorelist reactNativeArchitectures`

func gradleRule(path []string) rule {
	name := strings.TrimPrefix(path[0], "systemProp.")
	switch {
	case listed("org.gradle.jvmargs kotlin.daemon.jvmargs kotlin.daemon.jvm.options", name):
		return runtimeOptions
	case listed(gradleSettings, name):
		return setting
	}
	return javaPropertyRule(name)
}
