package packages

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestAKeptFolderHasItsSetsAgain(t *testing.T) {
	state := t.TempDir()
	var f *Folder
	reopen := func() {
		var err error
		f, err = Keep(state, filepath.Join(state, "kept"))
		expect.OK(t, err)
	}
	reopen()
	one, two := add(t, f, "a", "1"), add(t, f, "a", "2")
	expect.OK(t, f.Close())
	// As if it was killed half way to the first set, and during an install.
	expect.OK(t, os.Rename(f.shelf(one), f.shelf(two)))
	expect.OK(t, os.MkdirAll(filepath.Join(f.dir, "installing", "half"), 0o755))
	Sweep(state)
	current := two
	for version, set := range map[string]wire.PackageSet{"1": one, "2": two, "": {}} {
		if reopen(); f.Current().ID != current.ID {
			t.Errorf("it has %v, not %v", f.Current(), current)
		}
		expect.OK(t, f.Select(t.Context(), set))
		if got, _ := os.ReadFile(filepath.Join(f.site(), "a.py")); string(got) != version {
			t.Errorf("a is at %q, not %q", got, version)
		}
		current = set
	}
	if _, err := os.Stat(filepath.Join(f.dir, "installing")); err == nil {
		t.Error("the half of an install stays")
	}
}
