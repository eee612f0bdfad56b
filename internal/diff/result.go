package diff

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on a patch, in bytes: one in a result is cut short, and a streamed one refused.
const (
	maxPatch         = 4 << 20
	maxStreamedPatch = 1 << 30
)

// List returns the result of wire.DiffFiles, without its patch.
func (d Diff) List() (wire.Diff, error) {
	out := wire.Diff{ChangedFiles: len(d.Leaves), HasChanges: len(d.Leaves) > 0, Truncated: len(d.Leaves) > wire.MaxListed, Files: []wire.DiffFile{}}
	d.Leaves = d.Leaves[:min(len(d.Leaves), wire.MaxListed)]
	stats, err := d.Stat()
	for _, f := range stats {
		out.Files = append(out.Files, wire.DiffFile{Path: f.Path, Status: f.Status, Added: f.Added, Removed: f.Removed, Note: f.Note})
	}
	return out, err
}

// Inline gives a result as many whole lines of the patch as it holds.
func (d *Diff) Inline(out *wire.Diff) error {
	var text bytes.Buffer
	err := d.WritePatch(capture.Limit(&text, maxPatch), patch.Options{})
	if errors.Is(err, io.ErrShortWrite) {
		text.Truncate(bytes.LastIndexByte(text.Bytes(), '\n') + 1)
		out.Truncated, err = true, nil
	}
	out.Diff = wire.Text(text.String())
	return err
}

// Stream writes the whole patch, for git apply.
func (d *Diff) Stream(to io.Writer) error {
	w := bufio.NewWriterSize(to, 64<<10)
	err := d.WritePatch(capture.Limit(w, maxStreamedPatch), patch.Options{Binary: true, Bare: true})
	if errors.Is(err, io.ErrShortWrite) {
		return fault.New(fault.TooLarge, "the patch is larger than %v", policy.Size(maxStreamedPatch)).
			WithHint("name a path, or have git ignore the large files")
	}
	return cmp.Or(err, w.Flush())
}
