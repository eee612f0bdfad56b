package replay

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// maxDiff bounds the diff of a step's files, and that of each of its outputs.
const maxDiff = 256 << 10

// unstable names the files that hold other files' times or inode numbers.
func unstable() policy.Patterns {
	return policy.Patterns{"**/__pycache__", "**/.git/index", "**/.git/logs"}
}

// differences returns the paths that a user would say differ. Times do not count.
func (p *Plan) differences(ctx context.Context, from, to *checkpoint.Checkpoint) ([]tree.Change, error) {
	changes, err := p.engine.Changes(ctx, from, to)
	return p.leaves(changes), err
}

func (p *Plan) leaves(changes []tree.Change) []tree.Change {
	return slices.DeleteFunc(tree.Leaves(changes), func(c tree.Change) bool { return c.Path == "." || p.ignore.Covers(c.Path) })
}

func pathsOf(changes []tree.Change) (paths []string) {
	for _, c := range changes {
		paths = append(paths, c.Path)
	}
	return paths
}

// changedBetween returns what was changed from outside between a step and a later one, as far as checkpoints are left to tell.
func (p *Plan) changedBetween(ctx context.Context, i int, next *timeline.Step) ([]string, error) {
	paths, err := p.changedLate(ctx, i)
	s := p.Steps[i]
	after, before := p.engine.Recorded(s.Workspace, s.After), p.engine.Recorded(next.Workspace, next.Before)
	if err != nil || after == nil || before == nil || after.Root == before.Root || next.ID < s.End {
		return paths, err
	}
	changes, err := p.differences(ctx, after, before)
	return append(paths, pathsOf(changes)...), err
}

// changedLate returns the paths of a call's After that were changed once it had ended. That checkpoint
// is made only as the next call begins, so their times tell, or for what was removed or moved in, their folders'.
func (p *Plan) changedLate(ctx context.Context, i int) ([]string, error) {
	s := p.Steps[i]
	before, after := p.engine.Recorded(s.Workspace, s.Before), p.engine.Recorded(s.Workspace, s.After)
	if s.Call == 0 || before == nil || after == nil || before.Root == after.Root {
		return nil, nil
	}
	ended := s.Time.Add(s.Duration)
	for _, later := range p.Steps[i+1:] { // such as a wait for the job that it started
		if s.Kind == timeline.Attempt || later.Before != "" || later.Run != s.Run {
			break
		}
		ended = later.Time.Add(later.Duration)
	}
	changes, err := p.engine.Changes(ctx, before, after)
	// The kernel's clock for files lags by up to a tick.
	within := func(e *tree.Entry, from, to time.Time) bool {
		return e != nil && time.Unix(e.MTime.Sec, e.MTime.Nsec).After(from) && !time.Unix(e.MTime.Sec, e.MTime.Nsec).After(to)
	}
	late := map[string]bool{}
	for _, c := range changes {
		own := within(c.New, s.Time.Add(-10*time.Millisecond), ended)
		late[c.Path] = within(c.New, ended, after.Time.Add(time.Second)) || !own && c.Path != "." && c.Visible() && late[path.Dir(c.Path)]
	}
	return slices.DeleteFunc(pathsOf(p.leaves(changes)), func(name string) bool { return !late[name] }), err
}

// patchOf shows what differs.
func (p *Plan) patchOf(ctx context.Context, under policy.Policy, recorded *checkpoint.Checkpoint, changes []tree.Change) (string, error) {
	d, err := p.engine.DiffOf(ctx, under, recorded, changes)
	if err != nil {
		return "", err
	}
	defer d.Close()
	var text clipped
	return text.finish(d.WritePatch(&text, patch.Options{}))
}

// clipped takes maxDiff bytes.
type clipped struct{ text strings.Builder }

var errFull = errors.New("full")

func (c *clipped) Write(data []byte) (int, error) {
	n, _ := c.text.Write(data[:min(len(data), maxDiff-c.text.Len())]) // never fails
	if n < len(data) {
		return n, errFull
	}
	return n, nil
}

// finish takes the error of what wrote to it.
func (c *clipped) finish(err error) (string, error) {
	if errors.Is(err, errFull) {
		return c.text.String() + "\n# the rest is left out\n", nil
	}
	return c.text.String(), err
}
