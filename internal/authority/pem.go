package authority

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"syscall"

	"github.com/escrow/escrow/internal/tree"
)

const (
	beginCertificate = "-----BEGIN CERTIFICATE-----"
	endCertificate   = "-----END CERTIFICATE-----"
	maxFile          = 8 << 20
)

// readFile returns a regular file's contents, or nothing. What escrow cannot read, the user's tools cannot read either.
func readFile(path string) []byte { return readWithRoom(path, 0) }

// readWithRoom leaves room to append to the contents.
func readWithRoom(path string, room int64) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil
	}
	data, _ := tree.ReadInto(make([]byte, 0, info.Size()+room), file, maxFile)
	return data
}

// certificateBlocks returns the parts of data that are CERTIFICATE blocks, without their last newline. It decodes
// nothing, which makes it many times faster than encoding/pem.
func certificateBlocks(data []byte) (blocks [][]byte) {
	for {
		start := bytes.Index(data, []byte(beginCertificate))
		if start < 0 {
			return blocks
		}
		data = data[start:]
		// A block that was cut short must not swallow the next one, which may be a key.
		end := len(beginCertificate) + max(0, bytes.IndexByte(data[len(beginCertificate):], '-'))
		if bytes.HasPrefix(data[end:], []byte(endCertificate)) {
			end += len(endCertificate)
			blocks = append(blocks, data[:end:end])
		}
		data = data[end:]
	}
}

// decodeBlock returns nil unless the block has the outline of a certificate. OpenSSL rejects a whole file for one bad block.
func decodeBlock(text []byte) (der []byte) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil
	}
	var outline struct {
		Body, Algorithm asn1.RawValue
		Signature       asn1.BitString
	}
	if rest, err := asn1.Unmarshal(block.Bytes, &outline); err != nil || len(rest) > 0 {
		return nil
	}
	return block.Bytes
}

func encodePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// joinBlocks makes a file of blocks.
func joinBlocks(blocks [][]byte) []byte {
	return bytes.Join(append(blocks[:len(blocks):len(blocks)], nil), []byte("\n"))
}

// isJoined reports whether data is what joinBlocks makes of the blocks that were found in it.
func isJoined(data []byte, blocks [][]byte) bool {
	for _, block := range blocks {
		if len(data) <= len(block) || &data[0] != &block[0] || data[len(block)] != '\n' {
			return false
		}
		data = data[len(block)+1:]
	}
	return len(data) == 0
}

// A blockSet is a list of CERTIFICATE blocks without repeats.
type blockSet struct {
	blocks [][]byte
	// byEnd finds a block by the end of its signature, so that a start need not hash or copy whole bundles.
	byEnd map[[64]byte][]byte
}

// insert adds a block as it is.
func (s *blockSet) insert(block []byte) {
	if s.byEnd == nil {
		s.byEnd = make(map[[64]byte][]byte, 200)
	}
	if !s.has(block) {
		s.byEnd[endOf(block)] = block
		s.blocks = append(s.blocks, block)
	}
}

func (s *blockSet) has(block []byte) bool { return bytes.Equal(s.byEnd[endOf(block)], block) }

func endOf(block []byte) (end [64]byte) {
	copy(end[:], block[max(0, len(block)-len(end)):])
	return end
}

// add adds the well-formed certificates in a file's contents.
func (s *blockSet) add(data []byte) {
	for _, block := range certificateBlocks(data) {
		if s.has(block) {
			continue
		}
		if der := decodeBlock(block); der != nil {
			s.insert(bytes.TrimSpace(encodePEM(der)))
		}
	}
}
