package timeline

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

// Two workspaces' calls are interleaved, with calls of their own.
func TestPagesAreTheSameStepsAsTheWholeLog(t *testing.T) {
	db, err := eventlog.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	random, calls := rand.New(rand.NewPCG(9, 9)), map[int]int{}
	if err := db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		log := func(run int, event string, data map[string]any) {
			if data["sandbox"] = run; err == nil {
				_, err = tx.Append(fmt.Sprint("/w", run), event, data)
			}
		}
		for call := 1; call < 3000; call += 20 {
			run := 1 + random.IntN(2)
			log(run, callStarted, map[string]any{"call": call, "method": "shell.exec", "params": map[string]any{"command": "make"}})
			for inner := range random.IntN(12) {
				log(run, callStarted, map[string]any{"call": call + 1 + inner, "parent": call, "method": "verify.command"})
				log(run, callFinished, map[string]any{"call": call + 1 + inner})
			}
			log(run, callFinished, map[string]any{"call": call, "checkpoint": fmt.Sprint(call), "result": map[string]any{"exit_code": random.IntN(2)}})
			calls[run]++
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	all, err := Read(t.Context(), db, Query{Workspace: "/w1"})
	if err != nil || len(all) != calls[1] {
		t.Fatalf("got %d steps of %d: %v", len(all), calls[1], err)
	}
	for i, s := range all[1:] {
		if all[i].After != s.Before || s.Title != "make" || (s.Status == Failed) != (*s.ExitCode == 1) {
			t.Fatalf("step %+v follows %+v", s, all[i])
		}
	}
	for end, before := len(all), int64(0); end > 0; {
		last := 1 + random.IntN(9)
		page, err := Read(t.Context(), db, Query{Workspace: "/w1", Last: last, Before: before})
		if want := all[max(0, end-last):end]; err != nil || !reflect.DeepEqual(page, want) {
			t.Fatalf("the last %d before %d: got %v, want %v: %v", last, before, page, want, err)
		}
		end, before = end-len(page), page[0].ID
	}
	if one, err := Get(t.Context(), db, all[7].ID); err != nil || !reflect.DeepEqual(one, all[7]) {
		t.Errorf("got %+v, want %+v: %v", one, all[7], err)
	}
}
