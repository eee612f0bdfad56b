package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// SaveOptions describes a checkpoint to be made.
type SaveOptions struct {
	Workspace, Label string
	Auto             bool
	Scan             wire.ScanParams
	// Sandbox marks the events of the save, as eventlog.DB.For does.
	Sandbox string

	// Journal has the guest note every change from this save on. Base is then the
	// last checkpoint that such a save returned, or the one that a fork's lower layer
	// holds, and only what has changed since is looked at. If the guest or the store
	// cannot go by Base, or with Full, every file is.
	Journal, Full bool
	Base          *Checkpoint
	// SkipUnchanged returns a copy of Base if nothing differs from it, writes
	// nothing, and does not call Also.
	SkipUnchanged bool
	// Unsynced saves an fsync for a caller who makes a Durable write of its own
	// before anyone relies on the checkpoint.
	Unsynced bool

	// Quota bounds the store. MinFree is the space to leave on its disk, or a
	// twentieth of the disk if that is less. Zero means no limit.
	Quota, MinFree policy.Size

	// Progress, if set, is called on Save's goroutine.
	Progress func(wire.ScanProgress)
	// Also, if set, runs inside the transaction that commits the checkpoint, and
	// by failing undoes it. Of the Store's methods it may call only Drop.
	Also func(*eventlog.Tx, *Checkpoint) error
}

// manyObjects is how many a save may receive before its memory is worth giving back.
const manyObjects = 5000

// errNewGeneration means that objects which a save relied on may be gone.
var errNewGeneration = errors.New("damage was found in the store meanwhile")

// Save has the guest scan its workspace, and stores the result. Once it returns
// a checkpoint, that survives power loss. If it fails, the store is as it was.
func (s *Store) Save(ctx context.Context, conn *wire.Conn, o SaveOptions) (*Checkpoint, error) {
	release, err := s.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	c, err := s.trySave(ctx, conn, &o, false)
	if errors.Is(err, errIncomplete) || errors.Is(err, errNewGeneration) {
		c, err = s.trySave(ctx, conn, &o, true)
	}
	if err != nil {
		return nil, fmt.Errorf("save a checkpoint: %w", err)
	}
	return c, nil
}

// save is one try at saving a checkpoint.
type save struct {
	*SaveOptions
	store   *Store
	trust   *trust
	allowed allowances
	packs   *packWriter
	intake  *intake
	cache   cacheWriter

	request   wire.ScanParams
	sentCache bool // at the guest's request
}

func (s *Store) trySave(ctx context.Context, conn *wire.Conn, o *SaveOptions, wary bool) (*Checkpoint, error) {
	var base []string
	if o.Base != nil {
		base = append(base, o.Base.ID)
	}
	t, err := s.newTrust(o.Workspace, wary, base...)
	if err != nil {
		return nil, err
	}
	v := &save{
		SaveOptions: o, store: s, trust: t, allowed: newAllowances(o.Scan),
		cache: cacheWriter{store: s, discarded: len(o.Scan.Only) > 0},
	}
	defer v.cache.discard()
	v.packs = s.newPackWriter(v.checkSpace)
	defer v.packs.discard()
	v.request = v.params()
	if v.packs.mayInline = v.request.Base != nil || o.Unsynced; o.Unsynced {
		v.packs.durability = eventlog.Logged
	}

	result, err := v.scan(ctx, conn)
	if o.Journal && err == nil && len(v.intake.seen) > manyObjects {
		// The process will live on, and the saves that follow need next to no memory.
		defer time.AfterFunc(50*time.Millisecond, debug.FreeOSMemory)
	}
	if err != nil {
		return nil, err
	}
	if o.SkipUnchanged && v.unchanged(result) {
		v.cache.install(o.Workspace)
		c := *o.Base
		c.WhyFull = v.whyFull(result)
		return &c, nil
	}
	r := v.packs.newReader()
	defer r.close()
	walk := closure{store: s, trust: t, received: v.intake.seen, reader: r, allowed: &v.allowed}
	if err := cmp.Or(walk.check(ctx, result.Root), context.Cause(ctx)); err != nil {
		return nil, err
	}
	c := v.describe(result)
	if err := v.packs.commit(v.intake.added(), func(tx *eventlog.Tx) error { return v.record(tx, c) }); err != nil {
		return nil, err
	}
	v.cache.install(o.Workspace)
	return c, nil
}

// scan runs the guest's scan, and returns once all that it sent is in packs.
func (v *save) scan(ctx context.Context, conn *wire.Conn) (wire.ScanResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	v.intake = v.store.newIntake(ctx, v.packs, v.trust)
	// The intake's context also ends the call as soon as a worker fails.
	result, err := converse(v.intake.ctx, conn, wire.Scan, v.request, v.send, v.receive)
	if err != nil {
		cancel(err)
	}
	return result, cmp.Or(err, v.intake.finish())
}

func (v *save) send(stream *wire.Stream) error {
	if !v.trust.wary && len(v.Scan.Only) == 0 && v.request.Base == nil {
		v.store.sendCache(stream, v.Workspace)
	}
	return nil
}

func (v *save) receive(stream *wire.Stream, kind wire.Kind, data []byte) error {
	if err := v.allowed.frame(kind, data); err != nil {
		return err
	}
	switch kind {
	case wire.Ask:
		return v.answer(stream, data)
	case wire.Object:
		return v.intake.add(data)
	case wire.Cache:
		if v.store.CheckRoom(v.MinFree, int64(len(data))) != nil {
			v.cache.discard()
		}
		v.cache.write(data)
		return nil
	case wire.Progress:
		var progress wire.ScanProgress
		err := wire.Unmarshal(data, &progress)
		if err == nil && v.Progress != nil {
			v.Progress(progress)
		}
		return err
	default:
		return wire.Unexpected(kind)
	}
}

// checkSpace allows the save to write more bytes, which bring it to total.
func (v *save) checkSpace(total, more int64) error {
	if total <= smallSave {
		return nil
	}
	return cmp.Or(v.checkQuota(v.trust.size, total), v.store.CheckRoom(v.MinFree, more))
}

// Bounds on a guest's texts. A path may be skipped for being too long.
const maxPath, maxWhy = 2 * tree.MaxPath, 200

// describe makes the checkpoint's record, with what the guest said cut to size.
func (v *save) describe(result wire.ScanResult) *Checkpoint {
	c := &Checkpoint{
		ID: newID(), Workspace: v.Workspace, Label: v.Label, Auto: v.Auto,
		Time: time.Now().Round(0), Root: result.Root,
		Files: max(result.Files, 0), Folders: max(result.Folders, 0), Bytes: max(result.Bytes, 0), Added: v.packs.total,
		Hidden: v.Scan.Hidden, Exclude: v.Scan.Exclude, Only: v.Scan.Only,
		SkippedTotal: max(result.SkippedTotal, len(result.Skipped)), WhyFull: v.whyFull(result),
	}
	for _, s := range result.Skipped[:min(len(result.Skipped), wire.MaxSkipped)] {
		c.Skipped = append(c.Skipped, wire.Skipped{Path: s.Path[:min(len(s.Path), maxPath)], Why: s.Why[:min(len(s.Why), maxWhy)]})
	}
	return c
}

// record commits the checkpoint, unless others have changed what it counted on.
func (v *save) record(tx *eventlog.Tx, c *Checkpoint) error {
	generation, err := currentGeneration(tx)
	if err != nil {
		return err
	}
	if generation != v.trust.generation {
		return errNewGeneration
	}
	if c.Added > smallSave { // adding up takes a look at every pack
		size, err := storeSize(tx)
		if err = cmp.Or(err, v.checkQuota(size-c.Added, c.Added)); err != nil {
			return err
		}
	}
	tx.For(v.Sandbox)
	if err := c.insert(tx, generation); err != nil || v.Also == nil {
		return err
	}
	return v.Also(tx, c)
}
