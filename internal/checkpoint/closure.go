package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// errIncomplete means that a tree names an object that the store lacks.
var errIncomplete = errors.New("the scan is incomplete")

func errTooDeep() error {
	return fault.New(fault.Invalid, "the sandbox sent a path of more than %d bytes", tree.MaxPath)
}

// trust is what a save takes for granted about the store as it began.
type trust struct {
	generation int64
	size       int64           // of the packs that are files
	base       tree.Digest     // the root of a complete checkpoint, or zero
	baseID     string          // and its id
	absent     map[packID]bool // packs that the database names and the disk lacks
	// wary is for a second try. It uses no stat cache and no base, and reads an
	// object back before relying on it, so it repairs whatever the first try met.
	wary bool
}

// newTrust takes as its base the checkpoint with one of the ids, if it can, and
// else the workspace's newest.
func (s *Store) newTrust(workspace string, wary bool, ids ...string) (*trust, error) {
	t := &trust{wary: wary, absent: map[packID]bool{}}
	err := s.db.Read(func(tx *eventlog.Tx) (err error) {
		if t.generation, err = currentGeneration(tx); err != nil {
			return err
		}
		sizes, err := packSizes(tx, 1)
		if err != nil {
			return err
		}
		for id, size := range sizes {
			t.size += size
			t.absent[id] = true
		}
		take := func(r eventlog.Row) error {
			t.base, t.baseID = scanDigest(r, 0), r.Text(1)
			return nil
		}
		for _, id := range ids {
			err := tx.Query(`SELECT root, id FROM checkpoints WHERE id = ? AND generation = ?`, take, id, t.generation)
			if err != nil || t.baseID != "" {
				return err
			}
		}
		return tx.Query(`SELECT root, id FROM checkpoints WHERE workspace = ? AND generation = ? ORDER BY seq DESC LIMIT 1`, take, workspace, t.generation)
	})
	if err != nil {
		return nil, err
	}
	// Collect deletes a dead pack before its rows, so a crash can leave the
	// index naming objects that are gone. Careless hands can do the same.
	names, err := readNames(s.path(packsDir))
	for _, name := range names {
		if id, ok := parsePackID(name); ok {
			delete(t.absent, id)
		}
	}
	if wary || len(t.absent) > 0 {
		t.base, t.baseID = tree.Digest{}, ""
	}
	return t, err
}

func (t *trust) onDisk(l location) bool { return l.found() && !t.absent[l.pack] }

// closure checks that a tree from a guest is well formed and wholly stored.
//
// It walks the tree beside the base and skips whatever is the same at the same
// path, so its cost follows the change. That an object is stored is never reason
// to skip it: any file could hold the bytes of a listing.
type closure struct {
	store    *Store
	trust    *trust
	received map[tree.Digest]location
	reader   *reader
	allowed  *allowances
}

func (c *closure) check(ctx context.Context, root tree.Digest) error {
	top, err := tree.Loader(c.load).Root(root)
	if err != nil {
		return err
	}
	var old *tree.Entry
	if !c.trust.base.IsZero() {
		if old, err = tree.Loader(c.load).Root(c.trust.base); err != nil {
			return err
		}
	}
	return c.folder(ctx, ".", top, old)
}

func (c *closure) folder(ctx context.Context, path string, dir, old *tree.Entry) error {
	switch {
	case old.Is(tree.Dir) && old.Listing == dir.Listing:
		return nil
	case len(path) > tree.MaxPath:
		return errTooDeep()
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	listing, err := c.load(dir.Listing)
	if err != nil {
		return fmt.Errorf("folder %q: %w", path, err)
	}
	before, err := tree.Loader(c.load).Children(old)
	if err != nil {
		return fmt.Errorf("folder %q: %w", path, err)
	}
	if err := c.files(path, listing, before); err != nil {
		return err
	}
	for i := range listing {
		if e := &listing[i]; e.Kind == tree.Dir {
			if err := c.folder(ctx, tree.Join(path, e.Name), e, tree.Find(before, e.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// files checks the chunks of those files in a listing that are not as before.
func (c *closure) files(path string, listing, before []tree.Entry) error {
	if err := c.allowed.listed(path, listing); err != nil {
		return err
	}
	var changed []*tree.Entry
	var objects []object
	for i := range listing {
		e := &listing[i]
		if e.Kind == tree.File && !tree.SameData(e, tree.Find(before, e.Name)) {
			changed, objects = append(changed, e), appendChunks(objects, e)
		}
	}
	if err := c.locate(objects); err != nil {
		return err
	}
	for _, e := range changed {
		for _, x := range e.Extents {
			if x.Digest.IsZero() {
				continue
			}
			switch o := objects[0]; {
			case !c.trust.onDisk(o.location):
				return fmt.Errorf("file %q: %w: chunk %.12s is missing", tree.Join(path, e.Name), errIncomplete, x.Digest)
			case int64(o.size) != x.Size:
				return fault.New(fault.Invalid, "file %q: the sandbox gave the size %d for a chunk of %d bytes",
					tree.Join(path, e.Name), x.Size, o.size)
			}
			if err := c.allowed.content.spend(int(x.Size)); err != nil {
				return err
			}
			objects = objects[1:]
		}
	}
	return nil
}

// locate turns to the index only if some of the objects did not just arrive.
func (c *closure) locate(objects []object) error {
	if slices.ContainsFunc(objects, func(o object) bool { return !c.received[o.digest].found() }) {
		if err := c.store.locate(objects); err != nil {
			return err
		}
	}
	for i, o := range objects {
		if l, ok := c.received[o.digest]; ok {
			objects[i].location = l
		}
	}
	return nil
}

// load bypasses the store's cache of listings, which outlives their objects.
func (c *closure) load(d tree.Digest) ([]tree.Entry, error) {
	objects := []object{{digest: d}}
	if err := c.locate(objects); err != nil {
		return nil, err
	}
	data, err := c.reader.read(objects[0])
	if fault.Is(err, fault.Damaged) {
		// Not wrapped: the guest may never have sent it, and then fsck is no help.
		return nil, fmt.Errorf("%w: %s", errIncomplete, err.Error())
	} else if err != nil {
		return nil, err
	}
	return c.allowed.decode(data)
}
