package tree

import (
	"errors"
	"slices"
	"testing"
)

type listings map[Digest][]Entry

var errMissing = errors.New("no such listing")

func (l listings) load(d Digest) ([]Entry, error) {
	if listing, ok := l[d]; ok {
		return listing, nil
	}
	return nil, errMissing
}

func (l listings) dir(name string, children ...Entry) Entry {
	digest := Sum(AppendListing(nil, children))
	l[digest] = children
	return Entry{Name: name, Kind: Dir, Listing: digest}
}

func file(name, content string) Entry {
	return Entry{Name: name, Kind: File, Extents: []Extent{{Sum([]byte(content)), int64(len(content))}}}
}

func requirePaths(t *testing.T, changes []Change, want ...string) {
	t.Helper()
	var got []string
	for _, c := range changes {
		got = append(got, c.Path)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDiff(t *testing.T) {
	l := listings{}
	unloadable := Entry{Name: "same", Kind: Dir, Listing: Sum([]byte("never read"))}
	touched, executable := file("touched", "x"), file("mode", "x")
	touched.MTime.Nsec, executable.Mode = 1, 0o755
	from := l.dir(RootName,
		l.dir("gone", file("a", "x")), file("hidden", "x"), file("kind", "x"), file("mode", "x"),
		unloadable, l.dir("src", file("a", "old")), file("touched", "x"))
	to := l.dir(RootName,
		l.dir("empty"), Entry{Name: "hidden", Kind: Omitted}, l.dir("kind", file("a", "x")), executable,
		unloadable, l.dir("src", file("a", "new")), touched)

	changes, err := Loader(l.load).Diff(&from, &to)
	if err != nil {
		t.Fatal(err)
	}
	requirePaths(t, changes, ".", "empty", "gone", "gone/a", "kind", "kind/a", "mode", "src", "src/a", "touched")
	requirePaths(t, Leaves(changes), "empty", "gone/a", "kind", "kind/a", "mode", "src/a")
	if got, want := Summarize(changes), (Summary{Added: 2, Modified: 3, Deleted: 1}); got != want || got.Total() != 6 {
		t.Errorf("got %+v, want %+v", got, want)
	}
	requirePaths(t, VisibleOnly(changes), "empty", "gone", "gone/a", "kind", "kind/a", "mode", "src/a")

	if _, err := Loader(l.load).Diff(nil, &to); !errors.Is(err, errMissing) {
		t.Errorf("with a listing missing: got %v", err)
	}
}

func TestDiffOfAnEndlessTreeEnds(t *testing.T) {
	loop := Entry{Name: "a", Kind: Dir}
	if _, err := Loader(listings{{}: {loop}}.load).Diff(nil, &loop); err == nil {
		t.Error("accepted")
	}
}

func TestRootAndLookup(t *testing.T) {
	l := listings{}
	load := Loader(l.load)
	top := l.dir(RootName, l.dir("a", file("b", "x")))
	root, err := load.Root(l.dir("", top).Listing)
	if err != nil {
		t.Fatal(err)
	}
	for path, exists := range map[string]bool{"a": true, "a/b": true, "a/c": false, "a/b/c": false, "b/a": false} {
		if e, err := load.Lookup(root, path); err != nil || (e != nil) != exists {
			t.Errorf("%s: got %+v, %v", path, e, err)
		}
	}
	for _, bad := range []Entry{l.dir(""), l.dir("", file("a", "x")), l.dir("", l.dir("a"), l.dir("b"))} {
		if _, err := load.Root(bad.Listing); err == nil {
			t.Errorf("%+v passed for a root", l[bad.Listing])
		}
	}
}
