package credential

import (
	"net/url"
	"slices"
	"strings"

	"github.com/escrow/escrow/internal/standin"
)

// A tool sends the login in a registry's URL as Basic authentication.

// useURLsInSetting allows the registries that a setting lists, and holds their logins.
func (f *finder) useURLsInSetting(setting fileSetting) (sites []site) {
	f.keepHidden(setting)
	shown := strings.Fields(setting.Shown)
	for i, address := range strings.Fields(setting.Value) {
		s, ok := f.allowRegistry(address)
		if !ok {
			continue
		}
		sites = append(sites, s)
		// The stand-in has one placeholder for a list that it does not understand.
		own := shown[min(i, len(shown)-1)]
		login := setting
		login.Secrets = nil
		for _, secret := range setting.Secrets {
			if strings.Contains(own[:strings.LastIndexByte(own, '@')+1], secret.Key) {
				login.Secrets = append(login.Secrets, secret)
			} else if strings.Contains(own, secret.Key) && f.policy.Uses(f.kind) {
				f.notify("the address of "+s.Authority()+" in "+setting.file.Path+" seems to have a token in it, and escrow fills in only headers",
					"move the token out of the path, or hand it over with --allow-cred "+f.kind)
			}
		}
		if len(login.Secrets) > 0 {
			f.holdInFile(f.readingUse(s), login)
		}
	}
	return sites
}

// useURLsInVariable allows the registries that a variable lists, and gives it placeholders for their logins.
func (f *finder) useURLsInVariable(name string) (sites []site) {
	value := f.getenv(name)
	for address := range strings.FieldsSeq(value) {
		if s, ok := f.allowRegistry(address); ok {
			sites = append(sites, s)
		}
	}
	logins, _ := f.parse("$"+name, standin.URLs, []byte(value)) // what is no text has no login
	for _, login := range logins {
		s, ok := loginSite(login)
		if !ok {
			continue
		}
		use := f.readingUse(s)
		if !f.policy.Uses(f.kind) {
			f.setenv(name, value)
			continue
		}
		f.setenv(name, string(login.file.Mask([]byte(value))))
		f.holdLogin(use, login, false)
		f.variables = append(f.variables, heldVariable{use, standin.InURLs, f.kind, login.Value})
	}
	return sites
}

// holdLoginsIn hides the logins in a file of the format standin.URLs or the like, and holds those that are for these sites.
func (f *finder) holdLoginsIn(path string, format standin.Format, sites []site) error {
	settings, err := f.usersSettings(format, path)
	for _, login := range settings {
		f.keepHidden(login)
		if s, ok := loginSite(login); ok && slices.Contains(sites, s) {
			f.holdLogin(f.readingUse(s), login, true)
		}
	}
	return err
}

func loginSite(login fileSetting) (site, bool) {
	if len(login.Path) < 2 {
		return site{}, false
	}
	return parseSite(login.Path[len(login.Path)-2])
}

// holdLogin holds one half of a login. A value with an escape in it is sent in another form than the file has, and so cannot follow that.
func (f *finder) holdLogin(use Use, login fileSetting, followsFile bool) {
	if login.Path[len(login.Path)-1] == standin.RoleName {
		login = login.asName()
	}
	secret := login.Secrets[0]
	sent, err := url.PathUnescape(secret.Value)
	if err != nil {
		sent = secret.Value
	}
	switch {
	case use.goesNowhere():
	case followsFile && sent == secret.Value:
		f.holdSetting(use, login)
	default:
		f.add(Credential{Use: use, Placeholder: secret.Placeholder, Value: sent, IsName: secret.IsName})
	}
}
