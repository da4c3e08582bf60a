package standin

import "strings"

func parseDotenv(d *document) bool {
	return d.parseLines("#", func(pos int) (*node, int) {
		start := pos
		if strings.HasPrefix(d.text[pos:], "export") && at(d.text, pos+len("export"), blanks) {
			pos = skip(d.text, pos+len("export"), blanks)
		}
		key := d.unquoted(span{pos, skip(d.text, pos, nameBytes)})
		if !at(key.text, 0, lowers+uppers+"_") {
			return nil, 0
		}
		// A name by itself cannot be told from a password that was pasted on a line of its own, so it goes the way of a comment.
		if d.endsLine(key.end, "#") && !at(d.text, key.end, "#") && couldBeBareVariable(key.text) {
			d.comments = append(d.comments, span{start, lineEnd(d.text, start)})
			return &node{}, lineEnd(d.text, start)
		}
		n := d.root.add(&node{key: key})
		separator := skip(d.text, key.end, blanks)
		isColon := at(d.text, separator, ":")
		switch {
		case isColon && d.endsLine(separator+1, "#") && !at(d.text, separator+1, "#") && couldBeEmptyKey(key.text):
			return n, separator + 1
		case !at(d.text, separator, "=") && (!isColon || !at(d.text, separator+1, blanks)):
			return nil, 0
		}
		value, ok := dotenvValue(d, separator+1)
		if !ok || !couldBeAssignment(key, value) {
			return nil, 0
		}
		n.value = &value
		return n, value.end
	})
}

// couldBeBareVariable tells the name of a variable from a line of a value that has several lines and no quotes.
func couldBeBareVariable(name string) bool {
	return only(name, uppers+decimals+"_") && isWordy(name) || listed("http_proxy https_proxy no_proxy all_proxy", name)
}

// couldBeAssignment refuses a line that is the start or the end of a value of several lines without quotes.
func couldBeAssignment(key, value scalar) bool {
	switch {
	case value.quote != "":
		return true
	case value.text == "":
		return couldBeEmptyKey(key.text)
	}
	return !only(value.text, "=") && (!strings.Contains(value.text, "-----BEGIN") || strings.Contains(value.text, "-----END"))
}

// dotenvValue reads the value that follows a separator.
func dotenvValue(d *document, afterSeparator int) (scalar, bool) {
	start := skip(d.text, afterSeparator, blanks)
	if start > afterSeparator && at(d.text, start, "#") {
		return d.unquoted(span{afterSeparator, afterSeparator}), true
	}
	end := lineEnd(d.text, start)
	if at(d.text, start, "\"'`") {
		quote := d.text[start : start+1]
		// Readers disagree on whether a backslash escapes a quote, as in 'C:\tools\'.
		for _, closing := range []int{closingQuote(d.text, start), until(d.text[:end], start+1, quote)} {
			if at(d.text, closing, quote) && d.endsLine(closing+1, "#") {
				return d.quoted(start, closing), true
			}
		}
		// Quotes within quotes, as round JSON, make one value of the line.
		line := span{start, skipBack(d.text, span{start, end}, blanks)}
		return d.unquoted(line), strings.Count(line.of(d.text), quote)%2 == 0
	}
	for pos := start + 1; pos < end; pos++ {
		if d.text[pos] == '#' && at(d.text, pos-1, blanks) {
			end = pos
		}
	}
	return d.unquoted(span{start, skipBack(d.text, span{start, end}, blanks)}), true
}

const (
	choiceNames = `env environment stage mode profile profiles active level log debug format encoding charset driver connection
		client dialect adapter engine provider backend store channel mailer disk protocol scheme encryption sslmode target`
	choices = `production prod development dev test testing staging stage local preview qa ci sandbox live release
		trace debug verbose info notice warn warning error fatal critical silent
		json text pretty plain utf-8 utf8 utf8mb4 file memory array sync async single daily stack stdout stderr console log database
		redis memcached mysql mariadb postgres postgresql pgsql pg sqlite sqlite3 mongodb s3 smtp http https tcp udp tls ssl starttls
		auto default always never disable prefer require verify-ca verify-full public *`
)

func dotenvRule(path []string) rule {
	name := path[0]
	return func(value string) []part {
		switch {
		case isBareReference(name, value), !namesSecret(name) && isWellKnownSetting(name, value):
			return nil
		case listed("NODE_OPTIONS JAVA_OPTS JAVA_TOOL_OPTIONS MAVEN_OPTS GRADLE_OPTS", name):
			return runtimeOptions(value)
		}
		return unknown(name)(value)
	}
}

// isBareReference tells $OTHER_KEY from a password that starts with a dollar sign.
func isBareReference(name, value string) bool {
	other, found := strings.CutPrefix(value, "$")
	return found && only(other, uppers+decimals+"_") && at(other, 0, uppers) && isWordy(other) &&
		(strings.Contains(other, "_") || !namesSecret(name))
}

func isWellKnownSetting(name, value string) bool {
	last := lastWord(name)
	switch {
	case listed("localhost 127.0.0.1 0.0.0.0 ::1 ::", value):
		return true
	case listed("host hostname domain pghost", last):
		return !strings.ContainsAny(value, uppers) && isHostList(value)
	case listed("tz timezone", last), strings.HasSuffix(squash(name), "timezone"):
		area, _, _ := strings.Cut(value, "/")
		return listed("UTC GMT Etc US Africa America Antarctica Asia Atlantic Australia Europe Indian Pacific", area) &&
			only(value, nameBytes+"/+") && isWordy(value)
	case last == "region":
		return only(value, lowers+decimals+"-") && len(value) <= 24 && isWordy(value)
	case listed("lang language locale", last), strings.HasPrefix(name, "LC_"):
		locale := strings.TrimSuffix(strings.TrimSuffix(value, ".UTF-8"), ".utf8")
		return only(locale, lowers+uppers+"_-") && (len(locale) <= 2 || len(locale) == 5 && at(locale, 2, "_-"))
	case last == "version":
		return only(strings.TrimPrefix(value, "v"), decimals+".-") && len(value) <= 12
	}
	return listed(choiceNames, last) && listed(choices, strings.ToLower(value))
}
