package githide

import (
	"bytes"
	"os"
	"slices"
	"strings"
)

const (
	excludeFile = "info/exclude"
	blockStart  = "# escrow hides these files from the sandbox:\n"
	blockEnd    = "# That is all that escrow hides.\n"
)

// withExcluded returns the exclude file at path with a block for paths, or nil if old is that already.
func withExcluded(path string, old []byte, paths []string) []byte {
	rest := withoutBlock(old)
	if len(rest) == 0 && len(old) > 0 {
		onHost, _ := os.ReadFile(path) // the host may have made one since the block was the whole file
		rest = append(rest, onHost...)
	}
	var block []byte
	for _, path := range paths {
		block = append(block, "/"+escape(path)+"\n"...)
	}
	if len(block) > 0 {
		block = slices.Concat([]byte(blockStart), block, []byte(blockEnd))
	}
	// The block comes first, since the file's own last line may lack its end.
	if marked := slices.Concat(block, rest); !bytes.Equal(marked, old) {
		return append([]byte{}, marked...)
	}
	return nil
}

// withoutBlock never returns nil.
func withoutBlock(data []byte) []byte {
	before, rest, found := bytes.Cut(data, []byte(blockStart))
	_, after, ended := bytes.Cut(rest, []byte(blockEnd))
	if !found || !ended {
		return append([]byte{}, data...)
	}
	return append(append([]byte{}, before...), after...)
}

// escape makes a pattern of a path. A line cannot hold a line end, so that is matched as any character.
func escape(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?").Replace(path)
}
