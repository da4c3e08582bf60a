package host

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/escrow/escrow/internal/text"
)

// packaging/deb/apparmor.sh keeps to the same names, so that the package and doctor accept each other's files.
const (
	profileDir = "etc/apparmor.d/"
	// ownProfileMark is the first line of a profile that escrow may replace.
	ownProfileMark = "# escrow replaces and removes this file. To keep changes to it, delete this line."
	// handMadeProfile is the file, and the profile, that earlier versions told the user to install.
	handMadeProfile = "escrow"
)

const noProfile = "unconfined"

// profileName names a program's profile and its file. Each path has its own, so that installs do not displace each other.
func profileName(program string) string {
	if regexp.MustCompile(`^(/[\w-]{1,32}){1,6}/escrow$`).MatchString(program) {
		return strings.ReplaceAll(program[1:], "/", ".")
	}
	return fmt.Sprintf("escrow-%.16x", sha256.Sum256([]byte(program)))
}

func profileText(program string) string {
	return fmt.Sprintf(`%s
# It lets escrow use user namespaces where AppArmor restricts them, and changes nothing else.
abi <abi/4.0>,
profile %s "%s" flags=(unconfined) {
  userns,
}
`, ownProfileMark, profileName(program), literalPattern(program))
}

// literalPattern returns the AppArmor pattern that matches only path. The parser takes \xNN as text.
func literalPattern(path string) string {
	var pattern strings.Builder
	for _, b := range []byte(path) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("/._- ", b) >= 0 {
			pattern.WriteByte(b)
		} else {
			fmt.Fprintf(&pattern, `\x%02x`, b)
		}
	}
	return pattern.String()
}

func (s machineConfig) appArmorRestrictionIsOn() bool {
	return s.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"
}

// appArmorLabel names the profile of this process.
func (s machineConfig) appArmorLabel() string {
	label, _, _ := strings.Cut(s.read("proc/self/attr/apparmor/current"), " (")
	return cmp.Or(label, noProfile)
}

// appArmorRestricts reports whether Ubuntu's restriction keeps user namespaces from an ordinary user of this program.
// It is false in a container, whose own restrictions are met first.
func (s machineConfig) appArmorRestricts() bool {
	label := s.appArmorLabel()
	hasProfile := label == profileName(s.program) || label == handMadeProfile
	return s.ownsKernel() && s.appArmorRestrictionIsOn() && !hasProfile
}

// administratorsProfile returns the name of a file that is not escrow's to replace, and holds this program's profile.
// A second profile must not be added then: where two match a program, the kernel attaches neither.
func (s machineConfig) administratorsProfile() (name string, found bool) {
	attachments := []string{fmt.Sprintf("%q", s.program), s.program}
	if s.program == "/usr/bin/escrow" || s.program == "/usr/local/bin/escrow" {
		attachments = append(attachments, "/usr/{,local/}bin/escrow")
	}
	for _, attachment := range attachments {
		if strings.Contains("\n"+s.read(profileDir+handMadeProfile), "\nprofile escrow "+attachment+" ") {
			return handMadeProfile, true
		}
	}
	name = profileName(s.program)
	return name, s.exists(profileDir+name) && !s.isOwnProfile(name)
}

func (s machineConfig) isOwnProfile(name string) bool {
	return strings.HasPrefix(s.read(profileDir+name), ownProfileMark)
}

func (s machineConfig) appArmorFix() fix {
	if err := s.checkRootOnly(s.program); err != nil {
		return fix{advice: fmt.Sprintf("%v, so a profile for this escrow would give user namespaces to any program put in its place. %s", err, s.howToInstall())}
	}
	if !s.exists(profileDir + "abi/4.0") {
		return fix{advice: "the profile that escrow needs takes AppArmor 4; install or upgrade your system's apparmor package"}
	}
	name, isAdministrators := s.administratorsProfile()
	if s.exists(profileDir + "disable/" + name) {
		return fix{advice: fmt.Sprintf("escrow's profile has been disabled; remove /%sdisable/%s, and run `escrow doctor --fix`", profileDir, name)}
	}
	file := "/" + profileDir + name
	load := "apparmor_parser --replace --skip-cache " + file
	if isAdministrators {
		commands := []string{load}
		if own := profileName(s.program); s.isOwnProfile(own) {
			// Unloading fails if it is not loaded.
			commands = append(commands, "apparmor_parser --remove /"+profileDir+own+" || true", "rm /"+profileDir+own)
		}
		return runnable("load the AppArmor profile in "+file, commands...)
	}
	return runnable("install an AppArmor profile that lets this program, and no other, use user namespaces", writeFile(file, profileText(s.program)), load)
}

func (s machineConfig) howToInstall() string {
	for _, dir := range []string{"/usr/local/bin", "/usr/bin"} {
		if installed := filepath.Join(dir, "escrow"); installed != s.program && s.checkRootOnly(dir) == nil {
			return fmt.Sprintf("Install the .deb, or run these and remove the old copy from your PATH:\n%s\n%s doctor --fix",
				text.ShellJoin("sudo", "install", "-o", "root", "-g", "root", "-m", "755", s.program, installed), installed)
		}
	}
	return "Install escrow where only root can change it"
}
