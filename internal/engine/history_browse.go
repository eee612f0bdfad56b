package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What is here reads only the store and the database. So it serves for the history of any
// workspace, whoever has it open and even if its folder is gone, and changes nothing.

// Live returns the numbers of the runs and lasting sandboxes, of any process, that have not ended.
func (e *Engine) Live() (runs []int64, err error) {
	if err := e.openLog(); err != nil {
		return nil, err
	}
	open, err := e.changes(isOpen+` AND kind = ?`, KindRun)
	for _, c := range open {
		if e.alive(c) {
			runs = append(runs, c.id)
		}
	}
	return runs, err
}

// StoredIn lists the checkpoints that are kept under a workspace's key, oldest first.
func (e *Engine) StoredIn(key string) ([]checkpoint.Checkpoint, error) {
	if err := e.openStore(); err != nil || key == "" {
		return nil, err
	}
	return e.store.List(key)
}

// Stored finds a checkpoint of any workspace by its whole id.
func (e *Engine) Stored(id string) (*checkpoint.Checkpoint, error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	key := ""
	if err := e.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT workspace FROM checkpoints WHERE id = ?`, func(r eventlog.Row) error {
			key = r.Text(0)
			return nil
		}, id)
	}); err != nil {
		return nil, err
	} else if key == "" {
		return nil, fault.New(fault.NotFound, "checkpoint %.40s is not in the store", id).
			WithHint("automatic checkpoints are thinned out as they age, and a scratch workspace's go with it")
	}
	return e.store.Find(key, id)
}

// Between compares two checkpoints, which may be of different workspaces. It leaves out the content of
// what p hides. Variables are compared only between durable ones.
func (e *Engine) Between(ctx context.Context, p policy.Policy, from, to *checkpoint.Checkpoint) (out wire.Diff, err error) {
	d, err := diff.Between(ctx, e.store, from, to, policy.Patterns(p.Checkpoints.Exclude), nil)
	if err != nil {
		return out, err
	}
	defer d.Close()
	if d.Hidden, err = e.withheldFrom(p, d.Leaves, from, to); err != nil {
		return out, err
	}
	d.SkipIgnored()
	if out, err = d.List(); err != nil {
		return out, err
	}
	diff.Variables(e.storedVariables(from), e.storedVariables(to), &out)
	err = d.Inline(&out)
	return out, err
}

// withheldFrom is hiddenInDiff for a workspace that need not be a folder any more.
func (e *Engine) withheldFrom(p policy.Policy, changes []tree.Change, ends ...*checkpoint.Checkpoint) (hidden []string, err error) {
	if !e.inState(p.Workspace) {
		hidden, _ = e.hiddenNow(p) // without the folder, what was hidden last must do
	}
	for _, cp := range ends {
		last, err := e.hiddenLast(p, cp.Workspace)
		if err != nil {
			return nil, err
		}
		hidden = slices.Concat(hidden, last, cp.Hidden)
		for _, c := range changes { // no rule covers one that has gone since
			if (c.Old.Is(tree.File) || c.New.Is(tree.File)) && policy.IsEnvFile(path.Base(c.Path)) && !e.unhides(p, cp.Workspace, c.Path) {
				hidden = append(hidden, c.Path)
			}
		}
	}
	return union(hidden, nil), nil
}

func (e *Engine) storedVariables(cp *checkpoint.Checkpoint) diff.Namespaces {
	n := diff.Namespaces{Sessions: map[string]wire.SessionDescription{}}
	if cp.Beside == nil {
		n.Unknown = "checkpoint " + cp.ID + " holds only files"
		return n
	}
	for _, then := range cp.Beside.Sessions {
		n.Sessions[then.Name] = wire.SessionDescription{Missed: cmp.Or(then.Why, "checkpoint "+cp.ID+" is not durable, so only its sandbox has the variables")}
	}
	var stored bytes.Buffer
	var described wire.StateDescription
	if e.store.ReadAttached(&stored, cp, descriptionName) == nil && json.Unmarshal(stored.Bytes(), &described) == nil {
		for _, session := range described.Sessions {
			n.Sessions[session.Session] = session
		}
	}
	return n
}

// Browsed is one path of a checkpoint.
type Browsed struct {
	Entry *tree.Entry
	// Children are a folder's.
	Children []tree.Entry
	// Content is the start of a file, unless that is Withheld: hidden by the policy, or named like a file of secrets.
	Content  []byte
	Withheld bool
}

// Browse reads a path of a checkpoint, where "." is the workspace, and at most limit bytes of a file.
func (e *Engine) Browse(ctx context.Context, p policy.Policy, cp *checkpoint.Checkpoint, name string, limit int) (b Browsed, err error) {
	release, err := e.store.Hold(ctx)
	if err != nil {
		return b, err
	}
	defer release()
	load := e.store.Loader()
	if b.Entry, err = load.Root(cp.Root); err == nil && name != "." {
		b.Entry, err = load.Lookup(b.Entry, name)
	}
	switch {
	case err != nil:
	case b.Entry == nil:
		err = fault.New(fault.NotFound, "checkpoint %s has no %.200s", cp.ID, name).WithHint("it did not exist then")
	case b.Entry.Is(tree.Dir):
		b.Children, err = load.Children(b.Entry)
	case b.Entry.Is(tree.File):
		hidden, err := e.withheldFrom(p, []tree.Change{{Path: name, Old: b.Entry}}, cp)
		if b.Withheld = slices.ContainsFunc(hidden, func(dir string) bool { return policy.Within(dir, name) }); err != nil || b.Withheld {
			return b, err
		}
		var content bytes.Buffer
		if err = e.store.WriteFile(capture.Limit(&content, limit), b.Entry); err != nil && !errors.Is(err, io.ErrShortWrite) {
			return b, err
		}
		b.Content = content.Bytes()
	}
	return b, err
}
