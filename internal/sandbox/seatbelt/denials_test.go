package seatbelt

import (
	"slices"
	"strings"
	"testing"
)

func TestReadDenials(t *testing.T) {
	stream := `Filtering the log data using "composedMessage ENDSWITH "T""
{"processID":0,"eventMessage":"Sandbox: cat(9854) deny(1) file-read-data \/private\/etc\/a b\nT"}
{"processID":0,"eventMessage":"Sandbox: Helper (GPU)(9) deny(1) lsopen\nT"}
{"processID":0,"eventMessage":"Sandbox: x(1) deny(1) (7) deny(1) file-write-data /a\nT\nT"}
{"processID":0,"eventMessage":"Sandbox: sh(8) deny(1) file-read-data /(1) deny(1) lsopen\nT"}
{"processID":0,"eventMessage":"3 duplicate reports for Sandbox: cat(9854) deny(1) file-read-data /a\nT"}
{"processID":0,"eventMessage":"Sandbox: cat(1) deny(1) file-read-data /a\nanother T"}
{"processID":412,"eventMessage":"Sandbox: cat(1) deny(1) file-read-data /forged\nT"}
{"eventMessage":"Sandbox: cat(1) deny(1) file-read-data /forged\nT"}
{"processID":0,"eventMessage":"Sandbox: ) deny(\nT"}
{"processID":0,"eventMessage":"System Policy: cat(1) deny(1) file-read-data /a\nT"}
{"count":3,"finished":1}
`
	var got []Denial
	begun := false
	readDenials(strings.NewReader(stream), "T", func() { begun = true }, func(d Denial) { got = append(got, d) })
	want := []Denial{
		{9854, "cat", "file-read-data", "/private/etc/a b"}, {9, "Helper (GPU)", "lsopen", ""},
		{7, "x(1) deny(1) ", "file-write-data", "/a\nT"}, {8, "sh", "file-read-data", "/(1) deny(1) lsopen"},
	}
	if !begun || !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
