package engine

import (
	"context"
	"path/filepath"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// keptDir returns the folder of a kept sandbox, with no links in it.
func (e *Engine) keptDir(id string) string {
	state, err := filepath.EvalSymlinks(e.StateDir)
	if err != nil {
		state = e.StateDir // there is none yet
	}
	return filepath.Join(state, "sandboxes", id)
}

// keptWorkspace is the scratch workspace of a kept sandbox, and the key of its history if it is that or a fork.
func (e *Engine) keptWorkspace(id string) string { return filepath.Join(e.keptDir(id), "workspace") }

// Attach takes over a kept sandbox that has no host.
func (e *Engine) Attach(_ context.Context, id string, _ OpenOptions) (*Sandbox, error) {
	return nil, fault.New(fault.NotFound, "sandbox %s is not running", id)
}

// Detach lets go of a kept sandbox.
func (s *Sandbox) Detach() error { return s.Close() }

// ExpireAt says when a kept sandbox ends itself if it has no host. The zero time is never.
func (s *Sandbox) ExpireAt(time.Time) {}
