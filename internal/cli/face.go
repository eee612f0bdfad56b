package cli

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Face is one run on behalf of another tool's command line. It has no checkpoints.
type Face struct {
	// Env is the caller's, and says where the state is kept.
	Env    policy.Environ
	Policy policy.Policy
	Argv   []string
	// Notify, if set, is told what `redoubt run` would say beside its alarms.
	Notify func(text string)
	// Entered, if set, is called once the sandbox stands, before the command starts.
	Entered func(*engine.Job)
}

// Ended says how a Face's command ended.
type Ended struct {
	// Status is the command's own, or 128+N for signal N, or 126 or 127 if it could not be run.
	Status   int
	TimedOut bool
	// Signal is set if the command died of one that was sent to this process.
	Signal syscall.Signal
}

// Run joins the command to this process's streams, terminal and signals, as `redoubt run` does.
func (f Face) Run() (Ended, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	a := &app{env: f.Env, signals: catchSignals(cancel)}
	config, err := a.config()
	if err != nil {
		return Ended{}, err
	}
	config.Notify, config.Progress = f.Notify, nil
	e := engine.New(config)
	defer e.Close()
	command := engine.Command{Argv: f.Argv, NoCheckpoint: true}
	console := connect(ctx, &command, a.signals)
	var received atomic.Uint64 // a bit for each signal
	console.onSignal = func(sig syscall.Signal) { received.Or(1 << sig) }
	if attach := command.Attach; f.Entered != nil {
		command.Attach = func(job *engine.Job) func() { f.Entered(job); return attach(job) }
	}
	result, err := e.Run(ctx, f.Policy, command)
	if stop, ok := errors.AsType[interrupted](context.Cause(ctx)); ok && result == nil {
		return Ended{Status: exitSignal + int(stop), Signal: syscall.Signal(stop)}, nil
	} else if result == nil && statusFor(err) != exitRefused {
		return Ended{Status: statusFor(err)}, err
	} else if result == nil {
		return Ended{}, err
	}
	console.giveBack(result.StdinRead)
	if f.Notify != nil {
		for _, d := range result.Denials {
			f.Notify(d.Reason)
		}
		for _, d := range result.Refused {
			f.Notify(d.Reason)
		}
	}
	ended := Ended{Status: result.ExitCode, TimedOut: result.TimedOut}
	if result.Signal != 0 && received.Load()&(1<<result.Signal) != 0 {
		ended.Signal = syscall.Signal(result.Signal)
	}
	return ended, err
}

// Version is this build's.
func Version() string { return version() }
