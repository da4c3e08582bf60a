// Package envlist reads and changes an environment that is a list of NAME=value, and not the process's own.
package envlist

import (
	"slices"
	"strconv"
	"strings"
)

// Get returns a variable's value, or "". If the name is there twice, the later one counts.
func Get(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Set returns a copy of env in which the variable has this value.
func Set(env []string, name, value string) []string {
	prefix := name + "="
	return append(slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, prefix) }), prefix+value)
}

// AddGitSetting returns a copy of env that gives git one more setting, after those that it gives already.
func AddGitSetting(env []string, key, value string) []string {
	count, _ := strconv.Atoi(Get(env, "GIT_CONFIG_COUNT")) // if it is not set, there are none
	env = Set(env, "GIT_CONFIG_KEY_"+strconv.Itoa(count), key)
	env = Set(env, "GIT_CONFIG_VALUE_"+strconv.Itoa(count), value)
	return Set(env, "GIT_CONFIG_COUNT", strconv.Itoa(count+1))
}
