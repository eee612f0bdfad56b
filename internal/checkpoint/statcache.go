package checkpoint

import (
	"io"
	"os"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A stat cache is the guest's note of which files it need not read again. The
// host keeps one for each workspace, in a file that it neither parses nor syncs.
// Nothing rests on it: the guest checksums it, and a save that finds it naming
// lost objects starts again without. So no failure in this file is an error.

func cacheName(workspace string) string { return tree.Sum([]byte(workspace)).String() }

// sendCache sends as much of the workspace's stat cache as it can read.
func (s *Store) sendCache(stream *wire.Stream, workspace string) {
	f, err := os.Open(s.path(cachesDir, cacheName(workspace)))
	if err != nil {
		return
	}
	defer func() { _ = f.Close() }()
	piece := make([]byte, 256<<10)
	for {
		n, _ := io.ReadFull(f, piece)
		if n == 0 || stream.Send(wire.Cache, piece[:n]) != nil {
			return
		}
	}
}

// removeCaches removes the files among the stat caches that keep does not name.
func (s *Store) removeCaches(keep map[string]bool) {
	names, _ := readNames(s.path(cachesDir))
	for _, name := range names {
		if !keep[name] {
			_ = os.Remove(s.path(cachesDir, name))
		}
	}
}

// cacheWriter sets a new stat cache aside until its checkpoint is committed.
type cacheWriter struct {
	store     *Store
	file      *os.File // nil before the first piece
	discarded bool
}

func (w *cacheWriter) write(piece []byte) {
	if w.discarded {
		return
	}
	var err error
	if w.file == nil {
		_ = os.Mkdir(w.store.path(cachesDir), 0o700) // people delete folders of that name
		w.file, err = os.CreateTemp(w.store.path(cachesDir), "new.*")
	}
	if err == nil {
		_, err = w.file.Write(piece)
	}
	if err != nil {
		w.discard()
	}
}

// install makes what was written, if anything, the workspace's stat cache.
func (w *cacheWriter) install(workspace string) {
	if w.file == nil {
		return
	}
	path := w.store.path(cachesDir, cacheName(workspace))
	_ = os.Remove(path) // renaming over a file would make ext4 flush the new one
	if w.file.Close() == nil && os.Rename(w.file.Name(), path) == nil {
		w.file = nil
	}
}

func (w *cacheWriter) discard() {
	if w.file != nil {
		_ = w.file.Close()
		_ = os.Remove(w.file.Name())
	}
	w.file, w.discarded = nil, true
}
