package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on a Report's list of problems.
const (
	maxProblems           = 1000
	maxCheckpointProblems = 20
)

// Report is what Check found.
type Report struct {
	Checkpoints int64 `json:"checkpoints"`
	Objects     int64 `json:"objects"`
	Bytes       int64 `json:"bytes"`
	// Damaged counts the checkpoints that have problems, listed or not.
	Damaged int64 `json:"damaged"`
	// Problems is empty only if all is well. It may not list everything.
	Problems []Problem `json:"problems"`
}

// Problem is a path that cannot be restored from a checkpoint or, with only What
// set, a flaw in the database.
type Problem struct {
	Checkpoint string    `json:"checkpoint,omitempty"`
	Workspace  string    `json:"workspace,omitempty"`
	Path       wire.Text `json:"path,omitempty"`
	What       string    `json:"what"`
}

// Check reads the whole store, and marks each checkpoint as Damaged or not. It
// forgets damaged objects, so the next save of a workspace that still has their
// bytes stores them again, which mends the older checkpoints too. Damage to what
// no checkpoint needs is not a problem, and neither is what a crash left behind.
func (s *Store) Check(ctx context.Context) (*Report, error) {
	release, err := s.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	report := &Report{Problems: s.checkDatabase()}
	if len(report.Problems) > 0 {
		return report, nil // repairs guided by a broken index could do harm
	}
	inv, err := s.takeInventory()
	if err != nil {
		return nil, err
	}
	report.Checkpoints, report.Objects = int64(len(inv.checkpoints)), int64(len(inv.objects))
	for _, size := range inv.packs {
		report.Bytes += size
	}
	a := audit{inventory: inv, reader: s.newReader(), flaws: map[tree.Digest][]flaw{}}
	defer a.reader.close()
	if a.lost, err = s.scrub(ctx, inv.objects); err != nil {
		return nil, err
	}
	verdicts := map[string]bool{} // the checkpoints whose Damaged changes
	for _, c := range inv.checkpoints {
		var flaws []flaw
		for _, root := range c.roots() {
			below, err := a.listing(ctx, root)
			if err != nil {
				return nil, err
			}
			flaws = append(flaws, below...)
		}
		report.add(&c, flaws)
		if isDamaged := len(flaws) > 0; isDamaged != c.Damaged {
			verdicts[c.ID] = isDamaged
		}
	}
	// On a full disk the report stands all the same, unless it leaves damage to be forgotten.
	if err := s.recordCheck(report, a.lost, verdicts); err != nil && (len(a.lost) > 0 || !fault.Is(err, fault.NoSpace)) {
		return nil, fmt.Errorf("record what the check found: %w", err)
	}
	return report, nil
}

func (s *Store) checkDatabase() []Problem {
	problems := []Problem{}
	err := s.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`PRAGMA integrity_check(20)`, func(r eventlog.Row) error {
			if text := r.Text(0); text != "ok" {
				problems = append(problems, Problem{What: "the database is damaged: " + text})
			}
			return nil
		})
	})
	if err != nil {
		problems = append(problems, Problem{What: err.Error()})
	}
	return problems
}

func (r *Report) add(c *Checkpoint, flaws []flaw) {
	if len(flaws) > 0 {
		r.Damaged++
	}
	for _, f := range flaws[:min(len(flaws), maxProblems-len(r.Problems))] {
		path := "."
		for i := len(f.names) - 2; i >= 0; i-- { // the last name is the workspace's own
			path = tree.Join(path, f.names[i])
		}
		r.Problems = append(r.Problems, Problem{c.ID, c.Workspace, wire.Text(path), f.err.Error()})
	}
}

func (s *Store) recordCheck(r *Report, lost casualties, verdicts map[string]bool) error {
	return s.db.Write(eventlog.Durable, func(tx *eventlog.Tx) error {
		if len(lost) > 0 || r.Damaged > 0 {
			if err := s.forget(tx, lost); err != nil {
				return err
			}
		}
		for id, isDamaged := range verdicts {
			if err := tx.Exec(`UPDATE checkpoints SET damaged = ? WHERE id = ?`, isDamaged, id); err != nil {
				return err
			}
		}
		_, err := tx.Append("", EventChecked, map[string]any{
			"checkpoints": r.Checkpoints, "objects": r.Objects, "bytes": r.Bytes,
			"damaged": r.Damaged, "objects_forgotten": len(lost),
		})
		return err
	})
}

// forget takes damaged objects out of the index, and ends all trust in what the
// store was thought to hold: saves in progress start again, and later ones check
// their whole tree.
func (s *Store) forget(tx *eventlog.Tx, lost casualties) error {
	objects := make([]object, 0, len(lost))
	for digest, c := range lost {
		objects = append(objects, object{digest, c.location})
	}
	if err := deleteObjects(tx, objects); err != nil {
		return err
	}
	s.removeCaches(nil)
	return tx.Exec(`UPDATE store SET generation = generation + 1`)
}

// audit finds what checkpoints lack, visiting each distinct listing once.
type audit struct {
	*inventory
	reader *reader
	lost   casualties
	flaws  map[tree.Digest][]flaw // the first few below each listing visited
}

// flaw is something below a listing that cannot be read.
type flaw struct {
	names []string // its path from that listing, innermost first
	err   error
}

func (a *audit) listing(ctx context.Context, d tree.Digest) ([]flaw, error) {
	if flaws, ok := a.flaws[d]; ok {
		return flaws, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	listing, err := a.reader.listing(a.object(d))
	if fault.Is(err, fault.Damaged) {
		return []flaw{{err: err}}, nil
	} else if err != nil {
		return nil, err
	}
	var flaws []flaw
	for i := 0; i < len(listing) && len(flaws) < maxCheckpointProblems; i++ {
		e := &listing[i]
		below := a.file(e)
		if e.Kind == tree.Dir {
			if below, err = a.listing(ctx, e.Listing); err != nil {
				return nil, err
			}
		}
		for _, f := range below[:min(len(below), maxCheckpointProblems-len(flaws))] {
			flaws = append(flaws, flaw{slices.Concat(f.names, []string{e.Name}), f.err})
		}
	}
	a.flaws[d] = flaws
	return flaws, nil
}

func (a *audit) file(e *tree.Entry) []flaw {
	for _, x := range e.Extents {
		if x.Digest.IsZero() {
			continue
		}
		switch o := a.object(x.Digest); {
		case !o.found():
			return []flaw{{err: damaged(x.Digest, "is missing")}}
		case a.lost[x.Digest].err != nil:
			return []flaw{{err: a.lost[x.Digest].err}}
		case int64(o.size) != x.Size:
			return []flaw{{err: damaged(x.Digest, "has the wrong size")}}
		}
	}
	return nil
}
