package eventlog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// An index of SQLite's would add a page to every commit, and three would be needed. So
// events are indexed in batches, by the write that begins the next batch. A row of
// event_index lists one batch's events of one Kind: once for their sandbox, and once
// for "", which stands for all. A search reads those rows, and the newest events themselves.
const (
	batchSize = 512
	// batchesAtOnce bounds a write that finds a backlog, as version 1 leaves.
	batchesAtOnce = 8
)

// Kind is what the index knows of an event.
type Kind struct {
	Type    string
	Method  string // data.method
	Failed  bool   // there is data.error
	Printed bool   // there is data.result.stdout or stderr
}

// kindColumns computes a Kind. To SQLite, JSON that is nested 1,000 deep is not valid.
const kindColumns = `type,
	iif(json_valid(data), coalesce(data ->> 'method', ''), '') AS method,
	iif(json_valid(data), (data -> 'error' IS NOT NULL) + 2 * (concat(data ->> '$.result.stdout', data ->> '$.result.stderr') != ''), 0) AS marks`

func scanKind(r Row) Kind { return Kind{r.Text(0), r.Text(1), r.Int(2)&1 != 0, r.Int(2)&2 != 0} }

func (tx *Tx) number(sql string) (n int64, err error) {
	err = tx.Query(sql, func(r Row) error {
		n = r.Int(0)
		return nil
	})
	return n, err
}

// indexed returns the first batch that is not in the index.
func (tx *Tx) indexed() (int64, error) {
	return tx.number(`SELECT batch + 1 FROM event_index WHERE sandbox = '' ORDER BY batch DESC LIMIT 1`)
}

func (tx *Tx) newest() (int64, error) { return tx.number(`SELECT max(id) FROM events`) }

// backlog returns the complete batches that are not in the index: from the first, up to the last.
func (tx *Tx) backlog() (from, to int64, err error) {
	from, err = tx.indexed()
	newest, newestErr := tx.newest()
	return from, newest / batchSize, cmp.Or(err, newestErr)
}

// index adds the oldest of those.
func (tx *Tx) index() error {
	from, to, err := tx.backlog()
	for batch := from; err == nil && batch < min(to, from+batchesAtOnce); batch++ {
		type key struct {
			sandbox, typ, method string
			marks                int64
		}
		groups := map[key][]int64{}
		err = tx.Query(`SELECT `+kindColumns+`, id, sandbox FROM events WHERE id >= ? AND id < ?`, func(r Row) error {
			k := key{"", r.Text(0), r.Text(1), r.Int(2)}
			groups[k] = append(groups[k], r.Int(3))
			if k.sandbox = r.Text(4); k.sandbox != "" {
				groups[k] = append(groups[k], r.Int(3))
			}
			return nil
		}, batch*batchSize, (batch+1)*batchSize)
		for k, ids := range groups {
			if err == nil {
				list, _ := json.Marshal(ids) // numbers
				err = tx.Exec(`INSERT INTO event_index VALUES (?, ?, ?, ?, ?, ?)`, k.sandbox, batch, k.typ, k.method, k.marks, string(list))
			}
		}
	}
	return err
}

// Search says which events to find. The zero Search finds all, newest first.
type Search struct {
	Sandbox       string          // only this sandbox's
	Match         func(Kind) bool // only those of which it is true
	After, Before int64           // only IDs between these; a Before of 0 is no bound
	OldestFirst   bool
}

var errEnough = errors.New("enough")

// Find passes events to each until that returns false, and returns the ID of the newest
// event in the log as it saw it. It uses a connection of its own, so it holds up no Write.
// There are few of those: each must not wait for anything.
func (db *DB) Find(ctx context.Context, s Search, each func(Event) bool) (newest int64, err error) {
	reader, err := db.readers.take(ctx, db.path)
	if err != nil {
		return 0, fmt.Errorf("search the event log: %w", err)
	}
	defer db.readers.giveBack(reader)
	if s.Before <= 0 {
		s.Before = math.MaxInt64
	}
	err = reader.Read(func(tx *Tx) (err error) {
		if newest, err = tx.newest(); err != nil {
			return err
		}
		return finder{tx, s, each}.find(ctx)
	})
	if err != nil && !errors.Is(err, errEnough) {
		return 0, fmt.Errorf("search the event log: %w", err)
	}
	return newest, nil
}

// CatchUp indexes what a process of version 1 wrote, a little at a time. Until
// then, or until enough has been written, Find is as right but slower.
func (db *DB) CatchUp(ctx context.Context) error {
	for ctx.Err() == nil {
		var from, to int64
		if err := db.Read(func(tx *Tx) (err error) {
			from, to, err = tx.backlog()
			return err
		}); err != nil || from >= to {
			return err
		}
		if err := db.Write(Logged, (*Tx).index); err != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond) // other processes poll for the lock, and would never find it free
	}
	return ctx.Err()
}

type finder struct {
	tx *Tx
	Search
	each func(Event) bool
}

func (f finder) order() string {
	if f.OldestFirst {
		return "ASC"
	}
	return "DESC"
}

func (f finder) matches(r Row) bool { return f.Match == nil || f.Match(scanKind(r)) }

func (f finder) find(ctx context.Context) error {
	indexed, err := f.tx.indexed()
	if err != nil {
		return err
	}
	parts := []func() error{func() error { return f.inTail(ctx, indexed*batchSize) }, func() error { return f.inIndex(ctx) }}
	if f.OldestFirst {
		slices.Reverse(parts)
	}
	if err := parts[0](); err != nil {
		return err
	}
	return parts[1]()
}

// inTail looks at the events from that ID on.
func (f finder) inTail(ctx context.Context, from int64) error {
	return f.tx.Query(`SELECT `+kindColumns+`, id FROM events WHERE id > ? AND id < ? AND ? IN ('', sandbox) ORDER BY id `+f.order(),
		func(r Row) error {
			if !f.matches(r) {
				return ctx.Err()
			}
			return f.deliver(r.Int(3))
		}, max(f.After, from-1), f.Before, f.Sandbox)
}

func (f finder) inIndex(ctx context.Context) error {
	var batch int64
	var ids []int64 // those of batch that match
	flush := func() error {
		if slices.Sort(ids); !f.OldestFirst {
			slices.Reverse(ids)
		}
		for _, id := range ids {
			if id > f.After && id < f.Before {
				if err := f.deliver(id); err != nil {
					return err
				}
			}
		}
		ids = ids[:0]
		return ctx.Err()
	}
	if err := f.tx.Query(`SELECT type, method, marks, batch, ids FROM event_index WHERE sandbox = ? AND batch BETWEEN ? AND ? ORDER BY batch `+f.order(),
		func(r Row) error {
			if r.Int(3) != batch {
				if err := flush(); err != nil {
					return err
				}
				batch = r.Int(3)
			}
			if !f.matches(r) {
				return nil
			}
			var more []int64
			err := json.Unmarshal(r.Blob(4), &more)
			ids = append(ids, more...)
			return err
		}, f.Sandbox, f.After/batchSize, f.Before/batchSize); err != nil {
		return err
	}
	return flush()
}

// deliver passes on an event, unless it has been forgotten.
func (f finder) deliver(id int64) error {
	return f.tx.Query(`SELECT `+eventColumns+` FROM events WHERE id = ? AND type != ''`, func(r Row) error {
		if !f.each(scanEvent(r)) {
			return errEnough
		}
		return nil
	}, id)
}
