package checkpoint

import (
	"context"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Loader returns a source of listings, each checked against its hash.
func (s *Store) Loader() tree.Loader { return s.load }

func (s *Store) load(d tree.Digest) ([]tree.Entry, error) {
	if listing, ok := s.listings.get(d); ok {
		return listing, nil
	}
	release, err := s.Hold(context.Background())
	if err != nil {
		return nil, err
	}
	defer release()
	objects := []object{{digest: d}}
	if err := s.locate(objects); err != nil {
		return nil, err
	}
	r := s.newReader()
	defer r.close()
	listing, err := r.listing(objects[0])
	if err != nil {
		return nil, err
	}
	s.listings.put(d, listing, int(objects[0].size))
	return listing, nil
}

const (
	listingCacheBytes = 16 << 20
	entryBytes        = 136 // roughly what a tree.Entry takes, apart from what it points to
)

// listingCache keeps the listings last loaded. When the newer half is full, it
// replaces the older. Being here says nothing of whether a listing is still stored.
type listingCache struct {
	mu           sync.Mutex
	newer, older map[tree.Digest][]tree.Entry
	bytes        int // in newer
}

func (c *listingCache) get(d tree.Digest) ([]tree.Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	listing, ok := c.newer[d]
	if !ok {
		listing, ok = c.older[d]
	}
	return listing, ok
}

func (c *listingCache) put(d tree.Digest, listing []tree.Entry, encodedSize int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer == nil || c.bytes >= listingCacheBytes/2 {
		c.newer, c.older, c.bytes = map[tree.Digest][]tree.Entry{}, c.newer, 0
	}
	c.newer[d] = listing
	c.bytes += encodedSize + len(listing)*entryBytes
}
