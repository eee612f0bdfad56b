package engine

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Primitives returns the one table of what a lasting sandbox can be asked to do.
var Primitives = sync.OnceValue(func() []Primitive {
	return []Primitive{
		running(wire.RunCommand, func(c *wire.Command) bool { return c.Stdin }),
		hosted(wire.StartJob, (*Sandbox).startJob),
		relayed(wire.ListJobs),
		relayed(wire.ReadJob).idle(),
		fed(wire.WriteJob),
		hosted(wire.WaitJob, (*Sandbox).waitJob).idle(),
		relayed(wire.SignalJob),
		relayed(wire.ResizeJob),

		relayed(wire.ReadFile),
		relayed(wire.WriteFile),
		relayed(wire.ListFiles),
		relayed(wire.StatFile),
		relayed(wire.Mkdir),
		relayed(wire.MoveFile),
		relayed(wire.RemoveFile),
		fed(wire.Upload),
		relayed(wire.Download),
		hosted(wire.DiffFiles, (*Sandbox).diff).idle(),

		hosted(wire.AllowHosts, (*Sandbox).allow).idle(),
		hosted(wire.DenyHosts, (*Sandbox).deny).idle(),
		hosted(wire.PublishPort, (*Sandbox).publish).idle(),

		hosted(wire.SaveState, (*Sandbox).checkpoint).idle(),
		hosted(wire.ListStates, (*Sandbox).checkpoints).idle(),
		hosted(wire.RestoreState, (*Sandbox).restore).idle(),
		hosted(wire.ForkSandbox, (*Sandbox).fork).idle(),
		hosted(wire.MergeFork, (*Sandbox).merge).idle(),

		hosted(wire.RunCell, (*Sandbox).runCell),
		relayed(wire.ListVariables),
		fed(wire.SetVariables),
		relayed(wire.GetVariable),
		relayed(wire.ListSessions).idle(),
		relayed(wire.InterruptSession).idle(),
		relayed(wire.ResetSession),
		relayed(wire.CloseSession),
		hosted(wire.Install, (*Sandbox).install),
	}
})

// Primitive is a row of that table.
type Primitive struct {
	Name           string
	Effect         wire.Effect
	Params, Result reflect.Type

	// sharesRestore is set if a restore cannot pull the files from under it.
	sharesRestore bool
	decode        func(json.RawMessage) (params any, err error)
	handle        func(s *Sandbox, ctx context.Context, params any, streams Streams) (result any, err error)
}

// idle marks a primitive that only waits, or that takes turns with a restore anyway.
func (p Primitive) idle() Primitive {
	p.sharesRestore = true
	return p
}

// hosted declares a primitive that a method serves.
func hosted[In, Out any](p wire.Primitive[In, Out], handler func(*Sandbox, context.Context, In, Streams) (Out, error)) Primitive {
	return Primitive{
		Name: p.Name, Effect: p.Effect, Params: reflect.TypeFor[In](), Result: reflect.TypeFor[Out](),
		decode: func(params json.RawMessage) (any, error) { return p.Decode(params) },
		handle: func(s *Sandbox, ctx context.Context, params any, streams Streams) (any, error) {
			if call := passageOf(p.Name, p.Effect, params); call != nil {
				if err := s.junction.enter(ctx, call, 0); err != nil {
					return nil, err
				}
				defer s.junction.leave(call)
			}
			return handler(s, ctx, params.(In), streams)
		},
	}
}

// relayed exposes one of the guest's primitives, with the Data, Stdout and
// Stderr that it sends. Cancelling the call abandons it.
func relayed[In, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return relay(ctx, s, p, in, Streams{Output: streams.Output}, false)
	})
}

// fed is relayed for one that takes Data and End.
func fed[In, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return relay(ctx, s, p, in, streams.withInput(true), false)
	})
}

// running is relayed for a command: see runBounded. takesInput says whether a call does.
func running[In, Out any, PIn bounded[In], POut ran[Out]](p wire.Primitive[In, Out], takesInput func(PIn) bool) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return runBounded[In, Out, PIn, POut](ctx, s, p, in, streams.withInput(takesInput(&in)))
	})
}
