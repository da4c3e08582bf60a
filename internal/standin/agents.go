package standin

import (
	"encoding/json"
	"slices"
	"strings"
)

// The verbatim formats of the coding agents' files.
const (
	ClaudeLogin      Format = "claude-login"      // .credentials.json
	ClaudeState      Format = "claude-state"      // .claude.json
	ClaudeSettings   Format = "claude-settings"   // settings.json
	CodexLogin       Format = "codex-login"       // auth.json
	CodexSettings    Format = "codex-settings"    // config.toml
	OpencodeLogin    Format = "opencode-login"    // auth.json
	OpencodeSettings Format = "opencode-settings" // opencode.json and opencode.jsonc
	GeminiLogin      Format = "gemini-login"      // oauth_creds.json
)

// agentSyntax says where one of an agent's files has its secrets.
type agentSyntax struct {
	literals literalReader
	isSecret func(path []string, value string) bool
	// marks is nil for a file of logins. Any other has no secret unless it has one of these words.
	marks []string
}

func (f Format) agentSyntax() (agentSyntax, bool) {
	switch f {
	case ClaudeLogin, CodexLogin, OpencodeLogin, GeminiLogin:
		return agentSyntax{literals: jsonLiterals, isSecret: f.isLoginSecret}, true
	case ClaudeState, ClaudeSettings:
		return agentSyntax{jsonLiterals, isClaudeKey, append(strings.Fields(claudeVariables), "primaryApiKey", claudeAnswers)}, true
	case CodexSettings:
		return agentSyntax{tomlLiterals, isCodexKey, []string{codexBearerToken, "http_headers"}}, true
	case OpencodeSettings:
		return agentSyntax{jsonLiterals, isOpencodeKey, []string{"apiKey", "headers"}}, true
	default:
		return agentSyntax{}, false
	}
}

// IsAgents reports whether the format is that of one of an agent's files.
func (f Format) IsAgents() bool {
	_, known := f.agentSyntax()
	return known
}

func (s agentSyntax) locate(text string) (found []located, ok bool) {
	if s.marks != nil && !slices.ContainsFunc(s.marks, func(mark string) bool { return strings.Contains(text, mark) }) {
		return nil, true
	}
	if s.marks == nil && (!at(text, skip(text, 0, whitespace), "{") || !json.Valid([]byte(text))) {
		return nil, strings.Trim(text, whitespace) == ""
	}
	ok = s.literals(text, func(path []string, value span) {
		if value.end > value.start && s.isSecret(path, value.of(text)) {
			found = append(found, located{value, slices.Clone(path)})
		}
	})
	return found, ok
}

// isLoginSecret takes any long value for a secret, whatever its name. Claude Code keeps the logins of its MCP servers in the same file, and they need theirs.
func (f Format) isLoginSecret(path []string, value string) bool {
	const longestPlain = 39 // a UUID is shorter
	name := path[len(path)-1]
	switch {
	case f == ClaudeLogin && (strings.HasPrefix(path[0], "mcp") || path[0] == "pluginSecrets"):
		return false
	case listed("type mode id uuid url uri scope scopes at", lastWord(name)):
		return false
	}
	return namesSecret(name) && name != "account" || listed("access refresh", name) || len(value) > longestPlain && !strings.Contains(value, " ")
}

const (
	claudeVariables  = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN"
	codexBearerToken = "experimental_bearer_token" //nolint:gosec // the name of a setting

	// Claude Code asks before it uses a key from the environment, and files the answer under the end of the key.
	claudeAnswers = "customApiKeyResponses"
	claudeEndSize = 20
)

func isClaudeKey(path []string, value string) bool {
	switch len(path) {
	case 1:
		return path[0] == "primaryApiKey"
	case 2:
		return path[0] == "env" && listed(claudeVariables, path[1]) || path[0] == claudeAnswers && !hasShaped([]byte(value))
	}
	return false
}

func isCodexKey(path []string, _ string) bool {
	isHeader := len(path) == 4 && path[2] == "http_headers" && namesSecret(path[3])
	return path[0] == "model_providers" && (isHeader || len(path) == 3 && path[2] == codexBearerToken)
}

func isOpencodeKey(path []string, value string) bool {
	isReference := strings.Contains(value, "{env:") || strings.Contains(value, "{file:")
	isKey := len(path) == 4 && path[3] == "apiKey" || len(path) == 5 && path[3] == "headers" && namesSecret(path[4])
	return isKey && path[0] == "provider" && path[2] == "options" && !isReference
}

// ShapedForClaude is Shaped for ANTHROPIC_API_KEY. It ends in what a stand-in shows for the end of the key, so the user is not asked about it again.
func ShapedForClaude(seed, identity, real string) string {
	placeholder := Shaped(seed, identity, real)
	kept := max(len(placeholder)-claudeEndSize, min(len(placeholder), len(PublicPart(real))+shortestHex))
	return placeholder[:kept] + claudeEnd(seed, real)
}

// claudeEnd is the same in every session, so that an answer which is given inside lasts. That would let a weak key be guessed, so it has the seed.
func claudeEnd(seed, key string) string {
	end := key[max(len(key)-claudeEndSize, 0):]
	if len(end) == claudeEndSize && hasBothCases(end) && looksRandom(end) {
		seed = ""
	}
	return Shaped(seed, end, strings.Repeat("x", claudeEndSize))
}

// shapedAt returns the placeholder for the secret at a path of a verbatim file.
func (f File) shapedAt(path []string, key, real string) string {
	switch {
	case f.Format == ClaudeState && path[0] == claudeAnswers:
		return claudeEnd(f.Seed, real)
	case path[len(path)-1] == "ANTHROPIC_API_KEY":
		return ShapedForClaude(f.Seed, key, real)
	}
	return Shaped(f.Seed, key, real)
}

// Literals lists every string in one of an agent's files, as it is written. Only the secret ones have Secrets.
func (f File) Literals(real []byte) (all []Setting, ok bool) {
	syntax, _ := f.Format.agentSyntax()
	text, _, _ := decode(real)
	secrets, ok := f.Settings(real)
	if !ok {
		return nil, false
	}
	understood := syntax.literals(text, func(path []string, value span) {
		if len(secrets) > 0 && slices.Equal(secrets[0].Path, path) && secrets[0].Value == value.of(text) {
			all, secrets = append(all, secrets[0]), secrets[1:]
		} else {
			all = append(all, Setting{Path: slices.Clone(path), Value: value.of(text)})
		}
	})
	if !understood {
		return nil, true // it has no secret, and the agent will say what is wrong with it
	}
	return all, true
}

// Respell returns a version of an agent's file with each secret value as spell gives it. One that cannot be parsed stays as it is.
func (f File) Respell(version []byte, spell func(path []string, value string) string) []byte {
	syntax, _ := f.Format.agentSyntax()
	text, c, decoded := decode(version)
	found, parsed := syntax.locate(text)
	if !decoded || !parsed || len(found) == 0 {
		return version
	}
	var respelled strings.Builder
	pos := 0
	for _, place := range found {
		respelled.WriteString(text[pos:place.start] + spell(place.path, place.of(text)))
		pos = place.end
	}
	return c.encode(respelled.String() + text[pos:])
}

// Restore returns a version of an agent's file with the present values of real in place of their placeholders.
// A value goes back only to its own key, since another key's may be sent to another host.
func (f File) Restore(standIn, real []byte) ([]byte, error) {
	syntax, _ := f.Format.agentSyntax()
	known, hostParsed := f.Settings(real)
	text, c, decoded := decode(standIn)
	if _, parsed := syntax.locate(text); !hostParsed || !decoded || !parsed {
		return nil, &ConflictError{Reason: "the file cannot be parsed"}
	}
	var restored strings.Builder
	var wrong []string
	pos := 0
	syntax.literals(text, func(path []string, place span) {
		value := place.of(text)
		if !hasShaped([]byte(value)) {
			return
		}
		isShown := func(s Setting) bool { return SamePlaceholder(value, s.Secrets[0].Placeholder) }
		if i := slices.IndexFunc(known, func(s Setting) bool { return slices.Equal(s.Path, path) && isShown(s) }); i >= 0 {
			restored.WriteString(text[pos:place.start] + known[i].Value)
			pos = place.end
		} else if syntax.isSecret(path, value) || slices.ContainsFunc(known, isShown) {
			wrong = append(wrong, strings.Join(path, "."))
		}
	})
	if wrong != nil {
		return nil, &ConflictError{Keys: wrong, Reason: "a placeholder is unknown, or is another key's"}
	}
	return c.encode(restored.String() + text[pos:]), nil
}
