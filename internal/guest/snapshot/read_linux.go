package snapshot

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxReaders bounds memory, since each may buffer a whole chunk. More would
	// only wait for the host, which hashes and compresses all that they send.
	maxReaders = 4
	// readAttempts is how often a file that keeps changing is read.
	readAttempts  = 3
	progressEvery = 100 * time.Millisecond
)

// reading is the state that the readers of one scan share.
type reading struct {
	*scan
	files, bytes atomic.Int64 // done so far
	linked       sync.Map     // from status to *sharedRead
}

// sharedRead reads a file once for all of its names.
type sharedRead struct {
	once sync.Once
	file item
	err  error
}

// readFiles gives every unread file its extents, and sends the new chunks. It
// returns the effort that this took.
func (sc *scan) readFiles(ctx context.Context, top *folder) (effort int64, _ error) {
	type job struct {
		dir  string
		file *item
	}
	var jobs []job
	var totalBytes int64
	for f := range top.all() {
		totalBytes += f.usage.unreadBytes
		for i := range f.items {
			if it := &f.items[i]; it.unread {
				sc.out.assume(it.Extents)
				jobs = append(jobs, job{f.path, it})
			}
		}
	}

	shared := &reading{scan: sc}
	defer shared.report(int64(len(jobs)), totalBytes)()
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxReaders, len(jobs)) {
		group.Go(func() error {
			r := reader{reading: shared, volumes: volumes{}}
			for n := taken.Add(1); n <= int64(len(jobs)) && ctx.Err() == nil; n = taken.Add(1) {
				j := jobs[n-1]
				path := tree.Join(j.dir, j.file.Name)
				saved, err := r.save(ctx, path)
				if saved.Name = j.file.Name; sc.amendment == nil && sc.upper.holds(path) {
					saved.ctime = 0
				}
				if err != nil {
					if saved, err = lost(j.dir, j.file.Name, err); err != nil {
						return err
					}
				}
				*j.file = saved
				r.files.Add(1)
			}
			return ctx.Err()
		})
	}
	return totalBytes + int64(len(jobs))*objectEffort, group.Wait()
}

// report sends progress until stop is called.
func (r *reading) report(totalFiles, totalBytes int64) (stop func()) {
	quit := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-quit:
				return
			case <-time.After(progressEvery):
			}
			// A failure here will meet the next object, or the result, too.
			_ = r.out.stream.SendJSON(wire.Progress, wire.ScanProgress{
				Files: r.files.Load(), TotalFiles: totalFiles,
				Bytes: min(r.bytes.Load(), totalBytes), TotalBytes: totalBytes,
			})
		}
	})
	return func() { close(quit); running.Wait() }
}

// reader saves files one after another.
type reader struct {
	*reading
	volumes  volumes
	splitter splitter
}

// save returns the item, less its name, for the file that is now at path.
func (r *reader) save(ctx context.Context, path string) (item, error) {
	fd, err := openToRead(r.root, path, 0)
	if err != nil {
		return item{}, err
	}
	defer release(fd)
	now := time.Now()
	st, err := statAt(fd, "")
	switch {
	case err != nil:
		return item{}, err
	case st.kind() != tree.File:
		return item{}, unix.ENOENT // the file is gone, and something else has its name
	case !st.linked():
		return r.read(ctx, fd, st, now)
	}
	stored, _ := r.linked.LoadOrStore(st, new(sharedRead))
	shared := stored.(*sharedRead)
	shared.once.Do(func() { shared.file, shared.err = r.read(ctx, fd, st, now) })
	return shared.file, shared.err
}

// read saves an open file whose status, taken after when, was st. A file that
// will not hold still is saved as last read, with a stamp that proves nothing.
func (r *reader) read(ctx context.Context, fd int, st status, when time.Time) (item, error) {
	for attempt := 1; ; attempt++ {
		trusted := r.volumes.stampsWrites(fd, st.dev)
		extents, err := r.splitter.split(fd, st.size, func(chunk []byte) (tree.Digest, error) {
			if err := ctx.Err(); err != nil {
				return tree.Digest{}, err
			}
			r.bytes.Add(int64(len(chunk)))
			return r.out.send(chunk)
		})
		if err != nil {
			return item{}, err
		}
		it := item{
			Entry:  tree.Entry{Kind: tree.File, Mode: st.mode, MTime: st.mtime, Extents: extents},
			stamp:  stamp{inode: st.inode},
			linked: st.linked(),
		}
		now := time.Now()
		after, err := statAt(fd, "")
		if err != nil {
			return item{}, err
		}
		steady := st.sameVersion(&after)
		if steady && trusted {
			it.stamp = stampOf(&st, when)
		}
		if steady || attempt == readAttempts {
			return it, nil
		}
		st, when = after, now
	}
}
