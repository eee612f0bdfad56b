package fleet

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Call is the one way to a sandbox, which does not expire while it is in progress.
func (f *Fleet) Call(ctx context.Context, ref, method string, params json.RawMessage, streams engine.Streams) (json.RawMessage, error) {
	if method == wire.ForkSandbox.Name {
		return f.fork(ctx, ref, params, wire.ForkRequest{}, false)
	}
	call, err := f.enter(ctx, ref)
	if err != nil {
		return nil, err
	}
	if method == wire.MergeFork.Name {
		params = f.withForksID(params)
	}
	return call.make(ctx, method, params, streams)
}

// withForksID lets a merge name its fork. All of a family are members, and the engine judges the rest.
func (f *Fleet) withForksID(params json.RawMessage) json.RawMessage {
	var keys map[string]json.RawMessage
	var name string
	if json.Unmarshal(params, &keys) == nil && json.Unmarshal(keys["fork"], &name) == nil {
		if m := f.member(name); m != nil {
			keys["fork"], _ = json.Marshal(m.seen().ID) // a string, and then what has just been decoded
			params, _ = json.Marshal(keys)
		}
	}
	return params
}

// entry is a call that has been let in. It must be made, or else done.
type entry struct {
	fleet  *Fleet
	member *member
	box    *engine.Sandbox
	recipe *recipe
	done   func()
}

func (f *Fleet) enter(ctx context.Context, ref string) (entry, error) {
	m, err := f.hold(ctx, ref, toCall)
	if err != nil {
		return entry{}, err
	}
	defer m.unlock()
	if m.box == nil {
		return entry{}, m.notRunning()
	} else if err := f.admits(&m.row); err != nil { // it was taken over to be ended, or with one that was
		return entry{}, err
	} else if f.outlived(&m.row) {
		last := m.row
		last.UpdatedAt = m.Started.Add(f.lifetime(&last)).Unix()
		_, last.Reason = f.deadline(&last)
		return entry{}, last.notRunning()
	}
	return entry{f, m, m.box, m.recipe, m.touch()}, nil
}

func (e entry) make(ctx context.Context, method string, params json.RawMessage, streams engine.Streams) (json.RawMessage, error) {
	result, err := e.box.Call(ctx, method, params, streams)
	if e.done(); !fault.Is(err, fault.Closed) {
		return result, err
	}
	// The engine knows only that it has ended.
	m, unheld := e.fleet.hold(ctx, e.member.seen().ID, toCall)
	if unheld != nil {
		return nil, unheld
	}
	defer m.unlock()
	if m.box == nil {
		return nil, m.notRunning()
	}
	return nil, err
}

// Notes returns what a sandbox's user has not been told yet.
func (f *Fleet) Notes(ref string) []wire.Note {
	if m := f.member(ref); m != nil && m.talker.Load() != nil {
		return m.talker.Load().Notes()
	}
	return nil
}

// Fork makes a fork, which is owned if that is asked for or its parent is.
func (f *Fleet) Fork(ctx context.Context, ref string, request wire.ForkRequest, owned bool) (forked wire.Forked, err error) {
	params, _ := json.Marshal(request.ForkParams) // it holds only strings and booleans
	result, err := f.fork(ctx, ref, params, request, owned)
	if err == nil {
		err = json.Unmarshal(result, &forked)
	}
	return forked, err
}

type forkKey struct{}

// withForks lets a sandbox have the forks that fork has made room for.
func (f *Fleet) withForks(o engine.OpenOptions) engine.OpenOptions {
	o.ForkID = func(ctx context.Context) (string, error) {
		if id, ok := ctx.Value(forkKey{}).(string); ok {
			return id, nil
		}
		return "", fault.New(fault.Unsupported, "a gateway's sandbox is forked only by a call of its own")
	}
	// On the goroutine of fork, which has the turn.
	o.Forked = func(box *engine.Sandbox) { f.member(box.Describe().ID).box = box }
	o.FindFork = f.findFork
	return o
}

// findFork is for engine.OpenOptions.
func (f *Fleet) findFork(ctx context.Context, parent, id string) (*engine.Sandbox, error) {
	if m := f.member(id); m == nil || m.seen().Parent != parent {
		return nil, fault.New(fault.NotFound, "it is no fork of this sandbox")
	}
	m, err := f.hold(ctx, id, toEnd)
	if err != nil {
		return nil, err
	}
	defer m.unlock()
	if m.box == nil && m.Died { // its files may be newer than its checkpoints
		return nil, fault.New(fault.Conflict, "%s has died", m.title()).WithHint("start it, and then merge it")
	}
	return m.box, nil
}

func (f *Fleet) fork(ctx context.Context, ref string, params json.RawMessage, request wire.ForkRequest, owned bool) (json.RawMessage, error) {
	if err := engine.MayWiden(ctx, "fork it"); err != nil {
		return nil, err
	}
	call, err := f.enter(ctx, ref)
	if err != nil {
		return nil, err
	}
	m, err := f.reserveFork(ctx, call, request, owned)
	if err != nil {
		call.done()
		return nil, err
	}
	result, err := call.box.Call(context.WithValue(ctx, forkKey{}, m.ID), wire.ForkSandbox.Name, params, engine.Streams{})
	defer call.done()
	defer m.unlock()
	if err = f.conclude(ctx, m, m.box, err); err != nil {
		return nil, err
	}
	return result, nil
}

func (f *Fleet) reserveFork(ctx context.Context, call entry, request wire.ForkRequest, owned bool) (*member, error) {
	parent := call.member.seen()
	r := row{state: state{Family: parent.Family, Ceiling: parent.Ceiling, Started: parent.Started}}
	r.Parent, r.Owned, r.Metadata, r.Config = parent.ID, owned || parent.Owned, parent.Metadata, parent.Config
	r.Config.Name, r.Config.Labels, r.Config.Publish = request.Name, map[string]string{}, nil
	maps.Copy(r.Config.Labels, parent.Labels)
	maps.Copy(r.Config.Labels, request.Labels)
	if request.Lifecycle != (wire.Lifecycle{}) {
		r.Config.Lifecycle, r.Started = request.Lifecycle, now()
	}
	if err := f.checkIdentity(r.Config); err != nil {
		return nil, err
	}
	inherited, err := f.recipeOf(parent.ID, call.recipe)
	if err != nil {
		return nil, err
	}
	return f.reserve(ctx, r, inherited.forFork(call.box.Describe().Workspace))
}

// Apps returns the primitives that a sandbox's apps have registered. It counts as use, and is not logged.
func (f *Fleet) Apps(ctx context.Context, ref string) ([]wire.AppPrimitive, error) {
	call, err := f.enter(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer call.done()
	return call.box.Apps(ctx)
}
