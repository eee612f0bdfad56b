package fleet

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// CreateCopy is Create for a fork of a checkpoint, as engine.OpenCopy makes, or without one for a scratch sandbox.
// The policy is taken as it is, so this is for the fleet's own process, which may use the sandbox until it closes the fleet.
func (f *Fleet) CreateCopy(ctx context.Context, name string, p policy.Policy, python string, of *checkpoint.Checkpoint) (*engine.Sandbox, error) {
	c := wire.SandboxConfig{Name: name}
	if err := f.checkIdentity(c); err != nil {
		return nil, err
	}
	made := &recipe{Policy: p, Scratch: of == nil, Fork: of != nil, CallerPython: wire.Text(python), Env: f.engine.Host.Env.Pairs()}
	e, err := f.engineFor(made)
	if err != nil {
		return nil, err
	}
	r := row{state: state{Ceiling: f.ceiling}}
	r.Config = shownConfig(c, made)
	m, err := f.reserve(ctx, r, made)
	if err != nil {
		return nil, err
	}
	defer m.unlock()
	return f.openFirst(ctx, e, m, made, of)
}
