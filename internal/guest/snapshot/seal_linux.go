package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// summary is what a scan reports besides the tree.
type summary struct {
	files, folders, bytes int64
	skipped               []wire.Skipped
}

func (s *summary) add(dir string, items []item) {
	for i := range items {
		it := &items[i]
		if s.count(&it.Entry, 1); it.Kind == tree.Omitted {
			s.skipped = append(s.skipped, wire.Skipped{Path: wire.Text(tree.Join(dir, it.Name)), Why: it.Target})
		}
	}
}

func (s *summary) count(e *tree.Entry, times int64) {
	switch e.Kind {
	case tree.File, tree.Symlink, tree.FIFO:
		s.files += times
		s.bytes += times * e.Size()
	case tree.Dir:
		s.folders += times
	case tree.Omitted:
	}
}

// sealer turns folders into listings, and into the next cache.
type sealer struct {
	*scan
	summary
	next *nextCache

	listing []tree.Entry // scratch
	encoded []byte       // scratch
}

// seal sends the listings that are new, and returns the result and the next cache.
func (sc *scan) seal(top *folder) (wire.ScanResult, *nextCache, error) {
	s := sealer{scan: sc, next: newNextCache(sc.cache, int(sc.budget.folders.Load()))}
	if sc.amendment != nil {
		s.summary = sc.amendment.kept
	}
	if err := s.sealFolder(top); err != nil {
		return wire.ScanResult{}, nil, err
	}
	top.self.Name = tree.RootName
	root, err := s.sendListing([]item{top.self}, sc.cache[""])
	if err != nil {
		return wire.ScanResult{}, nil, err
	}
	s.next.add(&record{listing: root}, sc.cache[""])
	slices.SortFunc(s.skipped, func(a, b wire.Skipped) int { return cmp.Compare(a.Path, b.Path) })
	return wire.ScanResult{
		Root:         root,
		Files:        s.files,
		Folders:      s.folders,
		Bytes:        s.bytes,
		Skipped:      s.skipped,
		SkippedTotal: len(s.skipped),
	}, s.next, nil
}

// sealFolder sets the Listing of f, and of every folder below it.
func (s *sealer) sealFolder(f *folder) error {
	if f.marked != nil && len(f.marked.below) == 0 && f.path != "." {
		f.self.Listing = f.was.Listing
		return nil
	}
	reuse := f.intact
	for _, sub := range f.subs {
		if sub.self.Kind == tree.Dir {
			if err := s.sealFolder(sub); err != nil {
				return err
			}
		}
		reuse = reuse && tree.Identical(&sub.self.Entry, &sub.was)
	}
	r := f.cached
	if reuse {
		s.files += f.summary.files
		s.folders += f.summary.folders
		s.bytes += f.summary.bytes
		s.skipped = append(s.skipped, f.summary.skipped...)
	} else {
		var err error
		if r, err = s.rebuild(f); err != nil {
			return fmt.Errorf("save %q: %w", f.path, err)
		}
	}
	f.self.Listing = r.listing
	s.next.add(r, f.cached)
	return nil
}

// rebuild returns the record of a changed folder.
func (s *sealer) rebuild(f *folder) (_ *record, err error) {
	items := f.items
	f.items = nil
	if f.intact {
		if items, err = f.cached.decodeItems(nil); err != nil {
			return nil, err
		}
	}
	for _, sub := range f.subs {
		items[sub.index] = sub.self
	}
	r := &record{path: f.path, stamp: f.stamp, mtime: f.self.MTime}
	found := len(items)
	if items = slices.DeleteFunc(items, func(it item) bool { return it.Kind == 0 }); len(items) < found {
		r.ctime = 0 // the name may be back next time: a folder above may only have moved
	}
	if s.add(f.path, items); f.marked != nil {
		items = f.marked.merge(items)
	}
	if r.listing, err = s.sendListing(items, f.cached); err != nil {
		return nil, err
	}
	s.encoded = appendItems(s.encoded[:0], items, r.dev)
	r.items = slices.Clone(s.encoded)
	return r, nil
}

// sendListing sends the listing of items, unless the cached record names it.
func (s *sealer) sendListing(items []item, cached *record) (tree.Digest, error) {
	s.listing = s.listing[:0]
	for i := range items {
		if e := &items[i].Entry; e.Kind != tree.Omitted || e.Target != tree.WhySocket && e.Target != tree.WhyDevice {
			s.listing = append(s.listing, *e)
		}
	}
	if cached != nil {
		s.out.claim(cached.listing)
	}
	s.encoded = tree.AppendListing(s.encoded[:0], s.listing)
	return s.out.send(s.encoded)
}
