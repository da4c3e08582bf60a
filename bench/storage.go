package main

import (
	"fmt"
	"strconv"

	"github.com/escrow/escrow/internal/text"
)

// A workload fills a state directory of its own. Its script gets the size of its data in bytes, and a count.
type workload struct {
	name         string
	bytes, count int
	script       string
}

var workloads = []workload{
	{"30 appends to a file", 200_000_000, 30, `head -c $1 /dev/urandom >large
		for i in $(seq $2); do escrow run -- sh -c 'echo line >>large'; done`},
	{"30 builds of an ignored directory, committed", 20_000_000, 30, `echo build >.gitignore
		for i in $(seq $2); do escrow run -- sh -c "rm -rf build; mkdir build; head -c $1 /dev/urandom | split -b 100k - build/o"; done
		escrow commit`},
	{"10 sessions that stage one file", 100_000_000, 10, `head -c $1 /dev/urandom >~/shared
		for i in $(seq $2); do escrow run -s s$i -- cp ~/shared .; done`},
}

func benchStorage(u *user) error {
	// The lock on the directory is free once the collection that escrow starts by itself has ended.
	const measure = `
		sleep 1; flock "$ESCROW_STATE_DIR" true
		for part in . store; do du -sB1 "$ESCROW_STATE_DIR/$part" | cut -f1; done; rm -rf large build ~/shared`
	table := newTable("The state directory, with no call of gc", "\tthe data\tall state\tratio\tthe store alone\tratio")
	for i, w := range workloads {
		bytes := scaled(w.bytes)
		inState := fmt.Sprintf("export ESCROW_STATE_DIR=~/state%d\n", i)
		result, err := u.run("sh", "-ec", inState+w.script+measure, "sh", strconv.Itoa(bytes), strconv.Itoa(scaled(w.count)))
		if err != nil {
			return err
		}
		var state, store int64
		if _, err := fmt.Sscan(result.stdout, &state, &store); err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2fx\t%s\t%.2fx\n", w.name, text.Size(int64(bytes)),
			text.Size(state), float64(state)/float64(bytes), text.Size(store), float64(store)/float64(bytes))
	}
	return table.Flush()
}
