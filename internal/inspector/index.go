package inspector

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxEvents is how far back the log is read, and maxRows what a browser can scroll through.
	maxEvents = 1_000_000
	maxRows   = 300_000
	// maxRefused bounds the hosts that are listed as refused to one run.
	maxRefused = 50

	eventsAtOnce = 1000
	// slice is how long one request reads the log before it answers with what there is.
	slice = 500 * time.Millisecond
)

// index is a summary of the log, which follows it as requests come.
type index struct {
	mu           sync.Mutex // guards the rest
	first        int64      // events up to this one are not read
	last, newest int64
	builder      timeline.Builder
	rows         []*row            // by ID
	places       map[string]*place // by their subjects' ids
	runs         map[int64]*run
	lineage
	search search
}

// place is what the log says of a subject.
type place struct {
	key, name, parent string
	latest            *run // or nil
	steps             int
	busy              time.Duration
	sent, received    int64
	active            time.Time
}

// run is a plain run or a lasting sandbox.
type run struct {
	number, event int64
	place         string
	pid           int
	lasting       bool
	// rules are the events that changed its rules.
	rules   []engine.RulesChanged
	refused []wire.Denial
}

// subjectOf returns the id of the subject that an event or a step is listed under.
func subjectOf(sandbox, workspace string) string {
	if sandbox != "" {
		return sandbox
	}
	return workspace
}

// read brings the index up to date, as far as a slice of time allows, and calls f with it locked.
func (in *Inspector) read(ctx context.Context, f func(*index) error) error {
	db, err := in.Engine.Log()
	if err != nil {
		return err
	}
	x := &in.index
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.newest, err = db.Find(ctx, eventlog.Search{}, func(eventlog.Event) bool { return false }); err != nil {
		return err
	}
	if x.places == nil {
		x.places, x.runs, x.lineage = map[string]*place{}, map[int64]*run{}, newLineage()
		x.first = max(0, x.newest-maxEvents)
		x.last = x.first
	}
	for began := time.Now(); x.last < x.newest && time.Since(began) < slice; {
		events, err := db.Events(eventlog.Filter{After: x.last, First: eventsAtOnce})
		if err != nil {
			return err
		}
		for _, event := range events {
			x.add(event)
			x.last = event.ID
		}
		if len(events) < eventsAtOnce {
			x.last = max(x.last, x.newest)
		}
	}
	if extra := len(x.rows) - maxRows; extra > 0 {
		x.first = x.rows[extra-1].ID
		x.rows = slices.Delete(x.rows, 0, extra)
	}
	return f(x)
}

func (x *index) place(sandbox, workspace string, at time.Time) *place {
	p := x.places[subjectOf(sandbox, workspace)]
	if p == nil {
		p = &place{}
		x.places[subjectOf(sandbox, workspace)] = p
	}
	if p.key == "" {
		p.key = workspace
	}
	if at.After(p.active) {
		p.active = at
	}
	return p
}

// add skips what it cannot decode: redoubt log shows that as it is.
func (x *index) add(e eventlog.Event) {
	for _, step := range x.builder.Add(e) {
		x.put(step)
	}
	switch e.Type {
	case engine.EventRunStarted, engine.EventSandboxOpened:
		var started struct {
			Run int64 `json:"run"`
			PID int   `json:"guest_pid"`
		}
		if json.Unmarshal(e.Data, &started) == nil {
			r := &run{number: started.Run, event: e.ID, place: subjectOf(e.Sandbox, e.Workspace), pid: started.PID, lasting: e.Type == engine.EventSandboxOpened}
			x.runs[r.number], x.place(e.Sandbox, e.Workspace, e.Time).latest = r, r
		}
	case engine.EventRulesChanged:
		if change := (engine.RulesChanged{}); json.Unmarshal(e.Data, &change) == nil && x.runs[change.Run] != nil {
			x.runs[change.Run].rules = append(x.runs[change.Run].rules, change)
		}
	case engine.EventConnected, engine.EventRefused, engine.EventUnlogged:
		x.addTraffic(e)
	case checkpoint.EventSaved, engine.EventRewindFinished:
		x.lineage.add(e)
	case fleet.EventCreated:
		if created := (fleet.Changed{}); json.Unmarshal(e.Data, &created) == nil {
			p := x.place(e.Sandbox, "", e.Time)
			p.name, p.parent = created.Name, created.Parent
		}
	case engine.EventErased:
		x.rows = slices.DeleteFunc(x.rows, func(r *row) bool { return r.Sandbox == "" && r.workspace == e.Workspace })
		p := x.place("", e.Workspace, time.Time{}) // a folder stays listed, for its checkpoints
		if p.steps, p.busy, p.latest = 0, 0, nil; p.active.IsZero() {
			p.active = e.Time
		}
		x.builder.Forget(e.Workspace)
	case eventlog.EventPurged:
		delete(x.places, e.Sandbox)
		x.rows = slices.DeleteFunc(x.rows, func(r *row) bool { return r.Sandbox == e.Sandbox })
	}
}

func (x *index) addTraffic(e eventlog.Event) {
	var c engine.Connection
	if json.Unmarshal(e.Data, &c) != nil || x.runs[c.Run] == nil || x.places[x.runs[c.Run].place] == nil {
		return
	}
	r := x.runs[c.Run]
	p := x.places[r.place]
	p.sent, p.received = p.sent+c.Sent, p.received+c.Received
	if e.Type == engine.EventRefused {
		r.refused = slices.DeleteFunc(r.refused, func(d wire.Denial) bool { return d.Target == c.Target })
		r.refused = append(r.refused[max(0, len(r.refused)+1-maxRefused):], wire.Denial{Target: c.Target, Reason: c.Reason, Remedy: c.Remedy})
	}
}
