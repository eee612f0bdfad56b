package engine

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on a patch, in bytes: one in a result is cut short, and a streamed one refused.
const (
	maxPatch         = 4 << 20
	maxStreamedPatch = 1 << 30
)

func (s *Sandbox) diff(ctx context.Context, p wire.DiffParams, streams Streams) (out wire.Diff, err error) {
	workspace := s.box.View().Workspace
	only, err := options.InWorkspace("path", []string{cmp.Or(string(p.Path), ".")}, workspace, workspace)
	if err != nil {
		return out, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return out, err
	}
	var d *Diff
	var to *checkpoint.Checkpoint
	from, err := s.resolve(ctx, cmp.Or(p.From, wire.Latest))
	if p.From == "" && fault.Is(err, fault.NotFound) && s.box.policy.Checkpoints.Auto {
		from, err = s.earliest(ctx)
	}
	if err == nil && p.To != "" {
		to, err = s.resolve(ctx, p.To)
	}
	if err == nil {
		d, err = s.diffFiles(ctx, from, to, only, p.All)
	}
	if release(); err != nil {
		return out, err
	}
	defer d.Close()
	if out, err = listChanges(*d); err == nil && p.Variables {
		err = s.diffVariables(ctx, from, to, &out)
	}
	if err != nil {
		return out, err
	}
	if p.Stream {
		return out, streamPatch(d, streams)
	}
	err = inlinePatch(d, &out)
	return out, err
}

// earliest returns the oldest checkpoint that is left since the sandbox started.
// If there is none, no call has written yet, and it is the present. The caller has the turn.
func (s *Sandbox) earliest(ctx context.Context) (*checkpoint.Checkpoint, error) {
	all, err := s.engine.store.List(s.box.workspace)
	if err != nil {
		return nil, err
	}
	for _, cp := range all {
		if len(cp.Only) == 0 && !cp.Time.Before(s.record.started) {
			return &cp, nil
		}
	}
	return s.present(ctx, "for a diff")
}

func listChanges(d Diff) (wire.Diff, error) {
	out := wire.Diff{ChangedFiles: len(d.leaves), HasChanges: len(d.leaves) > 0, Truncated: len(d.leaves) > wire.MaxListed, Files: []wire.DiffFile{}}
	d.leaves = d.leaves[:min(len(d.leaves), wire.MaxListed)]
	stats, err := d.Stat()
	for _, f := range stats {
		out.Files = append(out.Files, wire.DiffFile{Path: f.Path, Status: f.Status, Added: f.Added, Removed: f.Removed, Note: f.Note})
	}
	return out, err
}

func streamPatch(d *Diff, streams Streams) error {
	w := bufio.NewWriterSize(frameWriter{streams, wire.Data}, 64<<10)
	err := d.WritePatch(&boundedWriter{w, maxStreamedPatch}, patch.Options{Binary: true, Bare: true})
	if errors.Is(err, io.ErrShortWrite) {
		return fault.New(fault.TooLarge, "the patch is larger than %v", policy.Size(maxStreamedPatch)).
			WithHint("name a path, or have git ignore the large files")
	}
	return cmp.Or(err, w.Flush())
}

// boundedWriter passes on so many bytes, and then fails with io.ErrShortWrite.
type boundedWriter struct {
	to   io.Writer
	left int
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data[:min(len(data), w.left)])
	if w.left -= n; err == nil && n < len(data) {
		err = io.ErrShortWrite
	}
	return n, err
}
