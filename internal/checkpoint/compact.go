package checkpoint

import (
	"cmp"
	"context"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Every save adds a pack, and looks over those that are files; the others swell
// the database. So small packs are merged once there are many.
const (
	smallPack     = 256 << 10
	maxSmallPacks = 64
)

// survivors are the live objects of one pack.
type survivors struct {
	pack    packID
	objects []object
	bytes   int64
}

// compact rewrites the packs that are mostly dead. It starts with the one that
// has least to copy and takes on little more at once than it has already freed,
// so that each round makes room for the next.
func (c *collection) compact(ctx context.Context, kept map[packID][]object) error {
	queue := c.worthRewriting(kept)
	for len(queue) > 0 {
		room := min(max(c.BytesFreed, 4*smallPack), c.store.packSize)
		n, bytes := 1, queue[0].bytes
		for ; n < len(queue) && bytes+queue[n].bytes <= room; n++ {
			bytes += queue[n].bytes
		}
		if err := c.rewrite(ctx, queue[:n]); fault.Is(err, fault.NoSpace) && !c.wipe {
			return nil // what was freed so far stays freed
		} else if err != nil {
			return err
		}
		queue = queue[n:]
	}
	return nil
}

func (c *collection) worthRewriting(kept map[packID][]object) []survivors {
	var sparse, small []survivors
	for id, objects := range kept {
		s := survivors{id, objects, int64(len(packMagic))}
		for _, o := range objects {
			s.bytes += recordHeader + int64(o.stored)
		}
		if size := c.packs[id]; s.bytes <= size/2 || c.wipe && s.bytes < size {
			sparse = append(sparse, s)
		} else if size < smallPack {
			small = append(small, s)
		}
	}
	if len(small) > maxSmallPacks {
		sparse = append(sparse, small...)
	}
	slices.SortFunc(sparse, func(a, b survivors) int { return cmp.Compare(a.bytes, b.bytes) })
	return sparse
}

// rewrite moves the survivors to a new pack. The old packs go only once the move
// is durable, so a crash leaves one side or the other as leftovers.
func (c *collection) rewrite(ctx context.Context, group []survivors) error {
	w := c.store.newPackWriter(nil)
	defer w.discard()
	var moved []object
	var emptied []packID
	for _, s := range group {
		copies, err := c.copy(ctx, w, s.objects)
		if fault.Is(err, fault.Damaged) && !c.wipe {
			continue // the pack stays as it is, for Check to report
		} else if err != nil {
			return err
		}
		moved, emptied = append(moved, copies...), append(emptied, s.pack)
	}
	if len(emptied) == 0 {
		return nil
	}
	if err := w.commit(moved, func(tx *eventlog.Tx) error { return deletePacks(tx, emptied) }); err != nil {
		return err
	}
	c.BytesFreed -= w.total
	for _, id := range emptied {
		if err := c.removePack(id); err != nil {
			return err
		}
	}
	return nil
}

// copy checks objects and writes them to w as they were stored.
func (c *collection) copy(ctx context.Context, w *packWriter, objects []object) (copies []object, err error) {
	defer c.reader.close()
	slices.SortFunc(objects, byLocation)
	var out records
	for i, o := range objects {
		if _, err := c.reader.read(o); err != nil {
			return nil, err
		}
		if out.add(o, c.reader.stored); len(out.data) < batchBytes && i < len(objects)-1 {
			continue
		}
		if err := cmp.Or(context.Cause(ctx), w.write(&out)); err != nil {
			return nil, err
		}
		copies = append(copies, out.objects...)
		out.reset()
	}
	return copies, nil
}
