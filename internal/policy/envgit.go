package policy

import (
	"slices"
	"strconv"
	"strings"
)

// Git reads settings from numbered pairs of variables, and from one variable that lists those of `git -c`.
const (
	gitCountVariable = "GIT_CONFIG_COUNT"
	gitKeyPrefix     = "GIT_CONFIG_KEY_"
	gitValuePrefix   = "GIT_CONFIG_VALUE_"
	gitListVariable  = "GIT_CONFIG_PARAMETERS"
)

// filterGitPairs drops a pair whole if it has a secret or has lost a member.
// It renumbers the rest, since git refuses to start if one below the count is missing.
func (e Env) filterGitPairs(vars variables) {
	pairs := map[int][]*variable{}
	for _, v := range vars {
		if number, ok := gitPairNumber(v.name); ok {
			pairs[number] = append(pairs[number], v)
		}
	}
	counter := vars.find(gitCountVariable)
	var whole []int
	for number, members := range pairs {
		if (counter == nil || !counter.dropped) && e.keepsGitPair(number, members) {
			whole = append(whole, number)
			continue
		}
		for _, v := range members {
			v.dropped = true
		}
	}
	if counter == nil || len(whole) == len(pairs) {
		return
	}
	count, err := strconv.Atoi(counter.value)
	if err != nil {
		return // git fails on the host too
	}
	whole = slices.DeleteFunc(whole, func(number int) bool { return number >= count })
	slices.Sort(whole)
	for next, number := range whole {
		for _, v := range pairs[number] {
			v.rewrite(strings.TrimRight(v.name, "0123456789")+strconv.Itoa(next), v.value)
		}
	}
	counter.rewrite(counter.name, strconv.Itoa(len(whole)))
}

func gitPairNumber(name string) (number int, ok bool) {
	for _, prefix := range [...]string{gitKeyPrefix, gitValuePrefix} {
		if digits, found := strings.CutPrefix(name, prefix); found {
			number, err := strconv.Atoi(digits)
			return number, err == nil && number >= 0 && strconv.Itoa(number) == digits
		}
	}
	return 0, false
}

func (e Env) keepsGitPair(number int, members variables) bool {
	key, value := members.find(gitKeyPrefix+strconv.Itoa(number)), members.find(gitValuePrefix+strconv.Itoa(number))
	if key == nil || value == nil || key.dropped || value.dropped {
		return false
	}
	return !e.scrubs(value.name) || !secretGitValue(key.value, value.value)
}

// filterGitList takes the settings that have a secret out of GIT_CONFIG_PARAMETERS.
func (e Env) filterGitList(v *variable) {
	if v.name != gitListVariable || v.dropped || !e.scrubs(v.name) {
		return
	}
	settings := splitGitList(v.value)
	all := len(settings)
	settings = slices.DeleteFunc(settings, func(setting string) bool {
		key, value, found := strings.Cut(setting, "'='")
		if !found {
			key, value, _ = strings.Cut(setting, "=") // as git wrote it before 2.31
		}
		return secretValue(setting) || secretGitValue(strings.Trim(key, "'"), strings.Trim(value, "'"))
	})
	if len(settings) < all {
		v.rewrite(v.name, strings.Join(settings, " "))
		v.dropped, v.shortened = len(settings) == 0, true
	}
}

// splitGitList splits at the spaces outside single quotes, and leaves the quotes in place.
func splitGitList(list string) (settings []string) {
	start, inQuotes := 0, false
	for i := 0; i < len(list); i++ {
		switch char := list[i]; {
		case char == '\'':
			inQuotes = !inQuotes
		case inQuotes:
		case char == '\\':
			i++
		case char == ' ' || char == '\t' || char == '\n':
			settings, start = append(settings, list[start:i]), i+1
		}
	}
	return slices.DeleteFunc(append(settings, list[start:]), isBlank)
}

// secretGitValue reports whether git's setting of this key is a secret, though its value need not look like one.
func secretGitValue(key, value string) bool {
	key = strings.ToLower(key)
	switch name := key[strings.LastIndexByte(key, '.')+1:]; {
	case name == "extraheader":
		header, content, _ := strings.Cut(value, ":")
		return secretVariable(header, strings.TrimSpace(content))
	case name == "helper" && strings.HasPrefix(key, "credential."):
		// A helper that echoes a variable holds no secret itself.
		_, password, found := strings.Cut(value, "password=")
		return found && !strings.HasPrefix(strings.TrimLeft(password, `"`), "$")
	case name == "proxy":
		return hasURLPassword("://" + value) // the scheme is optional
	case name == "smtppass":
		return value != ""
	default:
		return secretVariable(name, value)
	}
}
