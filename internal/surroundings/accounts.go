package surroundings

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/escrow/escrow/internal/envlist"
	"github.com/escrow/escrow/internal/outside"
)

// patience is how long a start waits for a directory service.
const patience = 2 * time.Second

// The fields of a line in /etc/passwd and /etc/group.
const (
	nameField, passwordField, idField, membersField = 0, 1, 2, 3
	passwdFields, groupFields                       = 7, 4
)

// Accounts returns /etc/passwd and /etc/group, by path, with lines for the user and those of their groups that
// only a directory service knows. It leaves out a file that lacks nothing, and then starts no program for it.
// With an error, it still returns what it has learnt.
func Accounts(ctx context.Context, tools outside.Tools) (files map[string][]byte, err error) {
	if runtime.GOOS != "linux" {
		return nil, nil
	}
	gids, _ := os.Getgroups() // it fails only for a bad buffer
	users, groups := readDatabase("passwd", passwdFields), readDatabase("group", groupFields)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var asking sync.WaitGroup
	for d, ids := range map[*database][]int{users: {os.Geteuid()}, groups: append(gids, os.Getegid())} {
		if missing := d.lacks(ids); len(missing) > 0 {
			asking.Go(func() { d.ask(ctx, tools, missing) })
		}
	}
	asking.Wait()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the directory service gave no answer in %v, so your user or your groups may have no name in the sandbox", patience)
	}
	// The other members of a group are none of the sandbox's business.
	for _, fields := range groups.added {
		fields[membersField] = users.nameOf(strconv.Itoa(os.Geteuid()))
	}
	files = map[string][]byte{}
	for _, d := range []*database{users, groups} {
		if len(d.added) > 0 {
			files[d.path()] = d.extended()
		}
	}
	return files, err
}

// A database is /etc/passwd or /etc/group.
type database struct {
	name   string
	fields int
	local  []byte
	added  [][]string
}

func readDatabase(name string, fields int) *database {
	d := &database{name: name, fields: fields}
	d.local, _ = os.ReadFile(d.path()) // without the file there is nothing to replace, and the answers go unused
	return d
}

func (d *database) path() string { return "/etc/" + d.name }

// nameOf returns the name that goes with an id, or "".
func (d *database) nameOf(id string) string {
	for _, fields := range d.added {
		if fields[idField] == id {
			return fields[nameField]
		}
	}
	wanted := []byte(id + ":")
	for line := range bytes.Lines(d.local) {
		name, rest, _ := bytes.Cut(line, []byte(":"))
		if _, rest, _ = bytes.Cut(rest, []byte(":")); bytes.HasPrefix(rest, wanted) && line[0] != '#' {
			return string(name)
		}
	}
	return ""
}

func (d *database) lacks(ids []int) (missing []string) {
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if text := strconv.Itoa(id); d.nameOf(text) == "" {
			missing = append(missing, text)
		}
	}
	return missing
}

// ask adds what the C library knows of some ids. escrow is not linked with that, but getent is.
func (d *database) ask(ctx context.Context, tools outside.Tools, ids []string) {
	tools = tools.With("PATH=" + envlist.Get(tools.Environ, "PATH") + ":/usr/bin:/bin")
	getent, err := tools.Command(ctx, "getent", append([]string{d.name}, ids...)...)
	if err != nil {
		return
	}
	output, _ := getent.Output() // it fails if one id is unknown, and still prints the others
	for line := range strings.Lines(string(output)) {
		line, whole := strings.CutSuffix(line, "\n")
		if fields := strings.Split(line, ":"); whole && len(fields) == d.fields {
			fields[passwordField] = "x" // NIS and LDAP can give the hash
			d.added = append(d.added, fields)
		}
	}
}

func (d *database) extended() []byte {
	text := d.local
	if len(text) > 0 && text[len(text)-1] != '\n' {
		text = append(text, '\n')
	}
	for _, fields := range d.added {
		text = append(text, strings.Join(fields, ":")+"\n"...)
	}
	return text
}
