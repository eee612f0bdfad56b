package timeline

import (
	"context"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// maxLookahead bounds the events past a query's last step in which the ends of its steps are looked for.
const maxLookahead = 20_000

// Query selects steps. The zero Query selects them all.
type Query struct {
	Workspace, Sandbox string
	Run                int64
	// Only IDs between After and Before. A Before of 0 is no bound.
	After, Before int64
	// Last, if set, takes only the newest so many of those that Keep is true of.
	Last int
	Keep func(*Step) bool
}

// Read returns steps, oldest first.
func Read(ctx context.Context, db *eventlog.DB, q Query) ([]*Step, error) {
	for reach := 4 * q.Last; ; reach *= 4 {
		part := q
		if q.Last > 0 {
			seen := 0
			if _, err := db.Find(ctx, eventlog.Search{Sandbox: q.Sandbox, Match: mayBegin, After: q.After, Before: q.Before}, func(event eventlog.Event) bool {
				if q.covers(event) {
					if seen++; seen == reach {
						part.After = event.ID - 1
					}
				}
				return seen < reach
			}); err != nil {
				return nil, err
			}
		}
		steps, err := part.read(ctx, db)
		if q.Last > 0 && len(steps) >= q.Last {
			return steps[len(steps)-q.Last:], err
		} else if err != nil || part.After == q.After {
			return steps, err
		}
	}
}

// Get returns one step.
func Get(ctx context.Context, db *eventlog.DB, id int64) (*Step, error) {
	steps, err := Read(ctx, db, Query{After: id - 1, Before: id + 1})
	if err != nil {
		return nil, err
	} else if id <= 0 || len(steps) == 0 {
		return nil, fault.New(fault.NotFound, "there is no step %d", id).WithHint("redoubt replay --list shows the steps' numbers")
	}
	return steps[0], nil
}

func (q Query) covers(event eventlog.Event) bool {
	return q.Workspace == "" || event.Workspace == q.Workspace
}

func (q Query) read(ctx context.Context, db *eventlog.DB) (steps []*Step, err error) {
	var b Builder
	var ahead, settled int
	_, err = db.Find(ctx, eventlog.Search{Sandbox: q.Sandbox, Match: Concerns, After: q.After, OldestFirst: true}, func(event eventlog.Event) bool {
		past := q.Before > 0 && event.ID >= q.Before
		if q.covers(event) {
			for _, s := range b.Add(event) {
				if s.ID == event.ID && !past && (q.Run == 0 || s.Run == q.Run) {
					steps = append(steps, s)
				}
			}
		}
		if !past {
			return true
		}
		for settled < len(steps) && !b.mayChange(steps[settled]) {
			settled++
		}
		ahead++
		return settled < len(steps) && ahead < maxLookahead
	})
	return slices.DeleteFunc(steps, func(s *Step) bool { return q.Keep != nil && !q.Keep(s) }), err
}
