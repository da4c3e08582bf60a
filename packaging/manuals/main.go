// Command manuals writes escrow's man pages and shell completions below a directory:
//
//	go run ./packaging/manuals DIR
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/escrow/escrow/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: manuals DIR")
		os.Exit(2)
	}
	if err := write(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "manuals:", err)
		os.Exit(1)
	}
}

func write(dir string) error {
	pages, completions := filepath.Join(dir, "man"), filepath.Join(dir, "completions")
	if err := errors.Join(os.MkdirAll(pages, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	err := errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(completions, "escrow.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_escrow")),
		root.GenFishCompletionFile(filepath.Join(completions, "escrow.fish"), true),
		writePage(pages, root),
	)
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			err = errors.Join(err, writePage(pages, cmd))
		}
	}
	return err
}

func writePage(dir string, cmd *cobra.Command) error {
	// cobra passes these through Markdown, which would eat their stars and brackets.
	literal := strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`)
	cmd.Use = literal.Replace(cmd.Use)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { flag.Usage = literal.Replace(flag.Usage) })

	var page bytes.Buffer
	compressed := gzip.NewWriter(&page)
	if err := errors.Join(doc.GenMan(cmd, &doc.GenManHeader{Source: "escrow", Manual: "escrow manual"}, compressed), compressed.Close()); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, strings.ReplaceAll(cmd.CommandPath(), " ", "-")+".1.gz"), page.Bytes(), 0o644)
}
