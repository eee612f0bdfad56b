// Package snapshot saves and restores the workspace, from inside the sandbox:
//
//	w := snapshot.New("/home/ada/project")
//	wire.Scan.Handle(handlers, w.Scan)
//	wire.Apply.Handle(handlers, w.Apply)
//
// Scan describes the workspace as a tree and sends the host the objects that it
// lacks; it changes nothing. Apply carries out the steps that package rewind
// planned, and destroys only bytes that it has just found to be the saved ones.
// Neither follows a symlink, and neither needs a capability. Pausing other
// writers is the caller's job.
//
// Owners, extended attributes, ACLs and access times are not saved, nor are hard
// links between anything but regular files. A write through a shared mapping
// that predates the last scan is missed where the kernel will not say that the
// file is open: on network and overlay file systems, and for another user's file.
package snapshot
