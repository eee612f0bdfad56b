package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func open(t *testing.T, dir string) *eventlog.DB {
	db, err := eventlog.Open(dir)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, db.Close()) })
	return db
}

// call is what the engine logs of one. With no result, it fails.
type call struct{ method, result, want string }

const begins, ends = "rpc.started sandbox.proxy ", " trace.step rpc.completed"

var everyKind = []call{
	{"shell.exec", `{"stdout":"a\n\nb","stderr":{"base64":"/wo="}}`, begins + "shell.started" + strings.Repeat(" shell.output", 4) + " shell.completed" + ends},
	{"shell.exec", `{"stdout":""}`, begins + "shell.started shell.completed" + ends},
	{"shell.exec", "", begins + "shell.started trace.step rpc.error"},
	{"python.run", `{"stdout":"no command's"}`, begins + ends[1:]},
	{"state.checkpoint", `{}`, begins + "checkpoint.created" + ends},
	{"state.restore", `{}`, begins + "checkpoint.restored" + ends},
	{"state.restore", `{"dry_run":true}`, begins + ends[1:]},
	{"fs.diff", `{}`, begins + "fs.diff" + ends},
	{"python.install", `{}`, begins + "package.installed" + ends},
	{"db.query", `[{"a":1}]`, begins + "db.progress db.progress" + ends},
	{"browser.goto", `{}`, begins + "browser.progress browser.progress" + ends},
	{"dbx.query", `3`, begins + ends[1:]},
}

func (c call) log(db *eventlog.DB) error {
	finished := engine.CallFinished{Call: 1, Method: c.method, Result: json.RawMessage(c.result)}
	if c.result == "" {
		finished.Error = fault.New(fault.Invalid, "no")
	}
	return db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		_, first := tx.Append("/w", engine.EventCallStarted, engine.CallStarted{Call: 1, Method: c.method})
		_, second := tx.Append("/w", engine.EventCallFinished, finished)
		return errors.Join(first, second)
	})
}

// listAll goes through every page, and returns the events oldest first.
func listAll(t *testing.T, db *eventlog.DB, f Filter, limit int) (events []Event) {
	t.Helper()
	for before := int64(0); ; {
		page, err := List(t.Context(), db, f, before, limit)
		if expect.OK(t, err); len(page.Events) > limit || before != 0 && len(page.Events) == 0 {
			t.Fatalf("a page has %d events", len(page.Events))
		}
		if events, before = append(events, page.Events...), page.Next; before == 0 {
			slices.Reverse(events)
			return events
		}
	}
}

func ids(events []Event) (ids []int64) {
	for _, e := range events {
		ids = append(ids, e.ID)
	}
	return ids
}

func TestCallsHavePrimitiveBoxsEvents(t *testing.T) {
	db := open(t, t.TempDir())
	for i, c := range everyKind {
		sandbox := fmt.Sprint("sb-", i)
		expect.OK(t, c.log(db.For(sandbox)))
		var types []string
		for _, e := range listAll(t, db, Filter{Sandbox: sandbox}, 100) {
			if types = append(types, e.Type); e.Method != c.method || e.SandboxID != sandbox {
				t.Errorf("got %+v", e)
			}
		}
		if got := strings.Join(types, " "); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.method, c.result, got, c.want)
		}
	}
}

func TestEveryLineHasAnIDOfItsOwn(t *testing.T) {
	db, many := open(t, t.TempDir()), strings.Repeat(`\n`, 2*perRow)
	for range 2 {
		expect.OK(t, call{method: "shell.exec", result: `{"stdout":"` + many + `","stderr":"` + many + `"}`}.log(db))
	}
	events, lines := listAll(t, db, Filter{}, MaxPage), 0
	for i, e := range events {
		if i > 0 && e.ID <= events[i-1].ID {
			t.Fatalf("%d comes after %d", e.ID, events[i-1].ID)
		} else if e.Type == "shell.output" {
			lines += 1 + strings.Count(e.Message, "\n")
		}
	}
	if lines != 8*perRow {
		t.Errorf("got %d lines", lines)
	}
}

func TestFiltersAndPagesAgreeWithTheWholeList(t *testing.T) {
	db, r := open(t, t.TempDir()), rand.New(rand.NewPCG(1, 2))
	for range 300 { // more than the log leaves unindexed
		expect.OK(t, everyKind[r.IntN(len(everyKind))].log(db.For([]string{"", "a", "b"}[r.IntN(3)])))
		if r.IntN(20) == 0 {
			expect.OK(t, db.For("a").Write(eventlog.Logged, func(tx *eventlog.Tx) error {
				_, err := tx.Append("", "adapter.registered", map[string]string{"method": "app.do"})
				return err
			}))
		}
	}
	all := listAll(t, db, Filter{}, MaxPage)
	for range 60 {
		either := func(value string) string { return []string{"", value, value}[r.IntN(3)] }
		like := all[r.IntN(len(all))]
		f := Filter{either(like.SandboxID), either(like.Method), either(like.Type)}
		want := slices.DeleteFunc(slices.Clone(all), func(e Event) bool {
			return f.Sandbox != "" && f.Sandbox != e.SandboxID || f.Method != "" && f.Method != e.Method || f.Type != "" && f.Type != e.Type
		})
		if got := listAll(t, db, f, 1+len(want)/5); !slices.Equal(ids(got), ids(want)) {
			t.Fatalf("%+v: got %v, want %v", f, ids(got), ids(want))
		}
	}
}

func TestFollowersResumeWithNoGapOrRepeat(t *testing.T) {
	dir, r := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	db, other := open(t, dir), open(t, dir)
	expect.OK(t, everyKind[0].log(db.For("a")))
	past := listAll(t, db, Filter{}, 100)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	follower, err := Follow(ctx, db, Filter{Sandbox: "a"}, Now)
	expect.OK(t, err)

	const each = 150
	var writers errgroup.Group
	for _, writer := range []*eventlog.DB{db.For("a"), other.For("a"), other.For("b")} {
		writers.Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				err = everyKind[0].log(writer)
			}
			return err
		})
	}
	var got []Event
	for len(got) < 2*each*len(past) {
		events, err := follower.Next(ctx, time.Minute)
		expect.OK(t, err)
		// The connection breaks, perhaps in the middle of a row's events.
		if kept := 1 + r.IntN(2*len(events)); kept < len(events) {
			events = events[:kept]
			follower, err = Follow(ctx, db, Filter{Sandbox: "a"}, events[kept-1].ID)
			expect.OK(t, err)
		}
		got = append(got, events...)
	}
	expect.OK(t, writers.Wait())
	if want := listAll(t, db, Filter{Sandbox: "a"}, MaxPage)[len(past):]; !slices.Equal(ids(got), ids(want)) {
		t.Errorf("got %v, want %v", ids(got), ids(want))
	}
	if events, err := follower.Next(ctx, 0); err != nil || len(events) > 0 {
		t.Errorf("got %v, %v", events, err)
	}
	if _, err := Follow(ctx, db, Filter{}, follower.Last()+1); !fault.Is(err, fault.Invalid) {
		t.Errorf("an id from the future gave %v", err)
	}
}

func TestAStepIsFoundOnlyInItsSandbox(t *testing.T) {
	db := open(t, t.TempDir())
	expect.OK(t, everyKind[0].log(db.For("a")))
	for _, sandbox := range []string{"", "a"} {
		if step, err := Step(t.Context(), db, sandbox, "step-2"); err != nil || step.ID != "step-2" || step.SandboxID != "a" {
			t.Errorf("got %+v, %v", step, err)
		}
	}
	for _, c := range [][2]string{{"b", "step-2"}, {"a", "step-1"}, {"a", "step-3"}, {"a", "step--1"}, {"a", "step-9223372036854775807"}} {
		if _, err := Step(t.Context(), db, c[0], c[1]); !fault.Is(err, fault.NotFound) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}
