package checkpoint

import (
	"context"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Objects are handled in batches, each of which costs one transaction and one write.
const (
	batchBytes   = 512 << 10
	batchObjects = 512
)

// tinyBatch is the size below which an incremental save is not compressed. It is
// mostly digests, and would give back less than a page for a fifth of its time.
const tinyBatch = 16 << 10

// intake hashes the objects of one save as they arrive, and packs the new ones.
// One goroutine calls add and then finish.
type intake struct {
	store *Store
	packs *packWriter
	trust *trust

	ctx     context.Context // ends when a worker fails
	group   *errgroup.Group
	filling *batch
	full    chan *batch
	empty   chan *batch // a fixed number circulate, which bounds memory

	mu   sync.Mutex               // guards seen until finish returns
	seen map[tree.Digest]location // every object received; nowhere while a worker has it
}

type batch struct {
	data []byte
	ends []int // of each object in data
}

func (s *Store) newIntake(ctx context.Context, packs *packWriter, t *trust) *intake {
	n := workers()
	in := &intake{
		store: s, packs: packs, trust: t,
		filling: new(batch), full: make(chan *batch, n+1), empty: make(chan *batch, n+1),
		seen: map[tree.Digest]location{},
	}
	in.group, in.ctx = errgroup.WithContext(ctx)
	for range n {
		in.empty <- new(batch)
		in.group.Go(in.work)
	}
	return in
}

// add takes a copy of an object.
func (in *intake) add(data []byte) error {
	b := in.filling
	b.data = append(b.data, data...)
	b.ends = append(b.ends, len(b.data))
	if len(b.data) < batchBytes && len(b.ends) < batchObjects {
		return nil
	}
	in.full <- b
	select {
	case in.filling = <-in.empty:
		return nil
	case <-in.ctx.Done():
		in.filling = new(batch)
		return context.Cause(in.ctx)
	}
}

// finish waits until every object has a location, and ends the workers.
func (in *intake) finish() error {
	in.full <- in.filling
	close(in.full)
	return in.group.Wait()
}

// added returns the objects that were new to the store.
func (in *intake) added() []object {
	objects := make([]object, 0, len(in.seen))
	for digest, l := range in.seen {
		if _, ours := in.packs.sizes[l.pack]; ours {
			objects = append(objects, object{digest, l})
		}
	}
	return objects
}

func (in *intake) work() error {
	w := packer{intake: in, reader: in.store.newReader()}
	defer w.close()
	for b := range in.full {
		if in.ctx.Err() != nil {
			return context.Cause(in.ctx)
		}
		if err := w.pack(b); err != nil {
			return err
		}
		b.data, b.ends = b.data[:0], b.ends[:0]
		in.empty <- b
	}
	return nil
}

// claim reports whether the caller is the first to meet the object.
func (in *intake) claim(d tree.Digest) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, taken := in.seen[d]
	if !taken {
		in.seen[d] = location{}
	}
	return !taken
}

func (in *intake) settle(objects ...object) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, o := range objects {
		in.seen[o.digest] = o.location
	}
}

// packer is the state of one of an intake's workers.
type packer struct {
	*intake
	reader     *reader
	encoder    *zstd.Encoder // made on first use: many saves add nothing
	compressed []byte
	out        records
}

func (w *packer) close() {
	w.reader.close()
	if w.encoder != nil {
		w.store.encoders.Put(w.encoder)
	}
}

func (w *packer) pack(b *batch) error {
	objects, contents := make([]object, 0, len(b.ends)), make([][]byte, 0, len(b.ends))
	start := 0
	for _, end := range b.ends {
		data := b.data[start:end]
		if d := tree.Sum(data); w.claim(d) {
			objects, contents = append(objects, object{digest: d}), append(contents, data)
		}
		start = end
	}
	if err := w.store.locate(objects); err != nil {
		return err
	}
	w.out.reset()
	for i, o := range objects {
		have, err := w.has(o)
		switch {
		case err != nil:
		case have:
			w.settle(o)
		case w.packs.mayInline && len(b.data) < tinyBatch:
			w.out.add(object{o.digest, location{size: uint32(len(contents[i]))}}, contents[i])
		default:
			err = w.compress(o.digest, contents[i])
		}
		if err != nil {
			return err
		}
	}
	if err := w.packs.write(&w.out); err != nil {
		return err
	}
	w.settle(w.out.objects...)
	return nil
}

// has reports whether the store has a copy of o that can be relied on.
func (w *packer) has(o object) (bool, error) {
	if !w.trust.onDisk(o.location) {
		return false, nil
	}
	if !w.trust.wary {
		return true, nil
	}
	_, err := w.reader.read(o)
	if fault.Is(err, fault.Damaged) {
		return false, nil
	}
	return err == nil, err
}

func (w *packer) compress(d tree.Digest, data []byte) (err error) {
	if w.encoder == nil {
		w.encoder, _ = w.store.encoders.Get().(*zstd.Encoder)
	}
	if w.encoder == nil {
		if w.encoder, err = newEncoder(); err != nil {
			return err
		}
	}
	o := object{d, location{size: uint32(len(data))}}
	if w.compressed = w.encoder.EncodeAll(data, w.compressed[:0]); len(w.compressed) < len(data) {
		data = w.compressed
	}
	w.out.add(o, data)
	return nil
}
