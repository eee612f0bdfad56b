package checkpoint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// params returns what the guest is told. It gets a base only if the store vouches for that.
func (v *save) params() wire.ScanParams {
	p := v.Scan
	p.Journal, p.Full, p.Base = v.Journal && len(p.Only) == 0, v.Full, nil
	if c := v.Base; p.Journal && !v.Full && v.trustsBase() {
		p.Base = &wire.Baseline{Hidden: c.Hidden, Exclude: c.Exclude, ScanResult: wire.ScanResult{
			Root: c.Root, Files: c.Files, Folders: c.Folders, Bytes: c.Bytes, Skipped: c.Skipped, SkippedTotal: c.SkippedTotal,
		}}
	}
	return p
}

func (v *save) trustsBase() bool { return v.Base != nil && v.trust.baseID == v.Base.ID }

// unchanged reports whether Base can stand for the checkpoint that a scan would make.
func (v *save) unchanged(result wire.ScanResult) bool {
	return v.trustsBase() && result.Root == v.Base.Root && v.packs.total == 0 && len(v.Scan.Only) == 0 &&
		slices.Equal(v.Scan.Hidden, v.Base.Hidden) && slices.Equal(v.Scan.Exclude, v.Base.Exclude)
}

// whyFull says why every file was looked at, if it was.
func (v *save) whyFull(result wire.ScanResult) string {
	switch {
	case v.Full:
		return wire.FullAsked
	case v.request.Base == nil:
		return wire.FullNoBase
	}
	return result.Full[:min(len(result.Full), maxWhy)]
}

// answer sends what a scan has asked for. Folders go by their paths in the base,
// never by digest, so that a guest cannot read or probe the rest of the store.
func (v *save) answer(stream *wire.Stream, question []byte) error {
	var asked wire.Asked
	if v.request.Base == nil || v.sentCache {
		return wire.Unexpected(wire.Ask)
	}
	if err := cmp.Or(wire.Unmarshal(question, &asked), v.allowed.asked.spend(1)); err != nil {
		return err
	}
	var encoded []byte
	for _, path := range asked.Folders {
		listing, found, err := v.baseListing(path)
		if fault.Is(err, fault.Damaged) {
			return fmt.Errorf("%w: %s", errIncomplete, err.Error())
		}
		if err = cmp.Or(err, v.allowed.asked.spend(1+strings.Count(path, "/")+len(listing))); err != nil {
			return err
		}
		if encoded = encoded[:0]; found {
			encoded = tree.AppendListing(encoded, listing)
		}
		if err := stream.Queue(wire.Object, encoded); err != nil {
			return err
		}
	}
	if v.sentCache = asked.Cache; asked.Cache {
		v.store.sendCache(stream, v.Workspace)
	}
	_ = stream.Send(wire.End, nil) // if the call has ended, its reply says why
	return nil
}

func (v *save) baseListing(path string) (listing []tree.Entry, found bool, err error) {
	load := v.store.Loader()
	e, err := load.Root(v.Base.Root)
	if err == nil && path != "." {
		e, err = load.Lookup(e, path)
	}
	if err != nil {
		return nil, false, err
	}
	listing, err = load.Children(e)
	return listing, e.Is(tree.Dir), err
}
