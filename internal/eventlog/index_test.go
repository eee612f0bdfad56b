package eventlog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// written is what a test knows of an event.
type written struct {
	id      int64
	sandbox string
	Kind
}

func pick[T any](r *rand.Rand, among ...T) T { return among[r.IntN(len(among))] }

// scatter appends events of random kinds. Those of a sandbox hold "secret of" and its name.
func scatter(t *testing.T, db *DB, r *rand.Rand, n int, sandboxes ...string) (all []written) {
	expect.OK(t, db.Write(Logged, func(tx *Tx) (err error) {
		for range n {
			w := written{0, pick(r, sandboxes...), Kind{pick(r, "x", "x", "y"), pick(r, "", "m", "n"), r.IntN(50) == 0, r.IntN(3) == 0}}
			data := map[string]any{"text": strings.Repeat("secret of "+w.sandbox+".", pick(r, 1, 1, 1, 10, 40, 600))}
			if w.Method != "" {
				data["method"] = w.Method
			}
			if w.Failed {
				data["error"] = map[string]string{"code": "no"}
			}
			if w.Printed {
				data["result"] = map[string]string{pick(r, "stdout", "stderr"): "hi"}
			}
			if w.id, err = tx.AppendFor(w.sandbox, "/w", w.Type, data); err != nil {
				return err
			}
			all = append(all, w)
		}
		return nil
	}))
	return all
}

func found(t *testing.T, db *DB, s Search, limit int) (ids []int64) {
	t.Helper()
	_, err := db.Find(t.Context(), s, func(e Event) bool {
		ids = append(ids, e.ID)
		return len(ids) < limit
	})
	expect.OK(t, err)
	return ids
}

// compareSearches checks random searches against a plain loop over all events.
func compareSearches(t *testing.T, db *DB, r *rand.Rand, all []written) {
	t.Helper()
	for range 150 {
		bound := func() int64 { return pick(r, 0, 0, r.Int64N(int64(len(all))), batchSize*r.Int64N(4)+r.Int64N(3)) }
		like, byType, byMethod, byMarks := pick(r, all...), r.IntN(2) == 0, r.IntN(2) == 0, r.IntN(2) == 0
		s := Search{Sandbox: pick(r, "", "a", "b", "c", "nobody"), After: bound(), Before: bound(), OldestFirst: r.IntN(2) == 0, Match: func(k Kind) bool {
			return (!byType || k.Type == like.Type) && (!byMethod || k.Method == like.Method) && (!byMarks || k.Failed == like.Failed && k.Printed == like.Printed)
		}}
		var want []int64
		for _, w := range all {
			if s.Match(w.Kind) && (s.Sandbox == "" || s.Sandbox == w.sandbox) && w.id > s.After && (s.Before == 0 || w.id < s.Before) {
				want = append(want, w.id)
			}
		}
		if !s.OldestFirst {
			slices.Reverse(want)
		}
		limit := pick(r, 1, 20, 600)
		if got := found(t, db, s, limit); !slices.Equal(got, want[:min(limit, len(want))]) {
			t.Fatalf("%+v, like %+v: got %v, want the first %d of %v", s, like, got, limit, want)
		}
	}
}

func TestFindAgreesWithAScan(t *testing.T) {
	db, r := open(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	compareSearches(t, db, r, scatter(t, db, r, 3*batchSize+100, "", "a", "a", "b", "c"))
}

func TestDeepJSONStopsNoWrite(t *testing.T) {
	db := open(t, t.TempDir())
	expect.OK(t, appendEvent(db, "", json.RawMessage(strings.Repeat("[", 2000)+strings.Repeat("]", 2000))))
	scatter(t, db, rand.New(rand.NewPCG(1, 2)), batchSize, "a")
	if got := found(t, db, Search{OldestFirst: true}, 1); !slices.Equal(got, []int64{1}) {
		t.Errorf("got %v", got)
	}
}

func holds(t *testing.T, dir, text string) bool {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, "*"))
	expect.OK(t, err)
	return slices.ContainsFunc(names, func(name string) bool {
		data, err := os.ReadFile(name)
		expect.OK(t, err)
		return bytes.Contains(data, []byte(text))
	})
}

func TestForgetLeavesNoBytes(t *testing.T) {
	dir, r := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	db, sandboxes := open(t, dir), []string{"a", "b", "d", "e", "c"}
	other := open(t, dir) // an idle connection is no obstacle
	var all []written
	for len(sandboxes) > 1 {
		all = append(all, scatter(t, db, r, batchSize+7, sandboxes...)...)
		gone, last := sandboxes[0], all[len(all)-1].id
		if !holds(t, dir, "secret of "+gone) {
			t.Fatal("the files do not show what they hold")
		}
		expect.OK(t, db.Write(Logged, func(tx *Tx) error { return tx.Forget(gone) }))
		if sandboxes = sandboxes[1:]; holds(t, dir, "secret of "+gone) || !holds(t, dir, "secret of c") {
			t.Fatalf("the wrong bytes are left after forgetting %s", gone)
		}
		all = slices.DeleteFunc(all, func(w written) bool { return w.sandbox == gone })
		all = append(all, written{last + 1, gone, Kind{Type: EventPurged}})
	}
	compareSearches(t, other, r, all)
	if got := eventData(t, other, Filter{}); len(got) != len(all) {
		t.Errorf("the log lists %d events, want %d", len(got), len(all))
	}
	if db.Write(Logged, func(tx *Tx) error { return tx.Forget("") }) == nil {
		t.Error("forgot the events of no sandbox")
	}
}

func TestForgetFinishesAfterALongReader(t *testing.T) {
	dir := t.TempDir()
	db, other := open(t, dir), open(t, dir)
	db.erasePatience = 0
	expect.OK(t, appendEvent(db.For("a"), "", "secret"))
	expect.OK(t, other.Read(func(tx *Tx) error {
		_, err := tx.newest()
		return errors.Join(err, db.Write(Logged, func(tx *Tx) error { return tx.Forget("a") }))
	}))
	if !holds(t, dir, "secret") {
		t.Fatal("the reader's snapshot was not kept")
	}
	if expect.OK(t, appendEvent(db, "", 1)); holds(t, dir, "secret") {
		t.Error("the bytes are still there")
	}
}

func TestASearchHoldsUpNoWrite(t *testing.T) {
	db := open(t, t.TempDir())
	expect.OK(t, appendEvent(db, "", 1))
	changed := db.Changed()
	newest, err := db.Find(t.Context(), Search{}, func(Event) bool {
		expect.OK(t, appendEvent(db, "", 2))
		return true
	})
	if <-changed; err != nil || newest != 1 {
		t.Errorf("got %d, %v", newest, err)
	}
	expect.OK(t, db.Close())
	if _, err := db.Find(t.Context(), Search{}, nil); !errors.Is(err, errClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAProcessOfVersion1GoesOnAfterAMigration(t *testing.T) {
	dir := t.TempDir()
	old := newDB(filepath.Join(dir, fileName))
	expect.OK(t, errors.Join(create(old.path), old.connect()))
	defer old.Close()
	expect.OK(t, old.migrate([]string{version1}))
	var all []written
	write := func(n int) {
		expect.OK(t, old.Write(Logged, func(tx *Tx) error {
			for i := range n {
				kind := Kind{Type: "x", Method: fmt.Sprint(i % 7)}
				id, err := tx.Insert(`INSERT INTO events (time, workspace, type, data) VALUES (?, ?, ?, ?)`, 1, "/w", kind.Type, `{"method":"`+kind.Method+`"}`)
				if err != nil {
					return err
				}
				all = append(all, written{id: id, Kind: kind})
			}
			return nil
		}))
	}
	write(batchSize + 1)
	db, r := open(t, dir), rand.New(rand.NewPCG(5, 6))
	write(batchesAtOnce * batchSize)
	if got := found(t, db, Search{}, len(all)+1); len(got) != len(all) {
		t.Fatalf("found %d of %d events that are not indexed", len(got), len(all))
	}
	expect.OK(t, db.CatchUp(context.Background()))
	expect.OK(t, db.Read(func(tx *Tx) error {
		from, to, err := tx.backlog()
		if from != batchesAtOnce+1 || to != from {
			t.Errorf("batches %d to %d are not indexed", from, to)
		}
		return err
	}))
	compareSearches(t, db, r, all)
}

func BenchmarkAppend(b *testing.B) {
	db := open(b, b.TempDir()).For("sb-12345678")
	for b.Loop() {
		expect.OK(b, appendEvent(db, "/w", json.RawMessage(`{"sandbox":1,"call":1,"method":"shell.exec","params":{"command":"make test"}}`)))
	}
}
