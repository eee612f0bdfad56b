package packages

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// add commits a distribution with one module, which holds its version.
func add(t *testing.T, f *Folder, name, version string) wire.PackageSet {
	prefix, info := t.TempDir(), name+"-"+version+".dist-info"
	site := filepath.Join(prefix, view.PackageSite)
	expect.OK(t, os.MkdirAll(filepath.Join(site, info), 0o755))
	for file, text := range map[string]string{
		name + ".py": version, info + "/METADATA": "Name: " + name + "\nVersion: " + version + "\n", info + "/RECORD": name + ".py,,\n",
	} {
		expect.OK(t, os.WriteFile(filepath.Join(site, file), []byte(text), 0o644))
	}
	fetched, err := readContents(prefix)
	expect.OK(t, err)
	expect.OK(t, f.commit(t.Context(), filepath.Join(f.dir, "next"), fetched, "python"))
	return f.Current()
}

func TestAFolderTakesItsAncestorsSets(t *testing.T) {
	var family [3]*Folder
	for i := range family {
		f, err := Open(t.TempDir())
		expect.OK(t, err)
		if family[i] = f; i > 0 {
			f.Follow(family[i-1])
		}
	}
	root, heir := family[0], family[2]
	want := func(f *Folder, set wire.PackageSet, version string) {
		t.Helper()
		expect.OK(t, f.Select(t.Context(), set))
		if got, _ := os.ReadFile(filepath.Join(f.site(), "a.py")); string(got) != version {
			t.Errorf("a is at %q, not %q", got, version)
		}
	}
	one, two, three := add(t, root, "a", "1"), add(t, root, "a", "2"), add(t, root, "a", "3")
	want(heir, three, "3")
	want(heir, one, "1")
	own := add(t, heir, "a", "4")
	want(root, three, "3")

	expect.OK(t, root.Close())
	want(heir, wire.PackageSet{}, "")
	want(heir, three, "3")
	if err := heir.Select(t.Context(), two); !fault.Is(err, fault.NotFound) {
		t.Errorf("a set that went with its folder: %v", err)
	}
	want(heir, own, "4")

	own.FromURL = []string{"a"}
	if err := heir.Reinstall(t.Context(), Request{}, own); !fault.Is(err, fault.Unsupported) {
		t.Errorf("a package from a URL: %v", err)
	}
}
