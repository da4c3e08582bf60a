package versions

import (
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// hasSameAs is set in a stored mode that is followed by a SameAs.
const hasSameAs = 1 << 16

func (v Version) Encode(w *wire.Writer) {
	w.Int(int64(v.Type))
	if v.Type == tree.Absent {
		return
	}
	if v.SameAs == "" {
		w.Int(int64(v.Mode))
	} else {
		w.Int(int64(v.Mode) | hasSameAs)
		w.String(v.SameAs)
	}
	if v.HasContents() {
		w.Int(v.Size)
		w.Int(v.Modified)
		w.Int(int64(v.GitIndexHash))
		w.Int(v.at)
		w.Bytes(v.Digest[:])
	}
}

// Decode reads what Encode wrote.
func Decode(r *wire.Reader) Version {
	v := Version{Type: tree.Type(r.Int())}
	if v.Type == tree.Absent {
		return v
	}
	mode := r.Int()
	if v.Mode = uint16(mode); mode&hasSameAs != 0 {
		v.SameAs = r.String()
	}
	if v.HasContents() {
		v.Size, v.Modified, v.GitIndexHash, v.at = r.Int(), r.Int(), uint64(r.Int()), r.Int()
		copy(v.Digest[:], r.Bytes())
	}
	return v
}

// EncodeStamp writes a stamp for DecodeStamp.
func EncodeStamp(w *wire.Writer, stamp tree.Stamp) {
	w.Int(int64(stamp.Inode))
	w.Int(stamp.Size)
	w.Int(stamp.Modified)
	w.Int(stamp.StatusChange)
}

// DecodeStamp reads what EncodeStamp wrote.
func DecodeStamp(r *wire.Reader) tree.Stamp {
	return tree.Stamp{Inode: uint64(r.Int()), Size: r.Int(), Modified: r.Int(), StatusChange: r.Int()}
}
