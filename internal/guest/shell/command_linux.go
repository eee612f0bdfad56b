package shell

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// How long a command has to remove its lock files: after a timeout, and after
// an interruption, which more programs take the trouble to handle.
const (
	timeoutGrace   = 250 * time.Millisecond
	interruptGrace = time.Second
)

// command is a process with streams that the shell made. Attach, Run and
// Background differ only in where those lead.
type command struct {
	*Process
	stdio   *stdio
	started time.Time
}

func (s *Shell) begin(spec Spec, l layout) (c *command, err error) {
	c = &command{started: time.Now()}
	if c.stdio, err = newStdio(l); err != nil {
		return nil, err
	}
	spec.Stdio, spec.terminal = c.stdio.child, l.terminal != nil
	if c.Process, err = s.Start(spec); err != nil {
		c.stdio.close()
		return nil, err
	}
	return c, nil
}

func (c *command) close() {
	c.stdio.close()
	c.Close()
}

// feed gives the command the host's input, and reports whether that came to its End.
func (c *command) feed(stream *wire.Stream) (whole bool) {
	for {
		kind, data, err := stream.Receive()
		if err != nil || kind == wire.End {
			return err == nil
		}
		_ = c.stdio.write(data) // fails only once the command has ended
	}
}

// await returns when the first process has exited. If that took a timeout or
// the end of ctx, the rest of the tree is gone too.
func (c *command) await(ctx context.Context, timeout time.Duration) (timedOut, interrupted bool) {
	var deadline <-chan time.Time
	if timeout > 0 {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		deadline = timer.C
	}
	sig, grace := unix.SIGKILL, time.Duration(0)
	select {
	case <-c.done:
		return false, false
	case <-deadline:
		timedOut, sig, grace = true, unix.SIGTERM, timeoutGrace
	case <-ctx.Done():
		if interrupted = true; errors.Is(context.Cause(ctx), wire.ErrInterrupted) {
			sig, grace = unix.SIGINT, interruptGrace
		}
	}
	if grace > 0 {
		c.SignalTree(sig)
		c.SignalTree(unix.SIGCONT)
		select {
		case <-c.done:
		case <-time.After(grace):
		}
	}
	c.Kill()
	<-c.done
	return timedOut, interrupted
}

// Attach implements wire.Exec.
func (s *Shell) Attach(p wire.ExecParams, stream *wire.Stream) (result wire.ExecResult, err error) {
	c, err := s.begin(
		Spec{Argv: p.Argv, Env: p.Env, Dir: string(p.Dir), stopped: func() { _ = stream.Send(wire.Stopped, nil) }},
		layout{terminal: p.Terminal, joinStderr: p.JoinStderr},
	)
	if err != nil {
		return result, err
	}
	defer s.expose(p.Job, c, stream)()
	// This fails only if the host is gone, which ends the command.
	c.stdio.pump(func(kind wire.Kind, data []byte) { _ = stream.Send(kind, data) })
	go func() {
		if c.feed(stream) && p.Terminal == nil {
			c.stdio.endInput(c.done)
		}
	}()

	result.TimedOut, _ = c.await(stream.Context(), p.Timeout)
	var report wire.Report
	if s.limits.settle(); p.KillRest {
		c.Kill()
	}
	c.stdio.drain()
	c.Report(&report)
	result.OutOfMemory, result.OutOfPids, result.NearPids = report.OutOfMemory, report.OutOfPids, c.nearPids.Load()
	result.StdinRead, result.Bumped = c.stdio.closeInput(), report.Bumped
	result.ExitCode, result.Signal = c.Exit()
	s.release(c, wire.Text(p.Argv[0]), wire.DefaultOutput)
	return result, nil
}

// expose lets Control reach a command, and tells the host so.
func (s *Shell) expose(handle int64, c *command, stream *wire.Stream) (withdraw func()) {
	s.mu.Lock()
	s.attached[handle] = c
	s.mu.Unlock()
	_ = stream.Send(wire.Started, nil) // fails only if the host is gone
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.attached[handle] == c {
			delete(s.attached, handle)
		}
	}
}

// Control implements wire.Control.
func (s *Shell) Control(p wire.ControlParams, _ *wire.Stream) (state wire.Controlled, err error) {
	s.mu.Lock()
	c := s.attached[p.Handle]
	s.mu.Unlock()
	if c == nil {
		return state, fault.New(fault.NotFound, "no running command has the handle %d", p.Handle).WithHint("it may have ended")
	} else if p.Signal < 0 || p.Signal > maxSignal {
		return state, noSuchSignal(p.Signal)
	}
	if p.Window != nil {
		err = c.stdio.resize(*p.Window)
	}
	if p.CloseOutput != 0 {
		c.stdio.closeOutput(p.CloseOutput)
	}
	if p.Signal != 0 {
		c.SignalGroup(unix.Signal(p.Signal))
	}
	if p.Suspend {
		c.tree.suspend()
	}
	if p.Resume {
		c.tree.resume()
		c.SignalGroup(unix.SIGCONT) // it may have stopped itself
	}
	return wire.Controlled{StdinRead: c.stdio.inputRead()}, err
}
