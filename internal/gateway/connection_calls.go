package gateway

import (
	"context"
	"errors"

	"github.com/redoubt-sandbox/redoubt/internal/bridge"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// dispatch makes a call that came in frames, under the same rules as the routes that do the same.
func (c *client) dispatch(ctx context.Context, r wire.ClientRequest, streams engine.Streams) (result any, notes bridge.Notes, err error) {
	g := c.g
	if err := checkDepth(r.Params); err != nil {
		return nil, nil, err
	}
	switch r.Method {
	case wire.OpenSandbox.Name:
		return nil, nil, fault.New(fault.Invalid, "a gateway has no %s", r.Method).WithHint("call %s", wire.CreateSandbox.Name)
	case wire.CreateSandbox.Name:
		return c.create(ctx, r)
	case wire.ListSandboxes.Name:
		p, err := wire.ListSandboxes.Decode(r.Params)
		if err != nil {
			return nil, nil, err
		}
		records, err := g.list(c.who, fleet.Filter{Labels: p.Labels})
		return wire.SandboxList{Sandboxes: records}, nil, err
	case wire.GetSandbox.Name:
		return manage(c, wire.GetSandbox, r, func(ref string, _ wire.SandboxParams) (wire.SandboxRecord, error) { return g.fleet.Get(ref) })
	case wire.StartSandbox.Name:
		return manage(c, wire.StartSandbox, r, func(ref string, _ wire.SandboxParams) (wire.SandboxRecord, error) {
			return g.fleet.Start(c.who.confine(ctx), ref)
		})
	case wire.StopSandbox.Name:
		return manage(c, wire.StopSandbox, r, func(ref string, p wire.StopParams) (wire.SandboxRecord, error) {
			return g.fleet.Stop(ctx, ref, p.Cloudpickle)
		})
	case wire.DestroySandbox.Name:
		var ended fleet.Ended
		result, _, err = manage(c, wire.DestroySandbox, r, func(ref string, p wire.DestroyParams) (_ wire.Closed, err error) {
			ended, err = g.destroy(ctx, c.who, ref, p.Purge)
			return ended.Closed, err
		})
		return result, func() []wire.Note { return ended.Notes }, err
	}
	ref, err := c.resolve(r.Method, r.Sandbox)
	switch {
	case err != nil:
		return nil, nil, err
	case r.Method == wire.CloseSandbox.Name:
		return c.close(ctx, ref)
	case r.Method == wire.ForkNamed.Name:
		return c.fork(ctx, ref, r)
	}
	result, err = g.call(ctx, c.who, ref, r.Method, r.Params, streams)
	return result, c.notesOf(ref), err
}

func (c *client) resolve(method, ref string) (string, error) {
	if ref == "" {
		return "", fault.New(fault.Invalid, "%.60q names no sandbox", method).WithHint("give its name or its id")
	}
	return c.who.resolve(c.g, ref)
}

func (c *client) notesOf(refs ...string) bridge.Notes {
	return func() (notes []wire.Note) {
		for _, ref := range refs {
			notes = append(notes, c.g.notes(c.who, ref)...)
		}
		return notes
	}
}

// manage serves a method whose parameters name a sandbox.
func manage[In interface{ Ref() string }, Out any](c *client, method wire.Primitive[In, Out], r wire.ClientRequest, do func(ref string, p In) (Out, error)) (any, bridge.Notes, error) {
	p, err := method.Decode(r.Params)
	if err != nil {
		return nil, nil, err
	}
	ref, err := c.resolve(method.Name, p.Ref())
	if err != nil {
		return nil, nil, err
	}
	result, err := do(ref, p)
	return result, c.notesOf(ref), err
}

// spawn runs what makes a sandbox, which is the client's own unless it is kept.
func (c *client) spawn(ctx context.Context, kept bool, do func() (id string, err error)) error {
	ownerless := fault.New(fault.Invalid, "the client has no control connection, for an unnamed sandbox to end with").WithHint("open one, or give the sandbox a name")
	o := c.currentOwner()
	if err := c.who.mustOwn(); err != nil {
		return err
	} else if o == nil && !kept {
		return ownerless
	}
	id, err := do()
	switch {
	case err != nil || kept:
		return err
	case ctx.Err() != nil: // its id may never be heard
		c.g.discard(id)
		return fault.New(fault.Cancelled, "the call was cancelled")
	case !o.adopt(id):
		c.g.discard(id)
		return ownerless
	}
	return nil
}

func (c *client) create(ctx context.Context, r wire.ClientRequest) (any, bridge.Notes, error) {
	p, err := wire.CreateSandbox.Decode(r.Params)
	if err != nil {
		return nil, nil, err
	}
	kept, create := p.Keep || p.Config.Name != "", c.g.fleet.CreateOwned
	if kept {
		create = c.g.fleet.Create
	}
	var record wire.SandboxRecord
	if err := c.spawn(ctx, kept, func() (_ string, err error) {
		record, err = create(ctx, p.Config)
		return record.ID, err
	}); err != nil {
		return nil, nil, err
	}
	return record, c.notesOf(record.ID), nil
}

func (c *client) fork(ctx context.Context, ref string, r wire.ClientRequest) (any, bridge.Notes, error) {
	p, err := wire.ForkNamed.Decode(r.Params)
	if err != nil {
		return nil, nil, err
	}
	kept := p.Keep || p.Name != ""
	if parent, err := c.g.fleet.Get(ref); err == nil && parent.Owned && kept {
		return nil, nil, fault.New(fault.Invalid, "%s ends with its owner, and so would its fork", parent.ID).WithHint("fork a sandbox that has a name")
	}
	var forked wire.Forked
	if err := c.spawn(ctx, kept, func() (_ string, err error) {
		forked, err = c.g.fleet.Fork(ctx, ref, p.ForkRequest, !kept)
		return forked.ID, err
	}); err != nil {
		return nil, c.notesOf(ref), err
	}
	return forked, c.notesOf(ref, forked.ID), nil
}

// close destroys a sandbox that is the client's own, and leaves any other as it is.
func (c *client) close(ctx context.Context, id string) (any, bridge.Notes, error) {
	if !c.currentOwner().release(id) {
		return wire.Closed{}, nil, nil
	}
	ended, err := c.g.fleet.Destroy(context.WithoutCancel(ctx), id, false)
	if errors.Is(err, fleet.ErrNoSandbox) {
		err = nil
	}
	return ended.Closed, func() []wire.Note { return ended.Notes }, err
}
