//go:build linux

package e2e

import "testing"

func TestRunDiffUndo(t *testing.T) {
	w := newWorld(t)
	w.write("src/main.c", "int main() {}\n")
	w.gitInit()
	w.write("notes.txt", "never committed\n")
	const fingerprint = `find . -printf '%p %y %m %T@\n' | sort; find . -type f -exec cksum {} + | sort`
	before := w.host(fingerprint).ok().stdout

	w.sh("echo built > out; rm -rf src notes.txt .git").fails().says("1 added", "deleted", "redoubt undo")
	w.host("ls -A . .git").ok().prints(".:\n.git\nout\n\n.git:\nconfig\nhooks\n")
	w.redoubt("diff", "--stat").ok().shows("A out", "D src/main.c", "D notes.txt", ".git/")
	w.redoubt("undo").ok()
	w.host(fingerprint).ok().prints(before)
	w.host("git fsck; git status --short").ok().prints("?? notes.txt\n")
}
