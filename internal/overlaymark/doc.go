// Package overlaymark reads and writes the marks in an upper layer, as overlayfs
// has them when it is mounted with userxattr.
//
//	a whiteout           the host's entry is deleted
//	an opaque directory  the host's directory is hidden, and not added to
//	an origin            the entry began as a copy of the host's
//
// Some file systems, such as a container's root and NFS, refuse the first or the
// second. There a socket without rights is the whiteout, and a directory is opaque if
// it holds a whiteout named [OpaqueEntry]. The kernel cannot overlay those file systems, so only escrow reads such marks.
package overlaymark

// OpaqueEntry is the name of the whiteout that makes its directory opaque.
const OpaqueEntry = ".escrow-opaque"

// Prefix begins the name of each extended attribute that is a mark.
const Prefix = "user.overlay."
