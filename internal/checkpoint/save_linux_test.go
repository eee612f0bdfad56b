package checkpoint

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestRoundTrip(t *testing.T) {
	f := newFixture(t)
	f.packSize = 1 << 20
	want := files{
		"empty": "", "a/b/text": strings.Repeat("words ", 10_000), "a/\xff": "odd name",
		"large": noise(1, 6<<20), "holes": "start" + strings.Repeat("\x00", 9<<20) + "end",
	}
	f.write(want)
	first := f.save()
	f.wantSaved(first, want)
	if size, err := f.Size(); err != nil || size != first.Added || size != f.diskUse() || len(f.list(packsDir)) < 2 {
		t.Errorf("size %d (%v), added %d, on disk %d in %q", size, err, first.Added, f.diskUse(), f.list(packsDir))
	}

	f.remove("a")
	f.remove("holes")
	f.write(files{"a": "now a file", "large": "now small", "new/file": "new"})
	steps := f.steps(f.save(), first)
	expect.OK(t, f.Verify(t.Context(), steps))
	expect.OK(t, f.Apply(t.Context(), f.conn, steps))
	if !maps.Equal(f.present(), want) {
		t.Error("the restored workspace differs")
	}
	f.wantSound()
	if got, want := f.events(), []string{EventSaved, EventSaved, EventChecked}; !slices.Equal(got, want) {
		t.Errorf("got the events %q, want %q", got, want)
	}
}

func TestRecordSurvivesReopening(t *testing.T) {
	f := newFixtureIn(t, t.TempDir(), filepath.Join(t.TempDir(), "odd\xff"))
	f.write(files{"kept": "1", "build\xff/out": "2", ".env": "3"})
	saved, err := f.trySave(SaveOptions{Label: "first", Auto: true, Scan: wire.ScanParams{
		Hidden: wire.Texts{".env"}, Exclude: wire.Texts{"build*"},
	}})
	expect.OK(t, err)
	found, err := newFixtureIn(t, f.state, f.workspace).Find(f.workspace, "first")
	saved.WhyFull = ""
	if expect.OK(t, err); !reflect.DeepEqual(found, saved) || saved.Files == 0 {
		t.Errorf("saved %+v\nfound %+v", saved, found)
	}
}

func TestNothingIsStoredTwice(t *testing.T) {
	f := newFixture(t)
	large := noise(1, 16<<20)
	f.write(files{"large": large, "text": strings.Repeat("compressible ", 100_000)})
	if c := f.save(); c.Added > 16<<20+10_000 {
		t.Errorf("added %d bytes", c.Added)
	}
	packs := f.list(packsDir)
	f.removeCaches(nil)
	if c := f.save(); c.Added != 0 || !slices.Equal(f.list(packsDir), packs) {
		t.Errorf("saving again added %d bytes", c.Added)
	}
	other := newFixtureIn(t, f.state, t.TempDir())
	other.write(files{"edited": large[:8<<20] + "an insertion" + large[8<<20:]})
	if c := other.save(); c.Added > 8<<20 {
		t.Errorf("an edited copy in another workspace added %d bytes", c.Added)
	}
}

func TestQuota(t *testing.T) {
	f := newFixture(t)
	f.write(files{"a": noise(1, 3<<20)})
	_, err := f.trySave(SaveOptions{Quota: 2 << 20})
	if wantCode(t, err, fault.NoSpace); !strings.Contains(fault.From(err).Hint, "checkpoints.quota") {
		t.Errorf("got the hint %q", fault.From(err).Hint)
	}
	f.wantEmpty()
	_, err = f.trySave(SaveOptions{Quota: 4 << 20})
	expect.OK(t, err)

	f.write(files{"b": "a small edit"})
	_, err = f.trySave(SaveOptions{Quota: 1})
	expect.OK(t, err)
	f.write(files{"b": noise(2, 2<<20)})
	_, err = f.trySave(SaveOptions{Quota: 4 << 20})
	wantCode(t, err, fault.NoSpace)
}

func TestFreeSpaceFloor(t *testing.T) {
	for name, c := range map[string]struct {
		free, total int64
		minFree     policy.Size
		size        int
		refused     bool
	}{
		"room":                     {13 << 20, 1 << 40, 10 << 20, 2 << 20, false},
		"no room":                  {11 << 20, 1 << 40, 10 << 20, 2 << 20, true},
		"a twentieth is less":      {8 << 20, 100 << 20, 1 << 30, 2 << 20, false},
		"not even a twentieth":     {6 << 20, 100 << 20, 1 << 30, 2 << 20, true},
		"small, and below already": {1 << 20, 1 << 40, 10 << 20, 1000, false},
		"no floor":                 {3 << 20, 1 << 40, 0, 2 << 20, false},
		"a disk of no stated size": {0, 0, 10 << 20, 2 << 20, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.diskSpace = func(string) (int64, int64, error) { return c.free - f.diskUse(), c.total, nil }
			f.write(files{"a": noise(1, c.size)})
			if _, err := f.trySave(SaveOptions{MinFree: c.minFree}); c.refused {
				wantCode(t, err, fault.NoSpace)
				f.wantEmpty()
			} else {
				expect.OK(t, err)
			}
		})
	}
}

func TestAlsoFailingUndoesTheSave(t *testing.T) {
	f := newFixture(t)
	f.write(files{"a": "1"})
	refusal := errors.New("no")
	_, err := f.trySave(SaveOptions{Also: func(tx *eventlog.Tx, c *Checkpoint) error {
		_, err := tx.Append(c.Workspace, "test", c.ID)
		return errors.Join(err, refusal)
	}})
	if !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
	f.wantEmpty()
}

func TestCancelledSaveLeavesNothing(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	conn := fakeGuest(t, func(g *guest) error {
		for seed := range byte(8) {
			g.put([]byte(noise(seed, 1<<20)))
		}
		_ = g.Send(wire.Cache, []byte("cache"))
		_ = g.SendJSON(wire.Progress, wire.ScanProgress{})
		_, _, err := g.Receive()
		return err
	})
	_, err := f.Save(ctx, conn, SaveOptions{Progress: func(wire.ScanProgress) { cancel() }})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.wantEmpty()
}

func TestFormatVersion(t *testing.T) {
	f := newFixture(t)
	for text, code := range map[string]fault.Code{"2\n": fault.Unsupported, "": fault.Damaged} {
		expect.OK(t, os.WriteFile(f.path(versionFile), []byte(text), 0o600))
		_, err := Open(f.state, f.db)
		wantCode(t, err, code)
	}
}

func TestStoreIsPrivate(t *testing.T) {
	f := newFixture(t)
	f.write(files{"a": "1"})
	f.save()
	for _, path := range slices.Concat([]string{f.dir}, f.list("."), f.list("*")) {
		info, err := os.Stat(path)
		if expect.OK(t, err); info.Mode()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestFind(t *testing.T) {
	f := newFixture(t)
	expect.OK(t, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		for _, c := range []Checkpoint{
			{ID: "aaaa11111111", Workspace: "/w", Label: "good"},
			{ID: "aaaa22222222", Workspace: "/w", Label: "good"},
			{ID: "bbbb11111111", Workspace: "/w", Label: "aaaa11111111"},
			{ID: "bbbb22222222", Workspace: "/other", Label: "theirs"},
			{ID: "cafe11111111", Workspace: "/w"},
			{ID: "dddd11111111", Workspace: "/w", Label: "cafe"},
		} {
			err = errors.Join(err, c.insert(tx, 0))
		}
		return err
	}))
	for ref, want := range map[string]string{
		"aaaa11111111": "aaaa11111111",
		"aaaa2":        "aaaa22222222",
		"good":         "aaaa22222222",
		"bbbb":         "bbbb11111111",
		"cafe":         "dddd11111111",
		"aaaa":         `invalid: "aaaa" could be checkpoint aaaa11111111 or aaaa22222222`,
		"bbbb2":        `not_found: checkpoint bbbb22222222 belongs to another workspace, "/other"`,
		"theirs":       `not_found: no checkpoint "theirs" in "/w"`,
		"ddd":          `not_found: no checkpoint "ddd" in "/w"`,
		"":             `not_found: no checkpoint "" in "/w"`,
	} {
		var got string
		if c, err := f.Find("/w", ref); err != nil {
			got = string(fault.From(err).Code) + ": " + err.Error()
		} else {
			got = c.ID
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", ref, got, want)
		}
	}
	for workspace, want := range map[string]int{"": 6, "/w": 5, "/none": 0} {
		if list, err := f.List(workspace); err != nil || len(list) != want {
			t.Errorf("%q has %d checkpoints (%v), want %d", workspace, len(list), err, want)
		}
	}
}
