//go:build linux

package e2e

import (
	"os"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestUndoTakesBackOnlyThatRun(t *testing.T) {
	w := newWorld(t)
	w.redoubt("undo").refused("no run", "left to undo")
	w.redoubt("redo").refused("no undo or restore")
	w.write("a", "0\n")
	w.sh("echo 1 > a; mkdir out; echo 1 > out/built").ok()
	w.write("mine", "between\n")
	w.sh("echo 2 > a").ok()
	w.sh("cat a").ok().says("nothing changed")
	w.write("out/mine", "after\n")

	w.redoubt("undo").ok().prints("").says("took back run 2", "1 modified", "redoubt redo")
	w.wantFile("a", "1\n")
	w.redoubt("undo").ok().says("took back run 1")
	w.host("cat a mine out/*").ok().prints("0\nbetween\nafter\n")
	w.redoubt("undo").refused("left to undo")

	w.redoubt("redo").ok().says("the undo of run 1")
	w.wantFile("a", "1\n")
	w.redoubt("redo").ok().says("the undo of run 2")
	w.host("cat a mine out/*").ok().prints("2\nbetween\n1\nafter\n")
	w.redoubt("redo").refused("no undo or restore")
	w.redoubt("undo").ok().says("took back run 2")
}

func TestUndoStopsAtConflicts(t *testing.T) {
	for name, edit := range map[string]string{
		"edited": "echo mine > a", "deleted": "rm a", "made executable": "chmod +x a", "now a folder": "rm a; mkdir a; echo mine > a/f",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.host("echo 0 > a; echo 0 > b").ok()
			w.sh("echo 1 > a; echo 1 > b").ok()
			w.host(edit).ok()
			mine := w.picture()
			w.redoubt("undo").refused("a changed again after run 1", "nothing was touched", "--force", "--exclude")
			w.redoubt("undo", "--yes").refused("changed again")
			w.redoubt("undo", "--dry-run").refused("changed again").shows("M b")
			w.redoubt("undo", "--dry-run", "--force").ok().shows(" a\n", "M b").says("overwrite")
			w.wantPicture(mine)

			w.redoubt("undo", "--force").ok().says("overwrite")
			w.host("cat a b").ok().prints("0\n0\n")
			w.redoubt("redo").ok()
			w.wantPicture(mine)
			w.redoubt("undo", "--exclude", "a").ok()
			w.wantFile("b", "0\n")
			if now := w.picture(); now["a"] != mine["a"] {
				t.Errorf("the excluded path is now %q", now["a"])
			}
		})
	}
}

func TestRedoStopsAtConflicts(t *testing.T) {
	w := newWorld(t)
	w.sh("echo run > a").ok()
	w.redoubt("undo").ok()
	w.write("a", "mine\n")
	w.redoubt("redo").refused("a changed again after the undo of run 1")
	w.wantFile("a", "mine\n")
	var outcome struct{ Saved string }
	w.redoubt("redo", "--force", "--json").ok().decode(&outcome)
	w.wantFile("a", "run\n")
	w.redoubt("restore", outcome.Saved).ok()
	w.wantFile("a", "mine\n")
}

func TestRedoAfterARestoreThatChangedNothing(t *testing.T) {
	w := newWorld(t)
	id := w.checkpoint()
	w.sh("touch unwanted").ok()
	w.redoubt("undo").ok()
	w.redoubt("restore", id).ok().says("nothing changed")
	w.redoubt("redo").ok().says("the restore", "nothing changed")
	w.wantAbsent("unwanted")
	w.redoubt("redo").ok().says("the undo of run 1", "1 added")
}

func TestUndoPartOfARun(t *testing.T) {
	w := newWorld(t)
	w.host("mkdir src; echo 0 | tee src/a.c src/b.c src/c.h notes untouched").ok()
	w.sh("echo 1 | tee src/* notes").ok()
	after := w.picture()
	w.redoubt("undo", "--dry-run", "--path", "src/*.c").ok().prints("M src/a.c\nM src/b.c\n2 modified (dry run)\n")
	w.redoubt("undo", "--path", "nope").refused("nope is neither in the workspace")
	w.redoubt("undo", "--path", "../x").refused("not in the workspace")
	w.redoubt("undo", "--path", "untouched").ok().says("nothing to change").lacks("took back")
	w.wantPicture(after)

	w.redoubt("undo", "--path", w.ws+"/src/a.c").ok().says("took back part of run 1")
	w.host("cat src/* notes").ok().prints("0\n1\n1\n1\n")
	w.redoubt("undo", "--path", "src/", "--exclude", "**/*.h").ok()
	w.host("cat src/* notes").ok().prints("0\n0\n1\n1\n")
	w.redoubt("undo").ok().says("took back run 1", "2 modified")
	w.host("cat src/* notes").ok().prints("0\n0\n0\n0\n")
}

func TestUndoAsksAfterAKilledRun(t *testing.T) {
	w := newWorld(t)
	w.write("a", "0\n")
	run, _ := w.hold("echo 1 > a")
	run.kill()
	w.write("mine", "saved from an editor\n")
	w.redoubt("undo").refused("M a", "D mine", "was cut off", "cannot be told from its own work", "--yes")
	w.wantFile("a", "1\n")
	w.redoubt("log").ok().shows("run 1 was cut off")
	w.redoubt("undo", "--yes", "--exclude", "mine").ok()
	w.host("cat a mine").ok().prints("0\nsaved from an editor\n")
}

func TestUndoAsksAfterOverlappingRuns(t *testing.T) {
	w := newWorld(t)
	_, finish := w.hold("touch first")
	w.sh("touch second").ok()
	finish().ok()
	for _, name := range []string{"second", "first"} {
		w.redoubt("undo").refused("overlapped", "D "+name)
		w.redoubt("undo", "--yes").ok()
		w.wantAbsent(name)
	}
}

// Otherwise undo would take back finished work, when the user means what is still going on.
func TestUndoAsksWhileALaterRunIsGoing(t *testing.T) {
	w := newWorld(t)
	w.sh("touch finished").ok()
	_, finish := w.hold("touch unfinished")
	w.redoubt("undo").refused("D finished", "run 2", "still running", "--yes")
	finish().ok()
	w.redoubt("undo").ok()
	w.host("ls").ok().prints("finished\n")
}

func TestARunsBackgroundWriterEndsBeforeTheCheckpoint(t *testing.T) {
	w := newWorld(t)
	w.sh(`setsid sh -c 'trap "" TERM HUP; while :; do echo x >> log; done' > /dev/null 2>&1 &
		until [ -s log ]; do :; done`).ok()
	list := w.checkpoints()
	w.redoubt("diff", "--stat", list[len(list)-1].ID).ok().prints("nothing changed\n")
	w.redoubt("undo").ok()
	w.wantAbsent("log")
}

func TestUndoOpensWhatARunLocked(t *testing.T) {
	w := newWorld(t)
	w.write("src/deep/a", "0\n")
	before := w.picture()
	w.sh("echo 1 > src/deep/a; touch src/new; chmod 0 src/deep/a src/new src/deep src .").ok()
	w.in(w.home).redoubt("undo", "--workspace", "project").ok()
	w.wantPicture(before)
}

func TestWhatARunHidNeverReachesTheStore(t *testing.T) {
	w := newWorld(t)
	key, token := noise(1, 64), noise(2, 64)
	first := w.checkpoint()
	w.sh("touch one").ok()
	w.write("conf/key", key)
	w.write(".env", token)
	w.sh("touch two conf/three", "--hide", "conf/key").ok()
	for _, args := range [][]string{
		{"diff"}, {"diff", first, "--binary"}, {"undo", "--dry-run"}, {"undo"}, {"undo"}, {"redo"}, {"restore", first}, {"redo"},
	} {
		w.redoubt(args...).ok().lacks("a/conf/key", "a/.env")
		if w.stateHolds(key) || w.stateHolds(token) {
			t.Fatalf("redoubt %s stored a hidden file", args)
		}
		w.wantFile("conf/key", key)
		w.wantFile(".env", token)
	}
	w.checkpoint("--unhide", ".env")
	if !w.stateHolds(key) || !w.stateHolds(token) {
		t.Error("what is no longer hidden was not stored")
	}
}

func TestHidingAFileLaterDoesNotBlockAnEarlierUndo(t *testing.T) {
	w := newWorld(t)
	w.write("key", "0\n")
	w.sh("echo 1 > key").ok()
	w.sh("touch other", "--hide", "key").ok()
	w.redoubt("undo").ok()
	w.redoubt("undo").ok()
	w.wantFile("key", "0\n")
}

func TestAnEnvFileThatARunMade(t *testing.T) {
	w := newWorld(t)
	w.sh("mkdir app; echo TOKEN=$((6*7))nd > app/.env; touch other").ok().says("2 added")
	w.redoubt("diff").ok().shows("app/.env: added, and hidden").lacks("42nd")
	w.redoubt("undo").ok()
	w.wantAbsent("app")
	w.redoubt("redo").ok()
	w.wantFile("app/.env", "TOKEN=42nd\n")

	// Once the user has filled it in, it is theirs.
	token := noise(3, 64)
	expect.OK(t, os.WriteFile(w.path("app/.env"), []byte(token), 0o644))
	w.redoubt("undo").ok().says("left alone", "app/.env")
	w.wantFile("app/.env", token)
	w.wantAbsent("other")
	w.redoubt("redo").ok()
	if w.stateHolds(token) {
		t.Error("the user's secret is in the store")
	}
	w.redoubt("undo", "--unhide", "app/.env", "--force").ok()
	w.wantAbsent("app")
}
