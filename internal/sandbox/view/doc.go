// Package view is the file system of a sandbox that has no mounts. It does in
// user space what the namespaces isolation has the kernel do: overlays, the mask
// layer, read-only mounts, and a /dev, /proc and /run of the sandbox's own.
// The upper layer has the format of overlayfs, so recording and review are the same.
//
// The keeper hands a [View] each call on a path. The View resolves the path
// itself, checks it against the plan and the [mask.Judge], and makes the call
// on the real file: the stage's, the host's or one of escrow's own.
//
// The keeper has all the user's rights, so three rules keep it from lending them.
//
//  1. A call is made on the keeper's copy of its arguments, and never goes back to
//     the kernel if it could read or change a file.
//  2. The kernel follows no link for it. Each lookup forbids links, and the View
//     reads a link and looks its target up in the same way.
//  3. What is checked is a handle, and the call is made on that handle. Whatever
//     a process says of itself, such as its working directory, only chooses a path in the View.
//
// All changes to the upper layer go through the View, escrow's own by [View.Files], so it can remember that layer's directories.
// It remembers no file of the host's, whose edits therefore show at once.
package view
