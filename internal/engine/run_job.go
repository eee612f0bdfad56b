package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Command is something to run, and its streams.
type Command struct {
	Argv         []string
	NoCheckpoint bool
	// Stdin may be nil, for none. It is read from a goroutine that may outlive the call.
	Stdin  io.Reader
	Stdout io.Writer
	// Stderr may be nil, to make it one stream with Stdout.
	Stderr io.Writer
	// Terminal, if set, gives the command a terminal of that size.
	Terminal *wire.Window
	// ReportFile is the file, if any, to which the caller will write once the run is over.
	ReportFile string
	// Attach, if set, is called before the command starts, so that no signal for
	// it can come too early. What it returns is called when the command has ended.
	Attach func(*Job) (detach func())

	check string // what RunChecked runs after it
}

// Job is a running command.
type Job struct {
	// Stopped receives when the command is suspended from its terminal.
	Stopped chan struct{}

	sandbox  *sandbox
	id       int64
	started  chan struct{} // closed once it runs, or never will
	fed      atomic.Int64  // bytes of input sent
	lost     error         // why some output could not be written
	messages tail
	output   transcript  // or nil
	recent   wire.Recent // has what output does
}

// Control signals, suspends, resumes or resizes the command.
func (j *Job) Control(ctx context.Context, p wire.ControlParams) error {
	p.Handle = j.id
	<-j.started
	_, err := wire.Control.Do(ctx, j.sandbox.Conn(), p)
	return err
}

// InputRead returns how much of its input the command has read. It fails once that has ended.
func (j *Job) InputRead(ctx context.Context) (int64, error) {
	<-j.started
	state, err := wire.Control.Do(ctx, j.sandbox.Conn(), wire.ControlParams{Handle: j.id})
	return state.StdinRead, err
}

func (j *Job) run(ctx context.Context, cmd Command, env policy.Environ) (wire.ExecResult, error) {
	box, timeout := j.sandbox, j.sandbox.policy.Limits.Timeout
	if cmd.Attach != nil {
		defer cmd.Attach(j)()
	}
	markStarted := sync.OnceFunc(func() { close(j.started) })
	defer markStarted()
	call, err := wire.Exec.Start(ctx, box.Conn(), wire.ExecParams{
		Job: j.id, Argv: cmd.Argv, Env: env.Pairs(), Dir: wire.Text(box.View().Dir),
		Timeout: timeout, Terminal: cmd.Terminal, JoinStderr: cmd.Stderr == nil, KillRest: true,
	})
	if err != nil {
		return wire.ExecResult{}, err
	}
	defer call.Close()
	if timeout > 0 {
		defer box.backstop(timeout)()
		defer time.AfterFunc(timeout, call.Overdue).Stop()
	}
	started := false
	outputs := map[wire.Kind]io.Writer{wire.Stdout: cmd.Stdout, wire.Stderr: cmd.Stderr}
	return call.Wait(func(kind wire.Kind, data []byte) error {
		switch {
		case kind == wire.Started && !started:
			started = true
			markStarted()
			go j.feed(call.Stream, cmd.Stdin)
		case kind == wire.Stopped:
			select {
			case j.Stopped <- struct{}{}:
			default:
			}
		case kind == wire.Stdout || kind == wire.Stderr:
			if kind == wire.Stderr || cmd.Stderr == nil {
				j.messages.add(data)
			}
			if kept := j.output[kind]; kept != nil {
				_, _ = kept.Write(data) // never fails
				j.recent.Add(kind, data)
			}
			if w := outputs[kind]; w != nil {
				if _, err := w.Write(data); err != nil {
					if outputs[kind] = nil; !errors.Is(err, syscall.EPIPE) {
						j.lost = fmt.Errorf("some of its output is lost: %w", err)
					}
					go func() { _ = j.Control(ctx, wire.ControlParams{CloseOutput: kind}) }() // it may have ended
				}
			}
		default:
			return wire.Unexpected(kind)
		}
		return nil
	})
}

func (j *Job) feed(stream *wire.Stream, stdin io.Reader) {
	for buffer := make([]byte, 32<<10); stdin != nil; {
		n, err := stdin.Read(buffer)
		if n > 0 {
			if j.fed.Add(int64(n)); stream.Send(wire.Stdin, buffer[:n]) != nil {
				return
			}
		}
		if err != nil {
			break
		}
	}
	_ = stream.Send(wire.End, nil) // fails only if the call is over
}

// tail keeps the end of a stream.
type tail struct{ data []byte }

const tailSize = 8 << 10

func (t *tail) add(data []byte) {
	t.data = append(t.data, data[max(0, len(data)-tailSize):]...)
	if len(t.data) > 2*tailSize {
		t.data = append(t.data[:0], t.data[len(t.data)-tailSize:]...)
	}
}

func (t *tail) String() string { return string(t.data) }
