package snapshot

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

const (
	maxWalkers = 8
	// chargeEvery is how many names of one folder may pass between checks of the limits.
	chargeEvery = 1024
)

// walk looks at every name in the workspace, or at those marked, and reads no file.
// A walker holds one descriptor, however deep the tree: it opens each folder from the root.
func (sc *scan) walk(ctx context.Context, marked *mark) (*folder, error) {
	top := &folder{path: ".", narrow: sc.filter.narrows("."), marked: marked}
	todo := newBacklog(top)
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxWalkers) {
		group.Go(func() error {
			defer todo.close()
			w := walker{scan: sc}
			for f := todo.take(); f != nil && ctx.Err() == nil; f = todo.take() {
				if err := w.visit(f); err != nil {
					return err
				}
				todo.finish(f)
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	if errors.Is(err, errOverBudget) {
		err = sc.budget.refusal(top)
	}
	return top, err
}

// backlog is the folders that have been found and not yet visited.
type backlog struct {
	mu         sync.Mutex
	changed    sync.Cond
	stack      []*folder
	unfinished int // on the stack or being visited
	closed     bool
}

func newBacklog(top *folder) *backlog {
	b := &backlog{stack: []*folder{top}, unfinished: 1}
	b.changed.L = &b.mu
	return b
}

// take waits for a folder to visit. It returns nil when the walk is over.
func (b *backlog) take() *folder {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.closed && b.unfinished > 0 {
		if last := len(b.stack) - 1; last >= 0 {
			f := b.stack[last]
			b.stack = b.stack[:last]
			return f
		}
		b.changed.Wait()
	}
	return nil
}

// finish replaces a visited folder with its subfolders.
func (b *backlog) finish(f *folder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stack = append(b.stack, f.subs...)
	b.unfinished += len(f.subs) - 1
	b.changed.Broadcast()
}

func (b *backlog) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
}

// walker visits folders one after another, reusing its buffers.
type walker struct {
	*scan
	cached, found []item
}

func (w *walker) visit(f *folder) error {
	// Most folders need not be listed again, and O_PATH is the cheaper way to hold one.
	fd, err := openBeneath(w.root, f.path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return f.lose(err)
	}
	defer release(fd)
	before, sameNames, err := w.list(f, fd)
	if err != nil {
		return f.lose(err)
	}

	f.intact, w.found = sameNames, w.found[:0]
	var charged usage
	for i := range before {
		old := &before[i]
		it, size, err := w.examine(f, fd, old, sameNames)
		if err != nil {
			return err
		}
		f.intact = f.intact && it.matches(old)
		if f.narrow && !w.filter.admits(f.path, &it) {
			continue
		}
		if it.Kind == tree.Dir {
			path := tree.Join(f.path, it.Name)
			narrow := f.narrow && w.filter.narrows(path)
			f.subs = append(f.subs, &folder{path: path, narrow: narrow, index: len(w.found), was: old.Entry, marked: f.marked.inner(&old.Entry)})
		}
		w.found = append(w.found, it)
		f.usage.count(&it, size)
		if len(w.found)%chargeEvery == 0 {
			if err := w.budget.charge(&f.usage, &charged); err != nil {
				return err
			}
		}
	}
	if f.intact {
		f.summary.add(f.path, w.found)
	} else {
		f.items = slices.Clone(w.found)
	}
	return w.budget.charge(&f.usage, &charged)
}

// lose settles a folder that could not be opened or listed.
func (f *folder) lose(cause error) (err error) {
	if f.path == "." {
		return fmt.Errorf("read the workspace: %w", cause)
	}
	dir, name := splitPath(f.path)
	f.self, err = lost(dir, name, cause)
	return err
}

// list describes the open folder itself, and returns an item for each name in it
// with what the cache knows of that name. If the folder is unchanged, so are its
// names, and it is not read.
func (w *walker) list(f *folder, fd int) (items []item, sameNames bool, err error) {
	st, err := statAt(fd, "")
	if err != nil {
		return nil, false, err
	}
	_, name := splitPath(f.path)
	f.self.Entry = tree.Entry{Name: name, Kind: tree.Dir, Mode: st.mode, MTime: st.mtime}
	f.stamp = stampOf(&st, w.started)
	w.meet(&st)
	if w.journal != nil && f.marked == nil {
		if err := w.journal.watch(f.path, fd); err != nil {
			return nil, false, err
		}
	}

	var known []item
	if r := w.cache[f.path]; r != nil {
		if w.cached, err = r.decodeItems(w.cached); err == nil {
			f.cached, known = r, w.cached
			if r.vouchesFor(&st) && r.mtime == st.mtime {
				return known, true, nil
			}
		}
	}
	readable, err := openToRead(fd, ".", unix.O_DIRECTORY)
	if err != nil {
		return nil, false, err
	}
	defer release(readable)
	if f.marked != nil { // it was opened to learn that it still can be
		return f.marked.items(), false, nil
	}
	names, err := readNames(readable)
	items = make([]item, len(names))
	for i, name := range names {
		items[i] = findItem(known, name)
	}
	return items, false, err
}

// examine returns what a name in the open folder is now, and the space it takes.
func (w *walker) examine(f *folder, fd int, old *item, sameNames bool) (item, int64, error) {
	dir, name := f.path, old.Name
	if why := w.filter.whyOmit(dir, name); why != "" {
		if f.marked != nil { // a mark, unlike a listing, does not say that the name exists
			if _, err := statAt(fd, name); isGone(err) {
				return item{}, 0, nil
			}
		}
		return omitted(name, why), 0, nil
	}
	if sameNames && old.Kind == tree.Dir { // its own visit will describe it
		return item{Entry: tree.Entry{Name: name, Kind: tree.Dir}}, 0, nil
	}
	st, err := statAt(fd, name)
	if err != nil {
		it, err := lost(dir, name, err)
		return it, 0, err
	}
	if st.dev == w.masks && st.dev != w.device {
		return omitted(name, tree.WhyHidden), 0, nil
	}
	w.meet(&st)

	it := item{Entry: tree.Entry{Name: name, Kind: st.kind(), Mode: st.mode, MTime: st.mtime}}
	unchanged := old.Kind == it.Kind && old.vouchesFor(&st) && old.MTime == st.mtime
	switch st.format {
	case unix.S_IFREG:
		it.Extents, it.stamp, it.linked = old.Extents, old.stamp, st.linked()
		it.unread = !unchanged || old.Size() != st.size
		return it, st.allocated, nil
	case unix.S_IFLNK:
		it.Target, it.stamp = old.Target, stampOf(&st, w.started)
		if !unchanged {
			if it.Target, err = readLink(fd, name); err != nil {
				it, err = lost(dir, name, err)
			}
		}
	case unix.S_IFSOCK:
		it = omitted(name, tree.WhySocket)
	case unix.S_IFCHR, unix.S_IFBLK:
		it = omitted(name, tree.WhyDevice)
	}
	return it, 0, err
}

// meet notes what about an inode the journal cannot follow.
func (w *walker) meet(st *status) {
	if st.dev != w.device {
		w.otherDevice.Store(true)
	}
	if w.amendment != nil && st.linked() && st.kind() != tree.Dir {
		w.amendment.meet(st)
	}
}

// matches reports whether the cached item can stand for this one. Subfolders
// and hard links are settled only when the whole tree is known.
func (it *item) matches(old *item) bool {
	if it.Kind == tree.Dir {
		return old.Kind == tree.Dir
	}
	return !it.unread && !it.linked && it.stamp == old.stamp && tree.Identical(&it.Entry, &old.Entry)
}
