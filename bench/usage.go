package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

type usage struct {
	resident int64
	cpu      time.Duration
}

// usageOf adds up a process of escrow's and those below it, without the command.
func usageOf(pid int) (total usage) {
	dir := "/proc/" + strconv.Itoa(pid)
	if argv, _ := os.ReadFile(dir + "/cmdline"); !strings.HasPrefix(string(argv), "escrow") {
		return total
	}
	var size, pages int64
	statm, _ := os.ReadFile(dir + "/statm")
	if _, err := fmt.Sscan(string(statm), &size, &pages); err == nil {
		total.resident = pages * int64(os.Getpagesize())
	}
	threads, _ := filepath.Glob(dir + "/task/*")
	for _, thread := range threads {
		var running time.Duration
		schedule, _ := os.ReadFile(thread + "/schedstat")
		_, _ = fmt.Sscan(string(schedule), &running)
		total.cpu += running
		children, _ := os.ReadFile(thread + "/children")
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			below := usageOf(pid)
			total.resident, total.cpu = total.resident+below.resident, total.cpu+below.cpu
		}
	}
	return total
}
