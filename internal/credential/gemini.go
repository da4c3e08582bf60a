package credential

import (
	"os"
	"slices"

	"github.com/escrow/escrow/internal/standin"
	"github.com/escrow/escrow/internal/tree"
)

// findGemini is for a type that is both a provider's keys and, under its profile, an agent's login.
func findGemini(f *finder) error {
	if !f.policy.HoldsLoginOf(f.kind) {
		return findProviderKey(f)
	}
	const loginFile = "~/.gemini/oauth_creds.json"
	dotenv := slices.Concat(f.agentDotenv(tree.Join(f.policy.Home, ".env")), f.agentDotenv(f.agentPath("~/.gemini/.env")))
	if err := f.checkGeminiStore(dotenv); err != nil {
		return err
	}
	if _, err := f.readLogins(loginFile, standin.GeminiLogin); err != nil {
		return err
	}
	keyHosts, loginHosts := []string{modelProviders()[f.kind].host}, []string{"cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "GET www.googleapis.com/oauth2/**"}
	if err := f.addBaseURL(&keyHosts, "GOOGLE_GEMINI_BASE_URL", f.firstSet("GOOGLE_GEMINI_BASE_URL", dotenv)); err != nil {
		return err
	}
	if err := f.addBaseURL(&loginHosts, "CODE_ASSIST_ENDPOINT", f.firstSet("CODE_ASSIST_ENDPOINT", dotenv)); err != nil {
		return err
	}
	f.guardModelHosts(slices.Concat(keyHosts, loginHosts))
	f.shareProviderKeys(f.kind, keyHosts)
	f.holdLogins(loginFile, standin.GeminiLogin, map[string][]string{"google": loginHosts})
	return nil
}

// checkGeminiStore fails if Gemini would take its login or its key from its encrypted file.
func (f *finder) checkGeminiStore(dotenv []fileSetting) error {
	if f.firstSet("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE", dotenv) == "true" {
		return f.cannotHold("GEMINI_FORCE_ENCRYPTED_FILE_STORAGE has it encrypted")
	}
	store := f.agentPath("~/.gemini/gemini-credentials.json")
	if _, err := os.Stat(store); err != nil || f.firstSet("GEMINI_API_KEY", dotenv) != "" {
		return nil //nolint:nilerr // there is no such file
	}
	real, _ := readFile(f.agentPath("~/.gemini/settings.json")) // without settings, no way to log in has been chosen
	// Its settings are JSON with comments, as opencode's are.
	if settings, _ := f.parseAgentSettings("", standin.OpencodeSettings, real); valueAt(settings, "security", "auth", "selectedType") == "gemini-api-key" {
		return f.cannotHold("GEMINI_API_KEY is not set, and the key in " + store + " is encrypted")
	}
	return nil
}
