package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

// A pack is packMagic and then records. A record is the object's size and the
// number of bytes that follow, each as 32 big-endian bits, and those bytes: one
// zstd frame if they are fewer than the size, or else the object itself. So the
// index could be rebuilt from the packs alone.
const (
	packMagic    = "redoubt pack 1\n"
	recordHeader = 8

	// defaultPackSize is where a pack ends and the next begins. It is also about
	// the most free space that Collect needs.
	defaultPackSize = 32 << 20

	// maxInline is the largest pack that may lie in its row of the database. It is
	// then durable with its transaction, for one fsync in place of three.
	maxInline = 64 << 10
)

// packID is random, so that processes need not agree on the next one. It is
// positive for a file, and negative for a pack in the database.
type packID int64

func newPackID() packID { return packID(rand.Int64N(math.MaxInt64) + 1) }

func (id packID) inline() bool { return id < 0 }

func (id packID) String() string { return fmt.Sprintf("%016x", int64(id)) }

func parsePackID(name string) (packID, bool) {
	n, err := strconv.ParseUint(name, 16, 63)
	return packID(n), err == nil && len(name) == 16
}

func (s *Store) packPath(id packID) string { return s.path(packsDir, id.String()) }

func newEncoder() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20),
		zstd.WithLowerEncoderMem(true),
		zstd.WithEncoderCRC(false)) // the digest is the checksum
}

// records gathers objects for one write to a pack.
type records struct {
	data    []byte
	objects []object // with starts relative to data, until they are written
}

func (r *records) reset() { r.data, r.objects = r.data[:0], r.objects[:0] }

// add appends the stored form of an object of o.size bytes.
func (r *records) add(o object, stored []byte) {
	o.start, o.stored = int64(len(r.data))+recordHeader, uint32(len(stored))
	r.data = binary.BigEndian.AppendUint32(r.data, o.size)
	r.data = binary.BigEndian.AppendUint32(r.data, o.stored)
	r.data = append(r.data, stored...)
	r.objects = append(r.objects, o)
}

// place completes the objects' locations.
func (r *records) place(id packID, start int64) {
	for i := range r.objects {
		r.objects[i].pack = id
		r.objects[i].start += start
	}
}

type inlinePack struct {
	id   packID
	data []byte
}

// packWriter writes new packs, which join the store together or not at all.
// Defer discard; call write from any number of goroutines, and then commit.
type packWriter struct {
	store   *Store
	allow   func(total, more int64) error // may be nil
	syncing errgroup.Group                // full packs go to disk while the next is written

	mayInline  bool
	durability eventlog.Durability

	mu      sync.Mutex // guards the rest
	file    *os.File   // the pack being filled, if any
	current packID
	sizes   map[packID]int64
	total   int64
	inlined inlinePack
}

func (s *Store) newPackWriter(allow func(total, more int64) error) *packWriter {
	return &packWriter{store: s, allow: allow, durability: eventlog.Durable, sizes: map[packID]int64{}}
}

// newReader returns a reader that also sees all that has been written so far.
func (w *packWriter) newReader() *reader {
	r := w.store.newReader()
	r.uncommitted = w.inlined
	return r
}

// write appends the records to a pack, and completes their locations.
func (w *packWriter) write(r *records) error {
	if len(r.objects) == 0 {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if more := int64(len(r.data)); w.allow != nil {
		if err := w.allow(w.total+more, more); err != nil {
			return err
		}
	}
	if w.mayInline && w.total == 0 && len(r.data) <= maxInline {
		w.inlined = inlinePack{-newPackID(), append([]byte(packMagic), r.data...)}
		w.total = int64(len(w.inlined.data))
		w.sizes[w.inlined.id] = w.total
		r.place(w.inlined.id, int64(len(packMagic)))
		return nil
	}
	if w.file == nil {
		if err := w.begin(); err != nil {
			return err
		}
	}
	r.place(w.current, w.sizes[w.current])
	if err := w.append(r.data); err != nil {
		return err
	}
	if w.sizes[w.current] >= w.store.packSize {
		w.seal()
	}
	return nil
}

func (w *packWriter) begin() error {
	id := newPackID()
	f, err := os.OpenFile(w.store.packPath(id), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return classify(err)
	}
	w.file, w.current = f, id
	return w.append([]byte(packMagic))
}

func (w *packWriter) append(data []byte) error {
	n, err := w.file.Write(data)
	w.sizes[w.current] += int64(n)
	w.total += int64(n)
	return classify(err)
}

func (w *packWriter) seal() {
	if f := w.file; f != nil {
		w.file = nil
		w.syncing.Go(func() error { return errors.Join(f.Sync(), f.Close()) })
	}
}

// commit puts the packs on disk, and only then names them and their objects in
// one transaction, which also runs fn.
func (w *packWriter) commit(objects []object, fn func(*eventlog.Tx) error) error {
	if w.current != 0 {
		w.seal()
		dirErr := syncDir(w.store.path(packsDir))
		if err := errors.Join(w.syncing.Wait(), dirErr); err != nil {
			return classify(err)
		}
	}
	committing := false
	err := w.store.db.Write(w.durability, func(tx *eventlog.Tx) error {
		for id, size := range w.sizes {
			var data any
			if id.inline() {
				data = w.inlined.data
			}
			if err := tx.Exec(`INSERT INTO packs (id, size, data) VALUES (?, ?, ?)`, int64(id), size, data); err != nil {
				return err
			}
		}
		if err := putObjects(tx, objects); err != nil {
			return err
		}
		err := fn(tx)
		committing = err == nil
		return err
	})
	// A commit that reports an I/O error may have reached the disk all the same,
	// so its packs must stay. If it did not, they are leftovers for Collect.
	if committing && (err == nil || eventlog.MayHaveCommitted(err)) {
		w.sizes = nil
	}
	return err
}

// discard removes the packs, unless they were committed.
func (w *packWriter) discard() {
	if w.file != nil {
		_ = w.file.Close()
	}
	_ = w.syncing.Wait()
	for id := range w.sizes {
		if !id.inline() {
			_ = os.Remove(w.store.packPath(id)) // or else Collect will
		}
	}
}
