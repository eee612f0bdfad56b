package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// entry is an event's type, and the mark or the id that it is about.
type entry struct{ kind, about string }

// ledger has what was acknowledged.
type ledger struct {
	mu       sync.Mutex
	expected map[entry][]time.Time // when each was acknowledged
	// gaps are the times when a gateway had no room for its events, and ended before it had.
	gaps  []gap
	spent []string
}

// expect notes that the log must have one more such event.
func (l *ledger) expect(kind, about string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expected == nil {
		l.expected = map[entry][]time.Time{}
	}
	e := entry{kind, about}
	l.expected[e] = append(l.expected[e], time.Now())
}

type gap struct{ from, to time.Time }

// forgive excuses the ends of the calls since then. Their replies said that the log did not have them yet.
func (l *ledger) forgive(from time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gaps = append(l.gaps, gap{from, time.Now()})
}

func (l *ledger) forgiven(t time.Time) bool {
	return slices.ContainsFunc(l.gaps, func(g gap) bool { return t.After(g.from) && t.Before(g.to) })
}

// spend lets a checkpoint be dropped.
func (l *ledger) spend(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spent = append(l.spent, id)
}

func (l *ledger) takeSpent() (ids []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ids, l.spent = l.spent, nil
	return ids
}

// history is what the log says.
type history struct {
	events int
	found  map[entry]int
	// unended has the calls that began, and have no end.
	unended map[string]string
	// asked has the checkpoints that retention leaves alone.
	asked []string
}

func (s *soak) readLog() history {
	h := history{found: map[entry]int{}, unended: map[string]string{}}
	o := s.redoubt(".", patience, "log", "--all", "--json")
	if !o.ok {
		s.report.fail("redoubt log: %s", o.stderr)
	}
	marks, asked := map[string]string{}, map[string]bool{}
	for line := range strings.Lines(o.stdout) {
		var event struct {
			Type    string
			Time    time.Time
			Sandbox string `json:"sandbox_id"`
			Data    struct {
				Sandbox, Call, Run, Error, ID any
				Target                        string
				Auto                          bool
			}
		}
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			s.report.fail("read an event: %v: %s", err, line)
		}
		h.events++
		data, about := event.Data, event.Sandbox
		step := fmt.Sprint(data.Sandbox, "/", data.Call, "/", data.Run)
		switch event.Type {
		case "call.started":
			if !s.ledger.forgiven(event.Time.Add(dyingTime)) && !s.ledger.forgiven(event.Time) {
				h.unended[step] = line
			}
			fallthrough
		case "run.started":
			marks[step] = markPattern.FindString(line)
		case "call.finished", "run.finished":
			if delete(h.unended, step); data.Error != nil {
				continue
			}
			about = marks[step]
		case "checkpoint.saved":
			if about = fmt.Sprint(data.ID); !data.Auto {
				asked[about] = true
			}
		case "checkpoint.dropped":
			delete(asked, fmt.Sprint(data.ID))
		case "restore.finished":
			about = data.Target
		}
		h.found[entry{event.Type, about}]++
	}
	for id := range asked {
		h.asked = append(h.asked, id)
	}
	return h
}

// audit holds the log against the ledger.
func (s *soak) audit() {
	h := s.readLog()
	s.report.add("events in the log", h.events)
	for e, times := range s.ledger.expected {
		n := len(times)
		s.report.add("acknowledged events found in the log", min(n, h.found[e]))
		if h.found[e] < n && e.kind == "call.finished" && s.ledger.forgiven(times[0]) {
			s.report.count("ends of calls that a gateway was killed before it had room for")
		} else if h.found[e] < n {
			s.report.fail("the log has %d of %d acknowledged events %s for %s", h.found[e], n, e.kind, e.about)
		}
	}
	for _, line := range h.unended {
		s.report.fail("the log has no end for the call %.300s", line)
	}
}
