// Package files serves the fs.* primitives, inside the sandbox.
//
// A call reaches what a command can, by the same means: its handler runs on a
// thread without capabilities, and the kernel decides. That thread still belongs
// to the guest, so what the kernel grants a process over itself is refused here:
// the guest's folders in /proc, and the links there that lead to open files.
//
// Only regular files and folders are ever opened, so nothing waits on a named
// pipe or a device. New content has no name until it is whole.
//
// Not covered: a folder's upload is all or nothing for each file, not as a
// whole; and if the guest is killed while it writes over a file, that file may
// hold some of both versions, as after a shell's redirection.
package files
