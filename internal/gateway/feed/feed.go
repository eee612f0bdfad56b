// Package feed shows the event log as the gateway's clients see it: in pages and
// in streams, and under PrimitiveBox's names.
//
//	page, err := feed.List(ctx, db, feed.Filter{Type: "rpc.error"}, 0, 100)
//	older, err := feed.List(ctx, db, feed.Filter{Type: "rpc.error"}, page.Next, 100)
//
// Events are made from the log's rows as they are read, so a call writes no more for
// being watched. It follows that a command's output comes at its end, as shortened as the log has it.
package feed

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// MaxPage bounds the events of a page, and maxPageBytes the rows that they are made from.
	MaxPage      = 1000
	maxPageBytes = 4 << 20

	// pollInterval is how often a Follower looks for the events of other processes.
	pollInterval = 200 * time.Millisecond
	// gathering is its least time between looks, so that it costs little beside a burst of writes.
	gathering = 10 * time.Millisecond
)

// Filter selects events by exact match. What is empty selects all.
type Filter struct{ Sandbox, Method, Type string }

// Page is some events.
type Page struct {
	Events []Event `json:"events"`
	Next   int64   `json:"next,omitempty" jsonschema:"Set if there are more: pass it as before."`
}

// List returns up to limit events with an ID below before, which may be 0 for the newest, newest first.
func List(ctx context.Context, db *eventlog.DB, f Filter, before int64, limit int) (Page, error) {
	search := eventlog.Search{}
	if before > 0 {
		search.Before = before/perRow + 1
	}
	page, _, err := f.read(ctx, db, search, limit, func(id int64) bool { return before <= 0 || id < before })
	return page, err
}

// read returns a page of the events whose IDs are wanted, and the log's newest row.
func (f Filter) read(ctx context.Context, db *eventlog.DB, s eventlog.Search, limit int, wanted func(int64) bool) (page Page, newest int64, err error) {
	s.Sandbox, s.Match, page.Events = f.Sandbox, f.gives, []Event{}
	size, limit := 0, max(1, min(limit, MaxPage))
	newest, err = db.Find(ctx, s, func(row eventlog.Event) bool {
		events, had := translate(row), len(page.Events)
		if !s.OldestFirst {
			slices.Reverse(events)
		}
		for _, e := range events {
			if !wanted(e.ID) || f.Type != "" && f.Type != e.Type {
				continue
			} else if len(page.Events) == limit || size > maxPageBytes {
				page.Next = page.Events[len(page.Events)-1].ID
				return false
			}
			page.Events = append(page.Events, e)
		}
		if len(page.Events) > had {
			size += len(row.Data)
		}
		return true
	})
	return page, newest, err
}

// Step returns a step of the trace by its id. If sandbox is set, it must be that one's.
func Step(ctx context.Context, db *eventlog.DB, sandbox, id string) (wire.TraceStep, error) {
	if row, err := strconv.ParseInt(strings.TrimPrefix(id, engine.StepPrefix), 10, 53); err == nil && row > 0 {
		page, _, err := Filter{Sandbox: sandbox, Type: TypeStep}.read(ctx, db, eventlog.Search{After: row - 1, Before: row + 1}, 1, func(int64) bool { return true })
		if err != nil {
			return wire.TraceStep{}, err
		} else if len(page.Events) > 0 {
			return page.Events[0].Data.(wire.TraceStep), nil
		}
	}
	return wire.TraceStep{}, fault.New(fault.NotFound, "there is no step %.40q", id).WithHint("the trace lists them")
}

// Follower reads events as they are written, by any process. It keeps only its place, so
// however slowly it is read, nothing waits for it and nothing is lost.
type Follower struct {
	db     *eventlog.DB
	filter Filter
	last   int64
	looked time.Time
}

// Now is where a Follower of only new events starts.
const Now = -1

// Follow starts after the event with that ID.
func Follow(ctx context.Context, db *eventlog.DB, f Filter, after int64) (*Follower, error) {
	newest, err := db.Find(ctx, eventlog.Search{}, func(eventlog.Event) bool { return false })
	if err != nil {
		return nil, err
	}
	if after == Now {
		after = endOf(newest)
	} else if after > endOf(newest) {
		return nil, fault.New(fault.Invalid, "there has been no event %d in this state folder", after).WithHint("start again without an id")
	}
	return &Follower{db: db, filter: f, last: after}, nil
}

func endOf(row int64) int64 { return (row+1)*perRow - 1 }

// Last returns an ID from which another Follower would go on where this one is.
func (f *Follower) Last() int64 { return f.last }

// Next waits for events, and returns them oldest first. It returns none if patience runs out.
func (f *Follower) Next(ctx context.Context, patience time.Duration) ([]Event, error) {
	for deadline := time.Now().Add(patience); ; {
		time.Sleep(time.Until(f.looked.Add(gathering)))
		changed := f.db.Changed()
		search := eventlog.Search{After: (f.last+1)/perRow - 1, OldestFirst: true}
		page, newest, err := f.filter.read(ctx, f.db, search, MaxPage, func(id int64) bool { return id > f.last })
		if err != nil {
			return nil, err
		} else if page.Next != 0 {
			f.last = page.Next
			return page.Events, nil
		}
		if f.last, f.looked = endOf(newest), time.Now(); len(page.Events) > 0 || !f.looked.Before(deadline) {
			return page.Events, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-changed:
		case <-time.After(pollInterval):
		}
	}
}
