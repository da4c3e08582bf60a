package versions

import (
	"github.com/escrow/escrow/internal/tree"
	"github.com/escrow/escrow/internal/wire"
)

// Fields describes how a Version is stored.
func (v *Version) Fields(c *wire.Codec) {
	wire.Int(c, 1, &v.Type)
	wire.Int(c, 2, &v.Mode)
	wire.Int(c, 3, &v.Size)
	wire.Int(c, 4, &v.Modified)
	c.Digest(5, (*[32]byte)(&v.Digest))
	c.Bool(6, &v.InStore)
	c.String(7, &v.SameAs)
	wire.Int(c, 8, &v.GitIndexHash)
	c.Bool(9, &v.HasPlaceholder)
}

// StampField is a field that is a stamp.
func StampField(c *wire.Codec, tag wire.Tag, stamp *tree.Stamp) {
	c.Record(tag, func(c *wire.Codec) {
		wire.Int(c, 1, &stamp.Inode)
		wire.Int(c, 2, &stamp.Size)
		wire.Int(c, 3, &stamp.Modified)
		wire.Int(c, 4, &stamp.StatusChange)
	})
}
