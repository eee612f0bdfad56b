package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/restic/chunker"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// EventExtended is the type of the event that Extend and Attach write.
const EventExtended = "checkpoint.extended"

// maxAttached bounds a checkpoint's attachments, whatever they add to the store.
// Their chunks then fit in one listing.
const maxAttached = 256 << 30

// Beside is what a lasting sandbox's checkpoint covers beside files.
type Beside struct {
	// State names the parked memory, in the guest that made the checkpoint.
	State    string                 `json:"state"`
	Sessions []wire.CapturedSession `json:"sessions,omitempty"`
	Packages wire.PackageSet        `json:"packages,omitzero"`
	// Durable says that the variables are attached.
	Durable bool `json:"durable,omitempty"`
	// Path is where a durable one's sandbox had its workspace, which for a fork is not its key.
	Path string `json:"path,omitempty"`
	// From is the Path that the sandbox's files came from, by way of durable checkpoints.
	From string `json:"from,omitempty"`
	// Apart says that they were in a container, where nothing protected hooks and settings.
	Apart bool `json:"apart,omitempty"`
	// Root has the form of a checkpoint's, with a file for each attachment.
	Root tree.Digest `json:"root,omitzero"`
}

// roots returns all that the checkpoint keeps alive.
func (c *Checkpoint) roots() []tree.Digest {
	if c.Beside == nil || c.Beside.Root.IsZero() {
		return []tree.Digest{c.Root}
	}
	return []tree.Digest{c.Root, c.Beside.Root}
}

// Extend records what a checkpoint covers beside files. It syncs nothing: what a
// power cut could take with it would not have outlived the sandbox. That is as in SaveOptions.
func (s *Store) Extend(c *Checkpoint, beside Beside, sandbox string) error {
	c.Beside = &beside
	return s.db.For(sandbox).Write(eventlog.Logged, c.update)
}

func (c *Checkpoint) update(tx *eventlog.Tx) error {
	encoded, err := json.Marshal(c.detail())
	if err != nil {
		return err
	}
	found := false
	err = tx.Query(`UPDATE checkpoints SET detail = ? WHERE id = ? RETURNING id`, func(eventlog.Row) error {
		found = true
		return nil
	}, string(encoded), c.ID)
	if err != nil || !found {
		return cmp.Or[error](err, fault.New(fault.NotFound, "checkpoint %s was dropped meanwhile", c.ID).WithHint("make another"))
	}
	b := c.Beside
	_, err = tx.Append(c.Workspace, EventExtended, map[string]any{
		"id": c.ID, "sessions": len(b.Sessions), "packages": len(b.Packages.Packages), "durable": b.Durable, "added": c.Added,
	})
	return err
}

// Attachments takes named streams of bytes, which mean nothing to the store.
type Attachments struct {
	intake  *intake
	entries map[string]tree.Entry
	left    int64
}

// Add stores what fill writes. If that fails, there is no attachment of the name.
func (a *Attachments) Add(name string, fill func(io.Writer) error) error {
	w := &cutter{to: a}
	err := fill(w)
	if err == nil {
		err = w.cut()
	}
	if err == nil {
		a.entries[name] = tree.Entry{Name: name, Kind: tree.File, Extents: w.extents}
	}
	return err
}

// cutter cuts a stream by content, so that a second checkpoint of much the same variables adds little.
type cutter struct {
	to      *Attachments
	rabin   chunker.BaseChunker
	chunk   []byte
	extents []tree.Extent
}

func (c *cutter) Write(data []byte) (int, error) {
	const polynomial, least, bits = 0x3DA3358B4DC173, 512 << 10, 19
	if c.to.left -= int64(len(data)); c.to.left < 0 {
		return 0, fault.New(fault.TooLarge, "the variables take more than %v", policy.Size(maxAttached)).WithHint("delete some first")
	}
	for rest := data; len(rest) > 0; {
		if len(c.chunk) == 0 {
			c.rabin.Reset(polynomial, chunker.WithBaseBoundaries(least, tree.MaxChunk), chunker.WithBaseAverageBits(bits))
		}
		n := c.rabin.NextSplitPoint(rest)
		if n < 0 {
			c.chunk = append(c.chunk, rest...)
			break
		}
		c.chunk, rest = append(c.chunk, rest[:n]...), rest[n:]
		if err := c.cut(); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func (c *cutter) cut() error {
	chunk := c.chunk
	if c.chunk = chunk[:0]; len(chunk) == 0 {
		return nil
	}
	c.extents = append(c.extents, tree.Extent{Digest: tree.Sum(chunk), Size: int64(len(chunk))})
	return c.to.intake.add(chunk)
}

// Attach gives a checkpoint the attachments that fill adds, and the Beside that it
// returns, as durably as Save and within the limits in o. If it fails, the store
// is as it was. It may call fill twice.
func (s *Store) Attach(ctx context.Context, c *Checkpoint, o SaveOptions, fill func(*Attachments) (Beside, error)) error {
	release, err := s.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err = s.tryAttach(ctx, c, &o, false, fill); errors.Is(err, errNewGeneration) {
		err = s.tryAttach(ctx, c, &o, true, fill)
	}
	return err
}

func (s *Store) tryAttach(ctx context.Context, c *Checkpoint, o *SaveOptions, wary bool, fill func(*Attachments) (Beside, error)) error {
	t, err := s.newTrust(c.Workspace, wary)
	if err != nil {
		return err
	}
	v := &save{SaveOptions: o, store: s, trust: t}
	v.packs = s.newPackWriter(v.checkSpace)
	defer v.packs.discard()
	a := &Attachments{s.newIntake(ctx, v.packs, t), map[string]tree.Entry{}, maxAttached}
	beside, err := fill(a)
	if err == nil {
		beside.Root, err = a.seal()
	}
	// The intake's own error comes first: it is why a write failed.
	if err = cmp.Or(a.intake.finish(), err); err != nil {
		return err
	}
	next := *c
	next.Beside, next.Added = &beside, c.Added+v.packs.total
	if err = v.packs.commit(a.intake.added(), func(tx *eventlog.Tx) error {
		tx.For(o.Sandbox)
		return v.recordAttached(tx, &next)
	}); err == nil {
		*c = next
	}
	return err
}

func (a *Attachments) seal() (tree.Digest, error) {
	files := tree.AppendListing(nil, slices.SortedFunc(maps.Values(a.entries), func(x, y tree.Entry) int { return cmp.Compare(x.Name, y.Name) }))
	root := tree.AppendListing(nil, []tree.Entry{{Name: "attached", Kind: tree.Dir, Listing: tree.Sum(files)}})
	return tree.Sum(root), cmp.Or(a.intake.add(files), a.intake.add(root))
}

func (v *save) recordAttached(tx *eventlog.Tx, c *Checkpoint) error {
	generation, err := currentGeneration(tx)
	size, sizeErr := storeSize(tx)
	if err = cmp.Or(err, sizeErr, v.checkQuota(size-v.packs.total, v.packs.total)); err != nil {
		return err
	} else if generation != v.trust.generation {
		return errNewGeneration
	}
	return c.update(tx)
}

// ReadAttached writes one of a checkpoint's attachments to w, checking each chunk first.
func (s *Store) ReadAttached(w io.Writer, c *Checkpoint, name string) error {
	var file *tree.Entry
	if roots := c.roots(); len(roots) > 1 {
		top, err := s.Loader().Root(roots[1])
		if err == nil {
			file, err = s.Loader().Lookup(top, name)
		}
		if err != nil {
			return err
		}
	}
	if file == nil {
		return fault.New(fault.NotFound, "checkpoint %s has no %s", c.ID, name)
	}
	return s.WriteFile(w, file)
}

// FindDurable returns the durable checkpoint with this very id, in any workspace, or nil.
func (s *Store) FindDurable(id string) (found *Checkpoint, err error) {
	err = s.db.Read(func(tx *eventlog.Tx) error {
		list, err := selectCheckpoints(tx, `WHERE id = ?`, id)
		if len(list) == 1 && list[0].Beside != nil && list[0].Beside.Durable {
			found = &list[0]
		}
		return err
	})
	return found, err
}

// Gone returns those of the ids that name no checkpoint.
func (s *Store) Gone(ids []string) (gone []string, err error) {
	list, _ := json.Marshal(ids)
	err = s.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM checkpoints c WHERE c.id = value)`, func(r eventlog.Row) error {
			gone = append(gone, r.Text(0))
			return nil
		}, string(list))
	})
	return gone, err
}
