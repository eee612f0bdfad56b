package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Collected is what a collection did.
type Collected struct {
	ObjectsRemoved int64 `json:"objects_removed"`
	BytesFreed     int64 `json:"bytes_freed"`
	BytesKept      int64 `json:"bytes_kept"`
}

// Collect frees the space of whatever no checkpoint needs. It waits until nobody
// holds the store, so the caller must not.
//
// If one of a checkpoint's listings cannot be read, any object might lie below
// it. Collect then only removes what crashes left, and returns a fault.Damaged.
func (s *Store) Collect(ctx context.Context) (Collected, error) {
	lock, err := s.lockAlone(ctx)
	if err != nil {
		return Collected{}, err
	}
	defer lock.unlock()
	return s.collect(ctx, false)
}

// TryCollect is Collect, but returns false at once if anyone holds the store.
func (s *Store) TryCollect(ctx context.Context) (Collected, bool, error) {
	lock, err := tryLock(s.path(lockFile), syscall.LOCK_EX)
	if lock == nil {
		return Collected{}, false, err
	}
	defer lock.unlock()
	done, err := s.collect(ctx, false)
	return done, true, err
}

// collection is one run of the collector.
type collection struct {
	*inventory
	Collected
	store  *Store
	reader *reader
	wipe   bool // no dead byte may stay
	// By position in the inventory. They differ because a file may hold the
	// very bytes of a listing, and marking it must not stop the walk there.
	live, walked []bool
}

func (s *Store) collect(ctx context.Context, wipe bool) (Collected, error) {
	inv, err := s.takeInventory()
	if err != nil {
		return Collected{}, err
	}
	c := &collection{
		inventory: inv, store: s, reader: s.newReader(), wipe: wipe,
		live: make([]bool, len(inv.objects)), walked: make([]bool, len(inv.objects)),
	}
	defer c.reader.close()
	if err := c.run(ctx); err != nil {
		return c.Collected, fmt.Errorf("free space in the checkpoint store: %w", err)
	}
	s.fillReserve()
	return c.Collected, nil
}

// run frees space before it asks for any, so that it works on a full disk.
func (c *collection) run(ctx context.Context) error {
	// Otherwise a power cut could bring back a dropped checkpoint without its objects.
	if err := c.store.db.Sync(); err != nil {
		return err
	}
	if err := c.sweepLeftovers(); err != nil {
		return err
	}
	for _, cp := range c.checkpoints {
		if err := c.markAll(ctx, cp.roots()); fault.Is(err, fault.Damaged) {
			return fault.New(fault.Damaged, "cannot tell what checkpoint %s of %q needs: %w", cp.ID, cp.Workspace, err).
				WithHint("run `redoubt fsck`; no space can be freed until that checkpoint is mended or dropped")
		} else if err != nil {
			return err
		}
	}
	c.reader.close() // an open pack keeps its space
	kept, err := c.sweep()
	if err != nil {
		return err
	}
	if err := c.compact(ctx, kept); err != nil {
		return err
	}
	return c.store.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		if c.BytesKept, err = storeSize(tx); err == nil {
			_, err = tx.Append("", EventCollected, c.Collected)
		}
		return err
	})
}

// sweepLeftovers removes the packs of saves that never committed, and the stat
// caches of those saves and of workspaces that have no checkpoint left.
func (c *collection) sweepLeftovers() error {
	caches := map[string]bool{}
	for _, cp := range c.checkpoints {
		caches[cacheName(cp.Workspace)] = true
	}
	c.store.removeCaches(caches)

	// Either table vouches for a pack, so that one bad row cannot cost its data.
	named := map[packID]bool{}
	for id := range c.packs {
		named[id] = true
	}
	for _, o := range c.objects {
		named[o.pack] = true
	}
	names, err := readNames(c.store.path(packsDir))
	if err != nil {
		return err
	}
	for _, name := range names {
		if id, ok := parsePackID(name); ok && !named[id] {
			if err := c.removePack(id); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *collection) markAll(ctx context.Context, roots []tree.Digest) error {
	for _, root := range roots {
		if err := c.mark(ctx, root); err != nil {
			return err
		}
	}
	return nil
}

func (c *collection) mark(ctx context.Context, d tree.Digest) error {
	i, ok := c.position(d)
	switch {
	case !ok:
		return damaged(d, "is missing")
	case c.walked[i]:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	c.live[i], c.walked[i] = true, true
	listing, err := c.reader.listing(c.objects[i])
	if err != nil {
		return err
	}
	for _, e := range listing {
		for _, x := range e.Extents {
			if i, ok := c.position(x.Digest); ok {
				c.live[i] = true
			}
		}
		if e.Kind == tree.Dir {
			if err := c.mark(ctx, e.Listing); err != nil {
				return err
			}
		}
	}
	return nil
}

// sweep removes dead objects from the index and wholly dead packs from the disk.
// It returns the live objects of each pack that stays.
func (c *collection) sweep() (map[packID][]object, error) {
	kept := map[packID][]object{}
	var dead []object
	for i, o := range c.objects {
		if c.live[i] {
			kept[o.pack] = append(kept[o.pack], o)
		} else {
			dead = append(dead, o)
		}
	}
	// Files go before rows, as the transaction needs space. That is safe because
	// no checkpoint needs them, and a save looks for a pack before relying on it.
	var emptied []packID
	for id := range c.packs {
		if kept[id] == nil {
			if err := c.removePack(id); err != nil {
				return nil, err
			}
			emptied = append(emptied, id)
		}
	}
	// In pieces, so that the write-ahead log needs little room and no other
	// process waits long to write.
	for piece := range slices.Chunk(dead, 4096) {
		if err := c.store.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return deleteObjects(tx, piece) }); err != nil {
			return nil, err
		}
		c.ObjectsRemoved += int64(len(piece))
	}
	return kept, c.store.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return deletePacks(tx, emptied) })
}

func (c *collection) removePack(id packID) error {
	if id.inline() { // it goes with its row
		c.BytesFreed += c.packs[id]
		return nil
	}
	path := c.store.packPath(id)
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	c.BytesFreed += info.Size()
	return nil
}
