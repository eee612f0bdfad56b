package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxPatch bounds the text of a diff, in bytes.
const maxPatch = 4 << 20

func (s *Sandbox) diff(ctx context.Context, p wire.DiffParams, _ Streams) (none wire.Diff, err error) {
	only, err := options.InWorkspace("path", []string{cmp.Or(string(p.Path), ".")}, s.box.workspace, s.box.workspace)
	if err != nil {
		return none, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	from, err := s.resolve(cmp.Or(p.From, wire.Latest))
	to, toErr := s.resolve(p.To)
	if err = cmp.Or(err, toErr); err != nil {
		return none, err
	}
	if to == "" {
		found, err := s.engine.store.Find(s.box.workspace, from)
		if err != nil {
			return none, err
		}
		present, err := s.snapshot(ctx, "for a diff", true)
		if err != nil {
			return none, err
		}
		from, to = found.ID, present.ID
		// If this fails it is one more automatic checkpoint, for retention to find.
		defer func() {
			_ = s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return s.engine.store.Drop(tx, []string{to}) })
		}()
	}
	d, err := s.engine.Diff(ctx, s.ownPolicy(), from, to)
	if err != nil {
		return none, err
	}
	defer d.Close()
	if only[0] != "." {
		d.leaves = slices.DeleteFunc(d.leaves, func(c tree.Change) bool { return !policy.Patterns(only).Covers(c.Path) })
	}
	return describeDiff(d)
}

func describeDiff(d *Diff) (wire.Diff, error) {
	out := wire.Diff{ChangedFiles: len(d.leaves), HasChanges: len(d.leaves) > 0, Truncated: len(d.leaves) > wire.MaxListed, Files: []wire.DiffFile{}}
	d.leaves = d.leaves[:min(len(d.leaves), wire.MaxListed)]
	stats, err := d.Stat()
	if err != nil {
		return out, err
	}
	for _, f := range stats {
		out.Files = append(out.Files, wire.DiffFile{Path: f.Path, Status: f.Status, Added: f.Added, Removed: f.Removed, Note: f.Note})
	}
	var text patchText
	if err = d.WritePatch(&text, patch.Options{}); errors.Is(err, io.ErrShortWrite) {
		text, out.Truncated, err = text[:bytes.LastIndexByte(text, '\n')+1], true, nil
	}
	out.Diff = wire.Text(text)
	return out, err
}

// patchText takes up to maxPatch bytes.
type patchText []byte

func (t *patchText) Write(data []byte) (int, error) {
	n := min(len(data), maxPatch-len(*t))
	if *t = append(*t, data[:n]...); n < len(data) {
		return n, io.ErrShortWrite
	}
	return n, nil
}
