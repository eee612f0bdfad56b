package packages

import (
	"os"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestASweepTakesOnlyWhatNobodyHolds(t *testing.T) {
	state := t.TempDir()
	live, err := Open(state)
	expect.OK(t, err)
	dead, err := Open(state)
	expect.OK(t, err)
	dead.lock.Release() // as the kernel does when its owner dies
	expect.OK(t, os.Chmod(dead.tree(), 0o500))
	Sweep(state)
	if _, err := os.Stat(dead.dir); err == nil {
		t.Error("the dead sandbox's folder is still there")
	}
	if _, err := os.Stat(live.tree()); err != nil {
		t.Errorf("the live sandbox's folder: %v", err)
	}
	expect.OK(t, live.Close())
	expect.OK(t, live.Close())
	if left, _ := os.ReadDir(foldersDir(state)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
