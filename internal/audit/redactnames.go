package audit

import "strings"

const whiteSpace = " \t\r\n"

// secretsByName finds the values of secret-like names, and URLs' passwords, in a text whose syntax is not known.
// If the text is one argument and starts with such a name, the value is all the rest.
func secretsByName(text string, isArgument bool) (secrets []extent) {
	firstSpace := -1
	if isArgument {
		firstSpace = skipTo(text, 0, whiteSpace)
	}
	for start, end := nextName(text, 0); start < end; start, end = nextName(text, end) {
		var secret extent
		switch rest := text[end:]; {
		case strings.HasPrefix(rest, "://"):
			secret = urlPassword(text, end+len("://"))
		case rest != "" && strings.IndexByte(`=:"'\ `, rest[0]) >= 0 && isSecretName(text[start:end]):
			secret = valueOf(text, extent{start, end}, start < firstSpace)
		}
		if secret.from < secret.to {
			secrets, end = append(secrets, secret), secret.to
		}
	}
	return secrets
}

// valueOf finds the value in `name=v`, `name: v`, `"name": "v"` and `name = "v"`.
func valueOf(text string, name extent, startsArgument bool) extent {
	at := skipAny(text, skipAny(text, name.to, `"'\`), " ")
	if at == len(text) || text[at] != '=' && text[at] != ':' {
		return extent{}
	}
	separator, adjoins := text[at], at == name.to
	from := at + 1
	if separator == ':' || !adjoins {
		from = skipAny(text, skipAny(text, from, ">"), " \t")
	}
	var before byte = '\n'
	if name.from > 0 {
		before = text[name.from-1]
	}
	quote := skipAny(text, from, `\`)
	isQuoted := quote < len(text) && (text[quote] == '"' || text[quote] == '\'')
	switch {
	case adjoins && separator == '=' && (before == '?' || before == '&'):
		return extent{from, endOfParameter(text, from, startsArgument)}
	case adjoins && startsArgument && (!isQuoted || before != '{' && before != '(' && before != ','):
		return extent{from, len(text)}
	case adjoins && isQuoted && text[quote] == before && skipTo(text, quote+1, whiteSpace+";|") == quote+1:
		return extent{} // as in `grep "password:" file`, where the quote ends the name's own word
	case isQuoted:
		return extent{quote + 1, closingQuote(text, quote, quote-from)}
	case separator == ':' && text[at-1] != ' ':
		return extent{from, endOfEntry(text, name.from, from)}
	case before == '\n' || adjoins && before == ';': // a line of a settings file, or a part of a connection string
		return extent{skipAny(text, from, " "), skipTo(text, from, "\r\n")}
	case adjoins:
		return extent{from, skipTo(text, from, whiteSpace)}
	}
	return extent{}
}

// endOfParameter finds where a query's next `&name=` starts. Any other & may be part of a password.
func endOfParameter(text string, from int, spacesBelong bool) int {
	stops := "&" + whiteSpace
	if spacesBelong {
		stops = "&"
	}
	for end := skipTo(text, from, stops); ; end = skipTo(text, end+1, stops) {
		if end == len(text) || text[end] != '&' {
			return end
		}
		if name := countLeading(text[end+1:], isWordByte); name > 0 && strings.HasPrefix(text[end+1+name:], "=") {
			return end
		}
	}
}

// closingQuote finds the end of the string that opens at text[open], after this many backslashes.
func closingQuote(text string, open, escapes int) int {
	backslashes := 0
	for i := open + 1; i < len(text); i++ {
		// Each layer of escaping doubles the backslashes of the string, and adds one for the quote.
		if text[i] == text[open] && backslashes%(2*escapes+2) == escapes {
			if !strings.HasPrefix(text[i+1:], text[open:open+1]) {
				return i - escapes
			}
			i++ // SQL and YAML escape a quote by doubling it
		}
		if backslashes++; text[i] != '\\' {
			backslashes = 0
		}
	}
	return len(text)
}

// endOfEntry finds the end of a header's or a YAML key's value: that of its line, or of the block that the line opens.
func endOfEntry(text string, name, from int) int {
	end := skipTo(text, from, "\r\n")
	if value := text[from:end]; value == "" || strings.Trim(value, "|>+- ") != "" {
		return end
	}
	indent := name - strings.LastIndexByte(text[:name], '\n') - 1
	for end < len(text) {
		line := skipAny(text, end, "\r\n")
		if skipAny(text, line, " ")-line <= indent {
			break
		}
		end = skipTo(text, line, "\r\n")
	}
	return end
}

// urlPassword finds the password, or a token in the user's place, in the URL whose authority starts at text[start].
func urlPassword(text string, start int) extent {
	const maxUserName, maxURL = 20, 2048
	url := text[start:min(len(text), start+maxURL)]
	url = url[:skipTo(url, 0, whiteSpace)]
	url, _, _ = strings.Cut(url, "://")
	authority, _, _ := strings.Cut(url, "/")
	at := strings.LastIndexByte(authority, '@')
	user, password, hasColon := strings.Cut(authority, ":")
	isPort := at < 0 && isNumber(password[:skipTo(password, 0, `?#"',;)`)])
	// A password that is pasted in without escapes can hold a slash, which then ends no host.
	if hasColon && !isPort && !strings.HasPrefix(user, "[") && (at < 0 || !isHost(authority[at+1:])) {
		at = strings.LastIndexByte(url, '@')
	}
	switch {
	case hasColon && len(user) < at && len(user) <= maxUserName:
		return extent{start + len(user) + 1, start + at}
	case at > maxUserName:
		return extent{start, start + at}
	}
	return extent{}
}

// isHost reports whether text is surely a host, and no piece of a password.
func isHost(text string) bool {
	name, port, hasPort := strings.Cut(text, ":")
	isName := name != "" && countLeading(name, func(c byte) bool { return isWordByte(c) || c == '.' }) == len(name)
	if hasPort {
		return isName && isNumber(port)
	}
	return isName && (name == "localhost" || strings.Contains(strings.Trim(name, "."), "."))
}
