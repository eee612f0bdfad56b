package checkpoint

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// damages are the ways in which tests harm a stored object.
var damages = map[string]func(*fixture, tree.Digest){
	"flipped bit": (*fixture).flip,
	"truncated pack": func(f *fixture, d tree.Digest) {
		l := f.where(d)
		expect.OK(f, os.Truncate(f.packPath(l.pack), l.start+1))
	},
	"missing pack": func(f *fixture, d tree.Digest) { expect.OK(f, os.Remove(f.packPath(f.where(d).pack))) },
	"missing row": func(f *fixture, d tree.Digest) {
		expect.OK(f, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
			return tx.Exec(`DELETE FROM objects WHERE digest = ?`, d[:])
		}))
	},
}

// saveApart saves a workspace in which d/victim has a pack with no listing that
// the checkpoint needs, so that harming the pack harms only that file.
func (f *fixture) saveApart(victim string) (*Checkpoint, tree.Digest) {
	f.write(files{"d/victim": victim})
	first := f.save()
	f.write(files{"d/other": "fine"})
	settle()
	defer f.drop(first)
	return f.save(), tree.Sum([]byte(victim))
}

func TestDamageIsReportedNeverServedAndHealed(t *testing.T) {
	for name, harm := range damages {
		for form, victim := range map[string]string{"raw": noise(1, 5000), "compressed": strings.Repeat(noise(1, 500), 10)} {
			t.Run(name+"/"+form, func(t *testing.T) {
				f := newFixture(t)
				c, digest := f.saveApart(victim)
				harm(f, digest)

				var served bytes.Buffer
				if wantCode(t, f.WriteFile(&served, f.entry(c, "d/victim")), fault.Damaged); served.Len() > 0 {
					t.Errorf("served %d bytes", served.Len())
				}
				report := f.fsck()
				if len(report.Problems) != 1 || report.Damaged != 1 {
					t.Fatalf("got %+v", report)
				}
				if p := report.Problems[0]; p.Checkpoint != c.ID || p.Workspace != f.workspace || p.Path != "d/victim" {
					t.Errorf("got %+v", p)
				}
				f.wantDamaged(c, true)

				f.save()
				f.wantSound()
				f.wantDamaged(c, false)
				f.gc()
				f.wantSaved(c, f.present())
			})
		}
	}
}

func (f *fixture) wantDamaged(c *Checkpoint, want bool) {
	f.Helper()
	found, err := f.Find(f.workspace, c.ID)
	if expect.OK(f, err); found.Damaged != want {
		f.Errorf("Damaged is %t", found.Damaged)
	}
}

func TestRestoreRefusesDamage(t *testing.T) {
	for name, harm := range damages {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			with, digest := f.saveApart("precious")
			f.remove("d/victim")
			without := f.save()
			harm(f, digest)

			before := f.present()
			wantCode(t, f.Apply(t.Context(), f.conn, f.steps(without, with)), fault.Damaged)
			if !maps.Equal(f.present(), before) {
				t.Errorf("the workspace now has %q", f.present())
			}
			for _, steps := range [][]tree.Step{f.steps(without, with), f.steps(with, without)} {
				err := f.Verify(t.Context(), steps)
				wantCode(t, err, fault.Damaged)
				if !strings.Contains(err.Error(), `"d/victim"`) || !strings.Contains(fault.From(err).Hint, "redoubt fsck") {
					t.Errorf("got %+v", fault.From(err))
				}
			}

			f.write(files{"again": "precious"})
			f.save()
			expect.OK(t, f.Verify(t.Context(), f.steps(without, with)))
		})
	}
}

func TestSaveMendsWhatItMeets(t *testing.T) {
	for name, harm := range damages {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.write(files{"a/b/one": "1", "a/two": "2"})
			settle()
			first, want := f.save(), f.present()
			harm(f, first.Root)
			f.wantSaved(f.save(), want)
			f.wantSaved(first, want)
		})
	}
}

func TestSaveNoticesAMissingPack(t *testing.T) {
	f := newFixture(t)
	_, digest := f.saveApart("precious")
	damages["missing pack"](f, digest)
	f.wantSaved(f.save(), f.present())
}

func TestDamageFoundDuringASave(t *testing.T) {
	f := newFixture(t)
	checker := newFixtureIn(t, f.state, f.workspace)
	f.conn = fakeGuest(t, func(g *guest) error {
		return g.root(g.dir("d", g.file("f", "precious")))
	})
	f.save()
	f.flip(tree.Sum([]byte("precious")))
	f.conn = fakeGuest(t, func(g *guest) error {
		_ = g.SendJSON(wire.Progress, wire.ScanProgress{})
		return g.root(g.dir("d", unsent("f", "precious")))
	})
	_, err := f.trySave(SaveOptions{Progress: func(wire.ScanProgress) { checker.fsck() }})
	if err == nil {
		t.Error("committed a checkpoint that names a forgotten object")
	}
}

func TestDamagedListing(t *testing.T) {
	f := newFixture(t)
	f.write(files{"dead": noise(1, 1000)})
	dead := f.save()
	f.remove("dead")
	f.write(files{"a/b/c": "below"})
	c, want := f.save(), f.present()
	f.drop(dead)
	listing := f.entry(c, "a/b").Listing
	f.flip(listing)

	_, err := f.Loader()(listing)
	wantCode(t, err, fault.Damaged)
	packs := f.list(packsDir)
	_, err = f.Collect(t.Context())
	if wantCode(t, err, fault.Damaged); !strings.Contains(err.Error(), c.ID) || !slices.Equal(f.list(packsDir), packs) {
		t.Errorf("got %v, and the packs %q", err, f.list(packsDir))
	}
	f.flip(listing)
	f.wantSaved(c, want)

	f.flip(listing)
	if problems := f.fsck().Problems; len(problems) != 1 || problems[0].Path != "a/b" {
		t.Errorf("got %+v", problems)
	}
	f.drop(c)
	if done := f.gc(); done.BytesKept != 0 {
		t.Errorf("got %+v", done)
	}
}

func TestProblemsAreBounded(t *testing.T) {
	f := newFixture(t)
	for i := range 3 * maxCheckpointProblems {
		f.write(files{strings.Repeat("x", i+1): "the same"})
	}
	f.save()
	f.flip(tree.Sum([]byte("the same")))
	if got := len(f.fsck().Problems); got != maxCheckpointProblems {
		t.Errorf("got %d problems", got)
	}
}

func TestDamagedDatabaseIsReportedAndLeftAlone(t *testing.T) {
	f := newFixture(t)
	f.save()
	expect.OK(t, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		expect.OK(t, tx.Exec(`PRAGMA writable_schema = ON`))
		return tx.Exec(`UPDATE sqlite_schema SET sql = replace(sql, '(workspace)', '(label)') WHERE name = 'checkpoints_by_workspace'`)
	}))
	f = newFixtureIn(t, f.state, f.workspace)
	if report := f.fsck(); len(report.Problems) == 0 || slices.Contains(f.events(), EventChecked) {
		t.Errorf("got %+v and the events %q", report, f.events())
	}
}
