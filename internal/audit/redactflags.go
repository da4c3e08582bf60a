package audit

import (
	"slices"
	"strings"
)

// A passwordFlag is a short flag that takes a password in some programs, and something harmless in others.
type passwordFlag struct {
	flag         string
	subcommand   string // has to come before the flag
	attachedOnly bool   // the next argument is not its value
	runsCommand  bool   // the flags after the first operand are another program's
}

var passwordFlags = func() map[string]passwordFlag {
	byProgram := map[string]passwordFlag{}
	for programs, flag := range map[string]passwordFlag{
		"sshpass": {flag: "-p", runsCommand: true},
		"mysql mysqladmin mysqlcheck mysqldump mysqlimport mysqlpump mysqlsh mysqlshow mysqlbinlog":         {flag: "-p", attachedOnly: true},
		"mariadb mariadb-admin mariadb-check mariadb-dump mariadb-import mariadb-show 7z 7za 7zz rar unrar": {flag: "-p", attachedOnly: true},
		"docker podman buildah skopeo nerdctl finch helm oras crane regctl cosign oc az cf":                 {flag: "-p", subcommand: "login"},
		"mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell twine":             {flag: "-p"},
		"redis-cli redis-benchmark valkey-cli keydb-cli":                                                    {flag: "-a"},
		"sqlcmd bcp mosquitto_pub mosquitto_sub ipmitool zip unzip":                                         {flag: "-P"},
		"ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd":                                    {flag: "-w"},
	} {
		for program := range strings.FieldsSeq(programs) {
			byProgram[program] = flag
		}
	}
	return byProgram
}()

// A flagReader takes the arguments of one command in order, and knows what the earlier ones make of the next.
type flagReader struct {
	previous argument
	// flags belong to the programs that were named so far. There can be several, as in `docker exec db mysql`.
	flags      []passwordFlag
	sawShell   bool
	restSecret bool // an unquoted `password:` has no other end than the command's
}

// next returns the part of arg that is a secret because of a flag, and how to search arg for more.
func (r *flagReader) next(arg argument) (extent, role) {
	secret, role := r.passwordIn(arg.text), arg.role
	previous := r.previous.text
	switch {
	case role != roleArgument:
	case r.restSecret || r.takesPassword(arg.text):
		role = roleSecret
	case previous == "eval" || r.sawShell && isShortFlags(previous) && strings.HasSuffix(previous, "c"):
		role = roleScript
	}
	r.take(arg)
	return secret, role
}

func (r *flagReader) take(arg argument) {
	isOperand := !strings.HasPrefix(arg.text, "-") && r.previous.text != "-P" // sshpass -P takes a prompt
	r.flags = slices.DeleteFunc(r.flags, func(f passwordFlag) bool { return f.runsCommand && isOperand })
	for i, f := range r.flags {
		if f.subcommand == arg.text {
			r.flags[i].subcommand = ""
		}
	}
	slash := strings.LastIndexByte(arg.text, '/')
	// A later path is more likely an operand, as in `find /var/lib/mysql -print`.
	if program := arg.text[slash+1:]; slash < 0 || r.previous.text == "" || strings.HasSuffix(arg.text[:slash], "bin") {
		if flag, ok := passwordFlags[program]; ok && !slices.Contains(r.flags, flag) {
			r.flags = append(r.flags, flag)
		}
		r.sawShell = r.sawShell || slices.Contains([]string{"sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "su"}, program)
	}
	if name, ok := strings.CutSuffix(arg.text, ":"); ok && arg.endsUnquoted && isSecretName(lastName(strings.TrimRight(name, `"'`))) {
		r.restSecret = true
	}
	r.previous = arg
}

// takesPassword reports whether the previous argument makes a secret of all of text.
func (r *flagReader) takesPassword(text string) bool {
	previous := r.previous.text
	name := lastName(previous)
	if strings.EqualFold(name, "bearer") || name == previous && strings.HasPrefix(name, "-") && isSecretName(name) {
		return !looksLikeFlag(text)
	}
	return slices.ContainsFunc(r.flags, func(f passwordFlag) bool {
		return f.flag == previous && f.subcommand == "" && !f.attachedOnly && !isPortMapping(text)
	})
}

// passwordIn finds a password that is only a part of text, as in -pPASSWORD and USER:PASSWORD.
func (r *flagReader) passwordIn(text string) extent {
	for _, f := range r.flags {
		if value, ok := strings.CutPrefix(text, f.flag); ok && f.subcommand == "" && !isPortMapping(value) {
			return extent{len(f.flag), len(text)}
		}
	}
	for _, flag := range [...]string{"--user", "--proxy-user", "-u"} {
		login, attached := strings.CutPrefix(text, flag+"=")
		if flag == "-u" && !attached {
			login, attached = strings.CutPrefix(text, flag)
		}
		if !attached && r.previous.text != flag {
			continue
		}
		// Two numbers are a user and a group, as in `docker run -u 1000:1000`.
		if user, password, ok := strings.Cut(login, ":"); ok && (!isNumber(user) || !isNumber(password)) {
			return extent{len(text) - len(password), len(text)}
		}
	}
	return extent{}
}

func isShortFlags(text string) bool { return len(text) > 1 && text[0] == '-' && text[1] != '-' }

// looksLikeFlag tells -v and --dry-run from a password that starts with a dash.
func looksLikeFlag(text string) bool {
	name, _, _ := strings.Cut(text, "=")
	if long, ok := strings.CutPrefix(name, "--"); ok {
		return strings.Trim(long, "abcdefghijklmnopqrstuvwxyz-") == "" && (long != "" || text == name)
	}
	return len(text) <= len("-v") && strings.HasPrefix(text, "-")
}

// isPortMapping is for `docker run --name mysql -p3306:3306`, where mysql is no program.
func isPortMapping(text string) bool {
	return strings.Contains(text, ":") && strings.Trim(strings.TrimSuffix(text, "/tcp"), "0123456789.:") == ""
}
