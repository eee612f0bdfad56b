package engine

import (
	"context"
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Whoever opens a sandbox checks its policy against Host.Ceiling, and the view its
// folders. What a later call could add is checked here, however the call came about.

// For returns an engine whose sandboxes have another folder, variables and ceiling.
// It shares this one's database and store, and so is not to be closed.
func (e *Engine) For(cwd string, env policy.Environ, ceiling *policy.Ceiling) (*Engine, error) {
	if err := e.openStore(); err != nil {
		return nil, err
	}
	other := &Engine{Config: e.Config, db: e.db, store: e.store, kindred: e.kindred}
	other.Host.Cwd, other.Host.Env, other.Host.Ceiling = cwd, env, ceiling
	return other, nil
}

type confinedKey struct{}

// Confined marks calls whose maker may use a sandbox, and not widen its policy.
func Confined(ctx context.Context) context.Context {
	return context.WithValue(ctx, confinedKey{}, true)
}

// IsConfined reports whether a call is marked so.
func IsConfined(ctx context.Context) bool { return ctx.Value(confinedKey{}) != nil }

// MayWiden refuses a maker of calls who is Confined.
func MayWiden(ctx context.Context, what string) error {
	if !IsConfined(ctx) {
		return nil
	}
	return fault.New(fault.Denied, "a token that is limited to one sandbox cannot %s", what).WithHint("ask the sandbox's owner")
}

// capTimeout shortens a timeout to the ceiling's. To refuse it would be to refuse the clients that always send one.
func (s *Sandbox) capTimeout(b *wire.Bounds) {
	if c := s.engine.Host.Ceiling; c != nil && policy.Lowest(b.Timeout(), c.Limits.Timeout) != b.Timeout() {
		b.TimeoutS = new(c.Limits.Timeout.Seconds())
	}
}

// mayRead reports whether a durable checkpoint is of a workspace that the caller could have given the sandbox.
func (s *Sandbox) mayRead(ctx context.Context, cp *checkpoint.Checkpoint) bool {
	return !IsConfined(ctx) && (cp.Beside.Apart && cp.Beside.Path == "" || s.engine.Host.Ceiling.Reads(cp.Beside.Path) || s.engine.inState(cp.Beside.Path))
}

// withinCeiling adds to a restore's veto, which may be nil. A restore writes past every read-only mount.
func (s *Sandbox) withinCeiling(veto func(*Outcome) error) func(*Outcome) error {
	c, workspace := s.engine.Host.Ceiling, s.box.workspace
	if c == nil || s.engine.inState(workspace) {
		return veto
	}
	return func(o *Outcome) error {
		if !c.Shares(workspace) {
			return policy.Exceeds("filesystem.allowWrite", "changing the files in %s", workspace)
		}
		for _, file := range o.Files {
			if name := path.Join(workspace, string(file.Path)); c.Folders.Protect.Hold(name) {
				return policy.Exceeds("filesystem.denyWrite", "changing %s", name).WithHint("name the other paths, to restore only those")
			}
		}
		if veto == nil {
			return nil
		}
		return veto(o)
	}
}

// inState reports whether a workspace is one that Redoubt made.
func (e *Engine) inState(workspace string) bool {
	state, err := view.Workspace("/", e.StateDir)
	return err == nil && policy.Within(state, workspace)
}
