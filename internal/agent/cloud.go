package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/policy"
)

// cloudHint names the flags for Bedrock or Vertex, if the agent is set to use one and lacks its credentials.
// Those sign requests or are good for a whole cloud account, so escrow does not hold them.
func (s Start) cloudHint(p *policy.Policy) string {
	settings := newObject()
	if s.Name == "claude" {
		settings = s.readSettings("~/.claude/settings.json")
	}
	variable := func(name string) string {
		if set := settings.at("env", name); set != nil {
			return strings.Trim(set.String(), `"`)
		}
		return s.getenv(name)
	}
	isOn := func(agent, name string) bool {
		return s.Name == agent && slices.Contains([]string{"1", "true"}, strings.ToLower(variable(name)))
	}
	lacks := func(kind string) bool { return !slices.Contains(p.AllowCredentials, kind) }
	const bedrockKey = "AWS_BEARER_TOKEN_BEDROCK"
	region := cmp.Or(variable("AWS_REGION"), "us-east-1")
	bedrock := "bedrock-runtime." + region + ".amazonaws.com,bedrock." + region + ".amazonaws.com"
	usesBedrock := isOn("claude", "CLAUDE_CODE_USE_BEDROCK") && lacks("aws") && !slices.ContainsFunc(p.Secrets, func(secret policy.Secret) bool { return secret.Name == bedrockKey })
	switch {
	case usesBedrock && s.getenv(bedrockKey) != "":
		return fmt.Sprintf("claude is set to use Bedrock: add --secret %s=%s", bedrockKey, bedrock)
	case usesBedrock:
		return "claude is set to use Bedrock, whose requests are signed inside: add --allow-cred aws --allow-host " + bedrock
	case isOn("claude", "CLAUDE_CODE_USE_VERTEX") && lacks("gcp"):
		return "claude is set to use Vertex, which takes your cloud credentials: add --allow-cred gcp --allow-host oauth2.googleapis.com," + vertexHost(cmp.Or(variable("CLOUD_ML_REGION"), "us-east5"))
	case isOn("gemini", "GOOGLE_GENAI_USE_VERTEXAI") && lacks("gemini"):
		return "gemini is set to use Vertex, which takes your cloud credentials: add --allow-cred gcp --allow-cred gemini --allow-host " + vertexHost(variable("GOOGLE_CLOUD_LOCATION"))
	}
	return ""
}

func vertexHost(region string) string {
	if region == "" || region == "global" {
		return "aiplatform.googleapis.com"
	}
	return region + "-aiplatform.googleapis.com"
}

func (s Start) getenv(name string) string {
	for _, entry := range slices.Backward(s.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}
