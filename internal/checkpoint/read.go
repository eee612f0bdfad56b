package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

const (
	maxOpenPacks = 16

	// decodeSlack is spare room that lets the decoder use its faster loop.
	decodeSlack = 16
)

func newDecoder() (*zstd.Decoder, error) {
	return zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(workers()),
		zstd.WithDecoderMaxMemory(tree.MaxListing+decodeSlack),
		zstd.WithDecodeAllCapLimit(true))
}

func damaged(d tree.Digest, what string) error {
	return fault.New(fault.Damaged, "saved object %.12s %s", d, what).WithHint("run `redoubt fsck`")
}

// reader reads objects for one goroutine, which holds the store and closes the reader.
type reader struct {
	store *Store
	packs map[packID]*os.File
	// The pack last read from the database, and one that is on its way there.
	inline, uncommitted inlinePack

	// The object last read, as its pack has it and decompressed.
	stored, plain []byte
}

func (s *Store) newReader() *reader { return &reader{store: s, packs: map[packID]*os.File{}} }

func (r *reader) close() {
	for _, f := range r.packs {
		_ = f.Close()
	}
	clear(r.packs)
}

// read returns an object's bytes, which match its digest and are valid until the
// next read. The error is a fault.Damaged only if the object itself is at fault,
// as callers may then forget it: being out of descriptors, say, is not damage.
func (r *reader) read(o object) ([]byte, error) {
	if !o.found() {
		return nil, damaged(o.digest, "is missing")
	}
	if o.start < 0 || o.stored > o.size || o.size > tree.MaxListing {
		return nil, damaged(o.digest, "is indexed wrongly")
	}
	switch err := r.fetch(o.location); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, damaged(o.digest, "is in a pack that is missing")
	case errors.Is(err, io.EOF):
		return nil, damaged(o.digest, "is in a pack that was cut short")
	case errors.Is(err, syscall.EIO):
		return nil, damaged(o.digest, "cannot be read from the disk")
	case err != nil:
		return nil, err
	}
	data := r.stored
	if o.stored < o.size {
		decoder, err := r.store.decoder()
		if err != nil {
			return nil, err
		}
		r.plain = slices.Grow(r.plain[:0], int(o.size)+decodeSlack)
		if data, err = decoder.DecodeAll(r.stored, r.plain); err != nil {
			return nil, damaged(o.digest, "cannot be decompressed")
		}
	}
	if len(data) != int(o.size) || tree.Sum(data) != o.digest {
		return nil, damaged(o.digest, "does not match its hash")
	}
	return data, nil
}

func (r *reader) fetch(l location) (err error) {
	r.stored = slices.Grow(r.stored[:0], int(l.stored))[:l.stored]
	if l.pack.inline() {
		return r.fetchInline(l)
	}
	f := r.packs[l.pack]
	if f == nil {
		if len(r.packs) == maxOpenPacks {
			r.close()
		}
		if f, err = os.Open(r.store.packPath(l.pack)); err != nil {
			return err
		}
		r.packs[l.pack] = f
	}
	_, err = f.ReadAt(r.stored, l.start)
	return err
}

func (r *reader) fetchInline(l location) error {
	pack := &r.inline
	if l.pack == r.uncommitted.id {
		pack = &r.uncommitted
	} else if l.pack != pack.id {
		err := r.store.db.Read(func(tx *eventlog.Tx) error {
			return tx.Query(`SELECT data FROM packs WHERE id = ?`, func(row eventlog.Row) error {
				r.inline = inlinePack{l.pack, bytes.Clone(row.Blob(0))}
				return nil
			}, int64(l.pack))
		})
		if err != nil || r.inline.id != l.pack {
			return cmp.Or(err, fs.ErrNotExist)
		}
	}
	if copy(r.stored, pack.data[min(l.start, int64(len(pack.data))):]) < len(r.stored) {
		return io.EOF
	}
	return nil
}

// listing reads an object that a committed checkpoint names as a listing.
func (r *reader) listing(o object) ([]tree.Entry, error) {
	data, err := r.read(o)
	if err != nil {
		return nil, err
	}
	listing, err := tree.DecodeListing(data)
	if err != nil {
		return nil, damaged(o.digest, "is not a listing")
	}
	return listing, nil
}

// chunks passes each extent of a file to visit with its bytes, or with nil if it
// is a run of zeros.
func (r *reader) chunks(e *tree.Entry, visit func(tree.Extent, []byte) error) error {
	objects := appendChunks(nil, e)
	if err := r.store.locate(objects); err != nil {
		return err
	}
	for _, x := range e.Extents {
		var data []byte
		if !x.Digest.IsZero() {
			var err error
			if data, err = r.read(objects[0]); err != nil {
				return err
			}
			if objects = objects[1:]; int64(len(data)) != x.Size {
				return damaged(x.Digest, "has the wrong size")
			}
		}
		if err := visit(x, data); err != nil {
			return err
		}
	}
	return nil
}

// appendChunks appends the objects that a file is made of, not yet located.
func appendChunks(objects []object, e *tree.Entry) []object {
	for _, x := range e.Extents {
		if !x.Digest.IsZero() {
			objects = append(objects, object{digest: x.Digest})
		}
	}
	return objects
}

// casualties are damaged objects, each with what is wrong with it.
type casualties map[tree.Digest]casualty

type casualty struct {
	location
	err error
}

// scrub reads objects, on several cores and in the order that they lie on disk,
// and returns those that are damaged.
func (s *Store) scrub(ctx context.Context, objects []object) (casualties, error) {
	objects = slices.Clone(objects)
	slices.SortFunc(objects, byLocation)
	var (
		next atomic.Int64
		mu   sync.Mutex // guards lost
		lost = casualties{}
	)
	group, ctx := errgroup.WithContext(ctx)
	for range min(workers(), len(objects)) {
		group.Go(func() error {
			r := s.newReader()
			defer r.close()
			for ctx.Err() == nil {
				i := next.Add(1) - 1
				if i >= int64(len(objects)) {
					return nil
				}
				if _, err := r.read(objects[i]); fault.Is(err, fault.Damaged) {
					mu.Lock()
					lost[objects[i].digest] = casualty{objects[i].location, err}
					mu.Unlock()
				} else if err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return lost, group.Wait()
}
