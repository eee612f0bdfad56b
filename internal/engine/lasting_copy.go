package engine

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// OpenCopy is Open for a fork without a parent. It sees a checkpoint's files at the path of the policy's workspace
// or, if that folder is gone, at one of its own. Like any fork, it can write to no folder of the user's.
func (e *Engine) OpenCopy(ctx context.Context, p policy.Policy, o OpenOptions, of *checkpoint.Checkpoint) (*Sandbox, error) {
	o.apart, o.Scratch, o.copyOf = true, true, of
	return e.Open(ctx, p, o)
}

// IsCopy reports whether a checkpoint has the label that an OpenCopy or an Import gives it.
func IsCopy(label, of string) bool { return label == labelCopy+of }

// Import makes any workspace's checkpoint one of this sandbox's, without its memory.
func (s *Sandbox) Import(cp *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	return s.engine.adopt(cp, s.box.workspace)
}

// Become gives the workspace the files of any workspace's checkpoint, and leaves the sessions as they are.
func (s *Sandbox) Become(ctx context.Context, cp *checkpoint.Checkpoint) error {
	release, err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	_, err = s.restoreFiles(ctx, cp, restoring{})
	return err
}

// EnvNames returns the names of its commands' variables.
func (s *Sandbox) EnvNames() []string { return s.record.env.Names() }

func (e *Engine) adopt(cp *checkpoint.Checkpoint, key string) (adopted *checkpoint.Checkpoint, err error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	err = e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		adopted, err = e.store.Adopt(tx, cp, key, labelCopy+cp.ID, true)
		return err
	})
	return adopted, err
}

// Changes lists all that differs between two checkpoints, of any workspaces, also in time alone.
func (e *Engine) Changes(ctx context.Context, from, to *checkpoint.Checkpoint) ([]tree.Change, error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	return e.compare(ctx, from, to)
}

// DiffOf shows some of the leaves of those, without the content of what p hides or a checkpoint's workspace did.
func (e *Engine) DiffOf(ctx context.Context, p policy.Policy, of *checkpoint.Checkpoint, leaves []tree.Change) (*diff.Diff, error) {
	hidden, err := e.withheldFrom(p, leaves, of)
	if err != nil {
		return nil, err
	}
	return diff.Of(ctx, e.store, leaves, hidden)
}
