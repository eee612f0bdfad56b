package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// follow saves by the journal. The scan must be full for that reason, or with "" not at all.
func (f *fixture) follow(base *Checkpoint, full string) *Checkpoint {
	f.Helper()
	c, err := f.trySave(SaveOptions{Journal: true, Base: base, Full: full == wire.FullAsked})
	if expect.OK(f, err); c.WhyFull != full {
		f.Fatalf("the reason for a full scan is %q, want %q", c.WhyFull, full)
	}
	return c
}

func TestSmallSavesMakeNoFile(t *testing.T) {
	f := newFixture(t)
	f.write(files{"d/kept": "kept", "d/f": "first"})
	first, want := f.follow(nil, wire.FullNoBase), f.present()
	packs, last := f.list(packsDir), first
	for i := range maxSmallPacks + 1 {
		f.write(files{"d/f": strings.Repeat("x", i)})
		last = f.follow(last, "")
	}
	if !slices.Equal(f.list(packsDir), packs) || last.Added == 0 {
		t.Errorf("got %+v, and the packs %q", last, f.list(packsDir))
	}
	other := newFixtureIn(t, f.state, f.workspace)
	other.wantSaved(last, f.present())
	other.wantSound()

	steps := f.steps(last, first)
	expect.OK(t, f.Verify(t.Context(), steps))
	expect.OK(t, f.Apply(t.Context(), f.conn, steps))
	if back := f.follow(last, ""); back.Root != first.Root || back.Added != 0 || !maps.Equal(f.present(), want) {
		t.Errorf("after a restore, got %+v", back)
	}

	done, err := f.Collect(t.Context())
	if expect.OK(t, err); done.BytesKept != f.diskUse() {
		t.Errorf("of %d bytes, only %d are in files", done.BytesKept, f.diskUse())
	}
	f.wantSound()
}

func TestALargeIncrementalSave(t *testing.T) {
	f := newFixture(t)
	base := f.follow(nil, wire.FullNoBase)
	f.write(files{"a": "small", "b": noise(1, 3<<20)})
	_, err := f.trySave(SaveOptions{Journal: true, Base: base, Quota: 1 << 20})
	wantCode(t, err, fault.NoSpace)
	base = f.follow(base, wire.FullNoBase)
	f.write(files{"c": noise(2, 3<<20)})
	f.wantSaved(f.follow(base, ""), f.present())
}

func TestABaseThatCannotBeTrusted(t *testing.T) {
	for name, spoil := range map[string]func(f *fixture, base *Checkpoint){
		"dropped": func(f *fixture, base *Checkpoint) {
			f.drop(base)
			_, err := f.Collect(f.Context())
			expect.OK(f, err)
		},
		"followed by a failed save": func(f *fixture, base *Checkpoint) {
			f.write(files{"d/other": "not committed"})
			refusal := errors.New("no")
			_, err := f.trySave(SaveOptions{Journal: true, Base: base, Also: func(*eventlog.Tx, *Checkpoint) error { return refusal }})
			if !errors.Is(err, refusal) {
				f.Fatalf("got %v", err)
			}
		},
		"damaged in the database": func(f *fixture, _ *Checkpoint) {
			expect.OK(f, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
				return tx.Exec(`UPDATE packs SET data = zeroblob(size) WHERE id < 0`)
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			base := f.follow(nil, wire.FullNoBase)
			f.write(files{"d/f": "precious"})
			base = f.follow(base, "")
			spoil(f, base)
			f.write(files{"d/new": "1"})
			next := f.follow(base, wire.FullNoBase)
			f.wantSaved(next, f.present())
			f.follow(f.follow(next, wire.FullAsked), "")
		})
	}
}

func TestSkipUnchanged(t *testing.T) {
	f := newFixture(t)
	f.write(files{"f": "1"})
	o := SaveOptions{Journal: true, SkipUnchanged: true, Base: f.follow(nil, wire.FullNoBase)}
	same, err := f.trySave(o)
	if expect.OK(t, err); same.ID != o.Base.ID || len(f.events()) != 1 {
		t.Errorf("got %+v and the events %q", same, f.events())
	}
	f.write(files{"f": "2"})
	next, err := f.trySave(o)
	expect.OK(t, err)
	f.wantSaved(next, files{"f": "2"})
}

func TestAGuestMayAskOnlySoMuch(t *testing.T) {
	f := newFixture(t)
	base := f.save()
	f.conn = fakeGuest(t, func(g *guest) (err error) {
		for path := strings.Repeat("a/", tree.MaxPath/2); err == nil; {
			if err = g.SendJSON(wire.Ask, wire.Asked{Folders: wire.Texts{path}}); err == nil {
				_, _, _ = g.Receive()
				_, _, err = g.Receive()
			}
		}
		return err
	})
	for base, want := range map[*Checkpoint]string{nil: "unexpected frame", base: "more questions"} {
		_, err := f.trySave(SaveOptions{Journal: true, Base: base, Scan: wire.ScanParams{MaxFiles: 1, MaxSize: 1}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAdopt(t *testing.T) {
	f := newFixture(t)
	f.write(files{"f": "shared"})
	original := f.save()
	var adopted *Checkpoint
	adopt := func(tx *eventlog.Tx) (err error) {
		adopted, err = f.Adopt(tx, original, "/fork", "start", true)
		return err
	}
	expect.OK(t, f.db.Write(eventlog.Logged, adopt))
	f.drop(original)
	f.gc()
	found, err := f.Find("/fork", adopted.ID)
	expect.OK(t, err)
	f.wantSaved(found, files{"f": "shared"})
	wantCode(t, f.db.Write(eventlog.Logged, adopt), fault.NotFound)
}
