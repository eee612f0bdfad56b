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
		if err := allowed.frame(kind, data); err != nil || kind != wire.Object {
			return err
		}
		listing, err := allowed.decode(data)
		if err != nil {
			return nil //nolint:nilerr // a chunk of a file
		}
		listings[tree.Sum(data)] = listing
		return allowed.listed("", listing)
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
	if err == nil {
		err = unfold(load, ".", root, new(newAllowances(scan)))
	}
	return load, root, err
}

// unfold checks that a folder is whole, and of a size that its caller can walk.
func unfold(load tree.Loader, path string, dir *tree.Entry, allowed *allowances) error {
	if len(path) > tree.MaxPath {
		return errTooDeep()
	}
	listing, err := load.Children(dir)
	if err == nil {
		err = allowed.listed(path, listing)
	}
	for i := 0; i < len(listing) && err == nil; i++ {
		if e := &listing[i]; e.Kind == tree.Dir {
			err = unfold(load, tree.Join(path, e.Name), e, allowed)
		}
	}
	return err
}
