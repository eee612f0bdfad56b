package redoubt

import (
	"context"
	"math/rand/v2"
	"sync"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Process is a command that [Sandbox.Run] is running. Once that has ended, its methods give [ErrNotFound].
type Process struct {
	// Stopped receives when the command is suspended from its terminal, as by Ctrl-Z.
	Stopped <-chan struct{}

	sb     *Sandbox
	handle int64
}

// follow gives a command a handle, and returns what takes the news of it.
func (sb *Sandbox) follow(command *wire.Command, onStart func(*Process)) func(wire.Kind) {
	if onStart == nil {
		return nil
	}
	command.Handle = 1 + rand.Int64N(1<<52) // other clients choose theirs too
	stopped := make(chan struct{}, 1)
	process := &Process{stopped, sb, command.Handle}
	started := sync.OnceFunc(func() { onStart(process) })
	return func(kind wire.Kind) {
		if started(); kind == wire.Stopped {
			select {
			case stopped <- struct{}{}:
			default:
			}
		}
	}
}

func (p *Process) control(ctx context.Context, params wire.ControlParams) error {
	params.Handle = p.handle
	return p.sb.do(ctx, call{Method: wire.Control.Name, Params: params}, nil)
}

// Signal signals its process group.
func (p *Process) Signal(ctx context.Context, sig syscall.Signal) error {
	return p.control(ctx, wire.ControlParams{Signal: int(sig)})
}

// Resize resizes its terminal, if it has one.
func (p *Process) Resize(ctx context.Context, size Window) error {
	return p.control(ctx, wire.ControlParams{Window: (*wire.Window)(&size)})
}

// Suspend stops all of its processes.
func (p *Process) Suspend(ctx context.Context) error {
	return p.control(ctx, wire.ControlParams{Suspend: true})
}

// Resume lets them go on, however they were stopped.
func (p *Process) Resume(ctx context.Context) error {
	return p.control(ctx, wire.ControlParams{Resume: true})
}
