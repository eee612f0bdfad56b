//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestDeletingWhatIsNotSavedIsReported(t *testing.T) {
	w := newWorld(t)
	w.write("data/f", "")
	w.sh("touch data/g", "--exclude", "data").ok().lacks("warning")
	w.sh("rm -r data", "--exclude", "data").ok().says("is in no checkpoint: data")
}

func TestWhatCannotBeSavedIsReported(t *testing.T) {
	w := newWorld(t)
	// Anyone can make a path too long to save. Only root can make a file that the sandbox cannot read.
	deep := strings.Repeat(strings.Repeat("d", 250)+"/", 16)
	w.sh("mkdir -p " + deep).ok().says("neither shown nor undone")
	if os.Geteuid() == 0 {
		const stranger = 54321
		w.write("theirs", "")
		w.write("team/f", "")
		expect.OK(t, os.Chown(w.path("theirs"), stranger, stranger))
		expect.OK(t, os.Chown(w.path("team"), 0, stranger))
		expect.OK(t, os.Chmod(w.path("theirs"), 0o600))
		w.sh("rm -f theirs team/f; chmod 0 team").ok().says("being unreadable: theirs", "in no checkpoint: theirs", "left team unreadable")
	}
}

func TestWritableFoldersBeyondCheckpointsAreNamed(t *testing.T) {
	w := newWorld(t)
	w.write("data/public/f", "")
	w.gitInit()
	w.sh("rm data/public/f", "--hide", "data", "--rw", "data/public").ok().says("no checkpoint covers " + w.ws + "/data/public")
	w.host("git worktree add -q " + w.beyond + "/tree").ok()
	w.in(w.beyond+"/tree").sh("echo x > "+w.ws+"/.git/commondir").ok().
		says("no checkpoint covers "+w.ws+"/.git", "moved into the store", "--workspace "+w.ws+"/.git")
	w.wantAbsent(".git/commondir")
}

func TestARunsOwnLogDoesNotBlockItsUndo(t *testing.T) {
	w := newWorld(t)
	w.host("redoubt run -- sh -c 'echo said; touch made' > log.txt 2>&1; redoubt undo; head -1 log.txt").ok().prints("said\n")
	w.wantAbsent("made")
}

func TestUndoSaysWhenItReachesPastAnUnsavedRun(t *testing.T) {
	w := newWorld(t)
	w.sh("touch a").ok()
	w.sh("touch b", "--no-checkpoint").ok()
	w.redoubt("undo", "--dry-run").ok().says("run 2", "cannot be undone")
	w.sh("touch c").ok()
	w.redoubt("undo").ok().lacks("cannot be undone")
}

func TestAKilledRunIsAuditedAtTheNextUse(t *testing.T) {
	for name, flags := range map[string][]string{"saved": {"--rw", "~"}, "unsaved": {"--rw", "~", "--no-checkpoint"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(".vscode/mine.json", "{}")
			w.gitInit()
			p := w.start(script("echo x > .git/commondir; echo x > .envrc; echo x > ~/.zshrc; touch ready; sleep 200", flags)...)
			w.awaitFile("ready")
			expect.OK(t, p.Process.Kill())
			p.wait()
			w.sh("true", "--no-checkpoint").ok().says("wrote .git/commondir", "wrote .envrc", "wrote ~/.zshrc").lacks(".vscode", ".gitconfig")
			w.wantAbsent(".git/commondir")
			w.sh("true").ok().lacks("WARNING")
		})
	}
}

func TestARunInAFolderOfTheWorkspaceCastsDoubt(t *testing.T) {
	w := newWorld(t)
	w.write("sub/f", "")
	p := w.start(script("touch a; until test -e sub/b; do sleep 0.01; done", nil)...)
	w.awaitFile("a")
	w.in("sub").sh("touch b").ok()
	p.wait().ok()
	w.redoubt("undo").refused("overlapped", "--yes")
}
