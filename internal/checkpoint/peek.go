package checkpoint

import (
	"context"
	"fmt"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Peek has the guest scan, and keeps only the folders' listings, in memory. It
// tells whether files are as they were saved without storing a byte of them.
func Peek(ctx context.Context, conn *wire.Conn, scan wire.ScanParams) (tree.Loader, *tree.Entry, error) {
	listings, allowed := map[tree.Digest][]tree.Entry{}, newAllowances(scan)
	result, err := converse(ctx, conn, wire.Scan, scan, func(*wire.Stream) error { return nil }, func(_ *wire.Stream, kind wire.Kind, data []byte) error {
		if kind != wire.Object {
			return nil
		}
		listing, err := tree.DecodeListing(data)
		if err != nil { // a chunk of a file
			return allowed.objects.spend(1)
		}
		listings[tree.Sum(data)] = listing
		return allowed.entries.spend(1 + len(listing))
	})
	if err != nil {
		return nil, nil, err
	}
	load := tree.Loader(func(d tree.Digest) ([]tree.Entry, error) {
		if listing, ok := listings[d]; ok {
			return listing, nil
		}
		return nil, fmt.Errorf("the sandbox did not send listing %.12s", d)
	})
	root, err := load.Root(result.Root)
	return load, root, err
}
