package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The types of the events about connections.
const (
	EventConnected = "network.connected" // Connection, once it has ended
	EventRefused   = "network.denied"    // Connection
	EventUnlogged  = "network.unlogged"  // Unlogged
	EventPublished = "network.published" // Published
)

// Connection records one decision of the proxy's.
type Connection struct {
	Run    int64  `json:"run"`
	Via    string `json:"via"`
	Target string `json:"target"`
	Rule   string `json:"rule,omitempty"`
	// Reason and Remedy are a denial's.
	Reason string `json:"reason,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// Address is what was dialled, and Error why that failed.
	Address  string `json:"address,omitempty"`
	Error    string `json:"error,omitempty"`
	Sent     int64  `json:"sent"`
	Received int64  `json:"received"`
}

// Unlogged counts the decisions that came past the bounds, and have no event of their own.
type Unlogged struct {
	Run       int64 `json:"run"`
	Denied    int   `json:"denied"`
	Connected int   `json:"connected"`
	Sent      int64 `json:"sent"`
	Received  int64 `json:"received"`
}

// Published records a port that the host's loopback leads to.
type Published struct {
	Run int64 `json:"run"`
	wire.Published
}

const (
	// logDelay is how long an event may wait for others to share its transaction.
	logDelay = 200 * time.Millisecond
	// In each logPeriod, a sandbox may log so many denials and so many connections.
	logPeriod                         = time.Hour
	maxDeniedEvents, maxAllowedEvents = 1000, 100_000
	// Of those denials, so many may be of one target: a client in a loop must not hide the others.
	maxRepeatedEvents = 100
	// For results, the last maxRefusals targets are kept, each with the times of its last maxRepeats denials.
	maxRefusals, maxRepeats = 256, 32
	// One result lists so many of them.
	maxRefusedListed = 10
)

// traffic logs a sandbox's decisions, and remembers its denials.
type traffic struct {
	engine     *Engine
	complained sync.Once
	writing    sync.Mutex // keeps batches in order

	mu              sync.Mutex // guards the rest
	run             *run       // nil until it is recorded
	pending         []any
	timer           *time.Timer // set while a batch waits
	period          time.Time
	denied, allowed int            // events in this period
	repeats         map[string]int // of those denials, by target
	unlogged        Unlogged
	refusals        map[string]*refusal
}

type refusal struct {
	wire.Denial
	times []time.Time
}

func (t *traffic) follow(r *run) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.run = r
	t.schedule()
}

func (t *traffic) published(p wire.Published) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending = append(t.pending, Published{Published: p})
	t.schedule()
}

// report takes a decision, and waits for no disk.
func (t *traffic) report(d egress.Decision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.period) >= logPeriod {
		t.endPeriod()
		t.period, t.repeats = now, map[string]int{}
	}
	if !d.Allowed {
		t.remember(d, now)
	}
	switch {
	case d.Allowed && t.allowed < maxAllowedEvents:
		t.allowed, t.pending = t.allowed+1, append(t.pending, d)
	case d.Allowed:
		t.unlogged.Connected++
		t.unlogged.Sent, t.unlogged.Received = t.unlogged.Sent+d.Sent, t.unlogged.Received+d.Received
	case t.denied < maxDeniedEvents && t.repeats[d.Target] < maxRepeatedEvents:
		t.repeats[d.Target]++
		t.denied, t.pending = t.denied+1, append(t.pending, d)
	default:
		t.unlogged.Denied++
	}
	t.schedule()
}

func (t *traffic) endPeriod() {
	if t.unlogged != (Unlogged{}) {
		t.pending = append(t.pending, t.unlogged)
	}
	t.denied, t.allowed, t.unlogged = 0, 0, Unlogged{}
}

func (t *traffic) schedule() {
	if t.timer == nil && t.run != nil && len(t.pending) > 0 {
		t.timer = time.AfterFunc(logDelay, t.flush)
	}
}

// close follows the last report.
func (t *traffic) close() {
	t.mu.Lock()
	t.endPeriod()
	t.mu.Unlock()
	t.flush()
}

func (t *traffic) flush() {
	t.writing.Lock()
	defer t.writing.Unlock()
	t.mu.Lock()
	r, batch := t.run, t.pending
	if t.timer != nil {
		t.timer.Stop()
	}
	t.pending, t.timer = nil, nil
	t.mu.Unlock()
	if r == nil || len(batch) == 0 {
		return
	}
	if err := t.engine.db.Record(func(tx *eventlog.Tx) error {
		for _, item := range batch {
			event, data := r.networkEvent(item)
			if _, err := tx.Append(r.sandbox.workspace, event, data); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		t.complain(fmt.Errorf("could not log connections: %w", err))
	}
}

// complain tells the user of the first failure. Those after it would come with every connection.
func (t *traffic) complain(err error) { t.complained.Do(func() { t.engine.notify("%v", err) }) }

func (r *run) networkEvent(item any) (event string, data any) {
	switch item := item.(type) {
	case Published:
		item.Run = r.id
		return EventPublished, item
	case Unlogged:
		item.Run = r.id
		return EventUnlogged, item
	}
	// The sandbox chose the name, and may have put a key in it.
	d, redact := item.(egress.Decision), r.redactor.Replace
	c := Connection{Run: r.id, Via: d.Via, Target: redact(d.Target), Rule: d.Rule, Address: d.Address, Error: redact(d.Error), Sent: d.Sent, Received: d.Received}
	if d.Allowed {
		return EventConnected, c
	}
	denial := explainDecision(d)
	c.Reason, c.Remedy = redact(denial.Reason), redact(denial.Remedy)
	return EventRefused, c
}

func explainDecision(d egress.Decision) wire.Denial {
	denial := wire.Denial{Target: d.Target, Reason: d.Target + " was refused: " + d.Reason, Remedy: "no flag allows that"}
	if d.Fix != "" {
		denial.Remedy = "to allow it, add " + d.Fix
	} else if d.Rule != "" {
		denial.Remedy = "to allow it, lift that denial"
	}
	return denial
}

func (t *traffic) remember(d egress.Decision, now time.Time) {
	if t.refusals == nil {
		t.refusals = map[string]*refusal{}
	}
	r := t.refusals[d.Target]
	if r == nil {
		if len(t.refusals) == maxRefusals {
			oldest := slices.MinFunc(slices.Collect(maps.Values(t.refusals)), func(a, b *refusal) int {
				return a.times[len(a.times)-1].Compare(b.times[len(b.times)-1])
			})
			delete(t.refusals, oldest.Target)
		}
		r = new(refusal)
		t.refusals[d.Target] = r
	}
	r.Denial, r.times = explainDecision(d), append(r.times[max(0, len(r.times)-maxRepeats+1):], now)
}

// refused lists the targets that were denied between two moments, in order. The
// proxy does not know which process connects, so calls that overlap share them.
func (t *traffic) refused(from, until time.Time) (list []wire.Denial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	when := map[string]time.Time{}
	for _, r := range t.refusals {
		if i := slices.IndexFunc(r.times, func(at time.Time) bool { return !at.Before(from) && !at.After(until) }); i >= 0 {
			list, when[r.Target] = append(list, r.Denial), r.times[i]
		}
	}
	slices.SortFunc(list, func(a, b wire.Denial) int {
		return cmp.Or(when[a.Target].Compare(when[b.Target]), cmp.Compare(a.Target, b.Target))
	})
	if len(list) > maxRefusedListed {
		list = append(list[:maxRefusedListed], wire.Denial{Target: "network", Reason: "more hosts were refused", Remedy: "see them with redoubt log"})
	}
	return list
}
