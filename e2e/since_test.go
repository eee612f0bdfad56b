//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// awaitSaved waits until a checkpoint of a run in progress differs from the first one by a text.
func (w *world) awaitSaved(text string) {
	w.t.Helper()
	expect.Eventually(w.t, "a checkpoint holds "+text, func() bool {
		time.Sleep(250 * time.Millisecond) // each look starts two programs
		list := w.checkpoints()
		return len(list) > 1 && strings.Contains(w.redoubt("diff", list[0].ID, list[len(list)-1].ID).stdout, text)
	})
}

// age makes all that has happened so far an hour older.
func (w *world) age() {
	w.database(fmt.Sprintf("PRAGMA busy_timeout = 60000; UPDATE changes SET started = started - %d; UPDATE checkpoints SET time = time - %[1]d", time.Hour))
}

func TestUndoTakesBackJustTheEndOfALongRun(t *testing.T) {
	w := newWorld(t)
	w.write("a", "start\n")
	start := w.picture()
	s := w.openTerminal()
	s.send("redoubt run --env PS1=inn'er ' -- bash --norc -i\n").expect("inner ")
	s.send("trap 'echo con''tinued' CONT; echo early > a; echo early > b\n")
	w.awaitSaved("early")
	w.age()
	s.send("echo middle > a\n")
	w.awaitSaved("middle")
	middle := w.picture()
	w.age()
	s.send("echo late > a; rm b; echo late > c; exit\n").expect("outer$ ")
	if strings.Contains(s.output.String(), "continued") {
		t.Error("the shell was paused")
	}

	w.redoubt("undo", "--since", "soon").refused("--since")
	w.redoubt("undo", "--since", "1ms").refused("changed nothing in the last")
	w.redoubt("undo", "--since", "10m").refused("was interactive", "--yes")
	w.write("c", "mine\n")
	w.redoubt("undo", "--since", "10m", "--yes").refused("c changed again after what run 1")
	w.redoubt("undo", "--since", "10m", "--force").ok().says("took back what run 1")
	w.wantPicture(middle)
	w.redoubt("diff").ok().shows("+middle").lacks("late")
	w.redoubt("undo", "--since", "10m").refused("changed nothing in the last 10m")
	w.redoubt("undo", "--since", "90m", "--yes").ok()
	w.wantFile("a", "early\n")
	w.redoubt("undo", "--since", "3h", "--yes").ok().says("took back run 1")
	w.wantPicture(start)

	w.host("redoubt gc; redoubt redo; redoubt redo").ok()
	w.wantPicture(middle)
	w.redoubt("redo").ok()
	w.wantFile("c", "mine\n")
	w.redoubt("undo", "--force").ok()
	w.wantPicture(start)
	w.wantSoundStore()
}

func TestHooksThatARunHidFromItsEndDoNotComeBackUnseen(t *testing.T) {
	w := newWorld(t)
	w.host("git init -q").ok()
	run := w.start(script("echo /tmp > .git/commondir; echo planted > .envrc; echo work > b;"+
		"until [ -e "+w.beyond+"/go ]; do sleep 0.1; done; rm .git/commondir .envrc b", []string{"--ro", w.beyond})...)
	w.awaitSaved("work")
	w.age()
	w.write(w.beyond+"/go", "")
	run.wait().ok()
	w.redoubt("undo", "--since", "10m").ok().says("wrote .envrc", "wrote .git/commondir")
	w.wantFile("b", "work\n")
	w.host("test ! -e .git/commondir").ok()
}

func TestWorkThatARunThrewAwayComesBack(t *testing.T) {
	w := newWorld(t)
	w.write("a", "start\n")
	run := w.start(script("echo work > b; until [ -e "+w.beyond+"/go ]; do sleep 0.1; done; rm b", []string{"--ro", w.beyond})...)
	w.awaitSaved("work")
	w.age()
	w.write(w.beyond+"/go", "")
	run.wait().ok()
	w.redoubt("undo").refused("left to undo")
	w.redoubt("undo", "--since", "10m").ok()
	w.wantFile("b", "work\n")
	if !slices.ContainsFunc(w.checkpoints(), func(cp listedCheckpoint) bool { return cp.Label == "during run 1" }) {
		t.Errorf("listed %v", w.checkpoints())
	}
}
