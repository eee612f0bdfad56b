// Package bridge serves the clients' protocol, as docs/protocol.md describes it.
// It only translates: frames into calls, and back.
//
// A client that started this process gets sandboxes of its own, which end when
// the control socket closes, as it does however the client dies:
//
//	err := bridge.Serve(ctx, e, configDir, os.Stdin)
//
// A gateway brings its own sandboxes and connections:
//
//	client := bridge.NewClient(dispatch)
//	go client.Serve(ctx, draining, conn)
package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// bridge holds the sandboxes of the client that started this process.
type bridge struct {
	engine    *engine.Engine
	configDir string

	mu        sync.Mutex // guards sandboxes
	sandboxes map[string]*engine.Sandbox
}

// Serve answers the connections that arrive on control, until that closes or ctx ends.
func Serve(ctx context.Context, e *engine.Engine, configDir string, control *os.File) error {
	b := &bridge{engine: e, configDir: configDir, sandboxes: map[string]*engine.Sandbox{}}
	client := NewClient(b.dispatch)
	ctx, cancel := context.WithCancel(ctx)
	var connections sync.WaitGroup
	err := accept(ctx, control, func(socket *os.File) { connections.Go(func() { client.Serve(ctx, context.Background(), socket) }) })

	// Closing comes first, so that no call is given time to end gently.
	closeAll := func() error {
		b.mu.Lock()
		open := slices.Collect(maps.Values(b.sandboxes))
		b.mu.Unlock()
		errs := make([]error, len(open))
		var closing sync.WaitGroup
		for i, s := range open {
			closing.Go(func() { errs[i] = s.Close() })
		}
		closing.Wait()
		return errors.Join(errs...)
	}
	_ = closeAll() // the second has the same errors
	cancel()
	connections.Wait()
	return errors.Join(err, closeAll()) // one may have been opening
}

func (b *bridge) dispatch(ctx context.Context, r wire.ClientRequest, streams engine.Streams) (any, Notes, error) {
	if r.Method == wire.OpenSandbox.Name {
		s, err := b.open(ctx, r.Params)
		if err != nil {
			return nil, nil, err
		}
		return s.Describe(), s.Notes, nil
	}
	b.mu.Lock()
	s := b.sandboxes[r.Sandbox]
	b.mu.Unlock()
	switch {
	case r.Sandbox == "":
		return nil, nil, fault.New(fault.Invalid, "%.60q names no sandbox", r.Method).WithHint("give the id that sandbox.open returned")
	case s == nil && r.Method == wire.CloseSandbox.Name:
		return struct{}{}, nil, nil
	case s == nil:
		return nil, nil, fault.New(fault.Closed, "the sandbox is closed").WithHint("open another")
	case r.Method == wire.CloseSandbox.Name:
		if _, err := wire.CloseSandbox.Decode(r.Params); err != nil {
			return nil, nil, err
		}
		err := s.Close()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.sandboxes, r.Sandbox)
		return s.Left(), s.Notes, err
	}
	result, err := s.Call(ctx, r.Method, r.Params, streams)
	return result, s.Notes, err
}

func (b *bridge) open(ctx context.Context, params json.RawMessage) (*engine.Sandbox, error) {
	// The version first: a newer client's options would be refused with a poorer message.
	var version struct{ Protocol int }
	if json.Unmarshal(params, &version) == nil && version.Protocol != wire.ProtocolVersion {
		return nil, fault.New(fault.Unsupported, "the client speaks protocol %d, and this redoubt speaks %d", version.Protocol, wire.ProtocolVersion).
			WithHint("use the redoubt program that came with the client")
	}
	o, err := wire.OpenSandbox.Decode(params)
	if err != nil {
		return nil, err
	}
	p, err := options.Policy(o.Options, b.configDir, b.engine.Host.Cwd)
	if err != nil {
		return nil, err
	}
	timeout := p.Limits.Timeout
	if timeout == 0 && o.Timeout == nil {
		timeout = wire.DefaultTimeout
	}
	s, err := b.engine.Open(ctx, p, engine.OpenOptions{
		Scratch: o.Workspace == "", Timeout: timeout, Python: string(o.Python), CallerPython: string(o.CallerPython), Forked: b.register,
	})
	if ctx.Err() != nil {
		if err == nil {
			_ = s.Close() // nobody may be left to hear of it, or to close it
		}
		return nil, fault.New(fault.Cancelled, "the call was cancelled")
	} else if err != nil {
		return nil, err
	}
	b.register(s)
	return s, nil
}

func (b *bridge) register(s *engine.Sandbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sandboxes[s.Describe().ID] = s
}
