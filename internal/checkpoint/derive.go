package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Derive makes a checkpoint that is described as like is, of a tree that names only these listings and what other
// checkpoints hold. The caller must have held the store since it read those. also runs in the same transaction.
func (s *Store) Derive(ctx context.Context, like *Checkpoint, top *tree.Entry, listings [][]tree.Entry, also func(*eventlog.Tx, *Checkpoint) error) error {
	try := func(wary bool) error {
		t, err := s.newTrust(like.Workspace, wary)
		if err != nil {
			return err
		}
		packs := s.newPackWriter(func(int64, int64) error { return nil }) // it adds no file's contents
		defer packs.discard()
		in, root := s.newIntake(ctx, packs, t), tree.AppendListing(nil, []tree.Entry{*top})
		c := *like
		c.ID, c.Time, c.Root, c.Beside = newID(), time.Now().Round(0), tree.Sum(root), nil
		err = in.add(root)
		for _, listing := range listings {
			err = cmp.Or(err, in.add(tree.AppendListing(nil, listing)))
		}
		if err = cmp.Or(in.finish(), err); err != nil {
			return err
		}
		c.Added = packs.total
		return packs.commit(in.added(), func(tx *eventlog.Tx) error {
			if generation, err := currentGeneration(tx); err != nil || generation != t.generation {
				return cmp.Or(err, errNewGeneration)
			} else if err := c.insert(tx, -1); err != nil { // no save may take it for complete
				return err
			}
			return also(tx, &c)
		})
	}
	if err := try(false); !errors.Is(err, errNewGeneration) {
		return err
	}
	return try(true)
}
