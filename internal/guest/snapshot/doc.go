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
// A scan can start a journal, by inotify or from an overlay's upper folder, so that
// the next looks only at what has changed. The journal does not see a write through
// a hard link that is outside the scope or has gone again, or through a mapping
// that another's process still holds. A full scan does.
//
// Owners, extended attributes, ACLs and access times are not saved, nor are hard
// links between anything but regular files. On network and overlay file systems the
// kernel will not say that a file is mapped, so the stat cache can miss a write
// through a mapping that predates it. A scan with Full does without it there.
package snapshot
