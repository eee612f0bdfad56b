package redoubt

import (
	"context"
	"io"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Command is a program to run. [Shell] and [Exec] make the usual ones.
type Command struct {
	// Line is for sh -c, and Args is a program and its arguments. Set one of them.
	Line string
	Args []string
	// Dir is absolute, starts with ~/, or is relative to the workspace.
	Dir string
	// Env is laid over the sandbox's variables.
	Env map[string]string
	// Terminal, if set, gives the command one. All of its output is then Stdout.
	Terminal *Window

	// Stdin is the input for Run; without it, that is at its end. If the command
	// ends first, a Read that blocks is left behind, and what it returns is dropped.
	Stdin io.Reader
	// OpenStdin, for Start, keeps the input open for [Job.Write].
	OpenStdin bool
	// OnStart, for Run, is called once the command runs. Its output waits until this returns.
	OnStart func(*Process)

	RunOptions
}

// RunOptions bounds a command, a cell or an install, and streams its output.
type RunOptions struct {
	// Timeout is the sandbox's if it is zero, and none for a job. See also [NoTimeout].
	Timeout time.Duration
	// MaxOutput is how many bytes of each stream the result keeps: 1 MiB if it is zero, and at most 8 MiB.
	MaxOutput int
	// Stdout and Stderr get all of the output as it comes, one Write at a time.
	Stdout, Stderr io.Writer
	// Verify, for a command that is Run or for a cell, must pass afterwards.
	Verify *Check
}

func (o *RunOptions) bounds() wire.Bounds {
	return wire.Bounds{TimeoutS: seconds(o.Timeout), MaxOutput: o.MaxOutput, Stream: o.Stdout != nil || o.Stderr != nil}
}

// Window is a terminal's size.
type Window struct{ Rows, Cols uint16 }

// Shell returns the command for a line of shell code.
func Shell(line string) Command { return Command{Line: line} }

// Exec returns the command for a program, whose arguments no shell reads.
func Exec(program string, args ...string) Command {
	return Command{Args: append([]string{program}, args...)}
}

func (c *Command) params() wire.Command {
	p := wire.Command{
		Command: wire.Text(c.Line), Argv: c.Args, Cwd: wire.Text(c.Dir), Env: map[string]wire.Text{},
		Terminal: (*wire.Window)(c.Terminal), Stdin: c.Stdin != nil || c.OpenStdin, Bounds: c.bounds(),
	}
	for name, value := range c.Env {
		p.Env[name] = wire.Text(value)
	}
	return p
}

// Report is what the results of commands and cells share.
type Report struct {
	// Stdout and Stderr may hold any bytes. If Truncated, they lack their middle.
	Stdout, Stderr         string
	StdoutSize, StderrSize int64 // the true sizes
	Truncated              bool

	TimedOut, Interrupted  bool
	OutOfMemory, OutOfPids bool

	Duration time.Duration
	Denials  []Denial
	// Verification is set if there was a check.
	Verification *Verification
}

// Denial is something that the policy kept from a command or a cell.
type Denial struct {
	Target, Reason, Remedy string
	// Guess is set if this was read from messages, not observed.
	Guess bool
}

func newReport(r wire.Report) Report {
	return Report{
		Stdout: string(r.Stdout), Stderr: string(r.Stderr), StdoutSize: r.StdoutSize, StderrSize: r.StderrSize,
		Truncated: r.Truncated, TimedOut: r.TimedOut, Interrupted: r.Interrupted, OutOfMemory: r.OutOfMemory, OutOfPids: r.OutOfPids,
		Duration: time.Duration(r.DurationMS * float64(time.Millisecond)),
		Denials:  convert(r.Denials, func(d wire.Denial) Denial { return Denial(d) }),
	}
}

// Result says how a command ended.
type Result struct {
	ExitCode int // 128+N for signal N
	Signal   int
	Report
	// Job holds the processes that the command left running, if any.
	Job *Job
}

func (sb *Sandbox) newResult(o wire.Outcome) *Result {
	r := &Result{ExitCode: o.ExitCode, Signal: o.Signal, Report: newReport(o.Report)}
	if o.Job != 0 {
		r.Job = sb.Job(o.Job)
	}
	return r
}

// Run runs a command until its first process exits. If ctx ends before that, so
// does the command, and the result so far comes back beside [ErrCancelled].
func (sb *Sandbox) Run(ctx context.Context, c Command) (*Result, error) {
	if c.OpenStdin {
		return nil, failure(ErrInvalid, "OpenStdin is for Start: give Run a Stdin")
	}
	var out struct {
		wire.Outcome
		checkResult
	}
	verify, err := c.Verify.params()
	if err != nil {
		return nil, err
	}
	in := struct {
		wire.Command
		checkParam
	}{c.params(), checkParam{verify}}
	progress := sb.follow(&in.Command, c.OnStart)
	err = sb.do(ctx, call{Method: wire.RunCommand.Name, Params: in, input: c.Stdin, stdout: c.Stdout, stderr: c.Stderr, progress: progress}, &out)
	if err != nil && !out.Interrupted {
		return nil, err
	}
	result := sb.newResult(out.Outcome)
	result.Verification = newVerification(out.Check)
	return result, err
}
