package redoubt

import (
	"context"
	"io"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Job is a command in the background. It outlives the context that started it.
type Job struct {
	ID int64
	sb *Sandbox
}

// JobInfo describes a job at one moment.
type JobInfo struct {
	*Job
	Command  string
	Started  time.Time
	Running  bool
	ExitCode int // once it has ended
}

// Start starts a command in the background. Its input and output go through the job.
func (sb *Sandbox) Start(ctx context.Context, c Command) (*Job, error) {
	if c.Stdin != nil || c.Stdout != nil || c.Stderr != nil || c.OnStart != nil {
		return nil, failure(ErrInvalid, "a job has no Stdin, Stdout, Stderr or OnStart: use OpenStdin, and its Write, Follow and Signal")
	}
	if c.Verify != nil {
		return nil, failure(ErrInvalid, "Verify is for Run: start a job within an Attempt")
	}
	var out wire.Job
	if err := sb.do(ctx, call{Method: wire.StartJob.Name, Params: c.params()}, &out); err != nil {
		return nil, err
	}
	return sb.Job(out.Job), nil
}

// Job returns the job of that number, without asking whether there is one.
func (sb *Sandbox) Job(id int64) *Job { return &Job{id, sb} }

// Jobs lists the running jobs and the last that ended, oldest first.
func (sb *Sandbox) Jobs(ctx context.Context) ([]JobInfo, error) {
	var out wire.JobList
	err := sb.do(ctx, call{Method: wire.ListJobs.Name}, &out)
	return convert(out.Jobs, func(j wire.Job) JobInfo {
		return JobInfo{sb.Job(j.Job), string(j.Command), j.Started, j.Running, *orZero(j.ExitCode)}
	}), err
}

// Position is how far a reader has got in a job's output. The zero value is its start.
type Position struct{ Stdout, Stderr int64 }

// Output is a stretch of a job's output.
type Output struct {
	Stdout, Stderr string
	Next           Position
	// Dropped counts the bytes that left the job's bounded log before they were read.
	Dropped int64
	// Running is false once there will be no more.
	Running bool
}

// Read returns the output from a position on. If there is none yet, it waits up to wait for some.
func (j *Job) Read(ctx context.Context, from Position, wait time.Duration) (Output, error) {
	var out wire.JobOutput
	in := wire.ReadJobParams{Job: j.ID, StdoutOffset: from.Stdout, StderrOffset: from.Stderr, WaitS: wait.Seconds()}
	if err := j.sb.do(ctx, call{Method: wire.ReadJob.Name, Params: in}, &out); err != nil {
		return Output{Next: from}, err
	}
	return Output{string(out.Stdout), string(out.Stderr), Position{out.StdoutOffset, out.StderrOffset}, out.Dropped, out.Running}, nil
}

// Follow copies the job's output, from the oldest that its log has, until it ends.
func (j *Job) Follow(ctx context.Context, stdout, stderr io.Writer) (err error) {
	for out := (Output{Running: true}); out.Running; {
		if out, err = j.Read(ctx, out.Next, time.Minute); err != nil {
			return err
		}
		if _, err = io.WriteString(stdout, out.Stdout); err == nil {
			_, err = io.WriteString(stderr, out.Stderr)
		}
		if err != nil {
			return failure(ErrCancelled, "write the output: %w", err)
		}
	}
	return nil
}

// Write gives input to a job that has OpenStdin or a terminal.
func (j *Job) Write(ctx context.Context, input io.Reader) error {
	return j.sb.do(ctx, call{Method: wire.WriteJob.Name, Params: wire.WriteJobParams{Job: j.ID}, input: orEmpty(input)}, nil)
}

// CloseStdin ends the job's input.
func (j *Job) CloseStdin(ctx context.Context) error {
	return j.sb.do(ctx, call{Method: wire.WriteJob.Name, Params: wire.WriteJobParams{Job: j.ID, Close: true}, input: orEmpty(nil)}, nil)
}

// Wait waits for the job to end. If ctx ends first, the job goes on.
func (j *Job) Wait(ctx context.Context) (*Result, error) {
	for {
		var out wire.JobOutcome
		if err := j.sb.do(ctx, call{Method: wire.WaitJob.Name, Params: wire.WaitJobParams{Job: j.ID, TimeoutS: seconds(time.Hour)}}, &out); err != nil {
			return nil, err
		} else if !out.Running {
			return j.sb.newResult(out.Outcome), nil
		}
	}
}

// Signal signals all of the job's processes.
func (j *Job) Signal(ctx context.Context, sig syscall.Signal) error {
	return j.sb.do(ctx, call{Method: wire.SignalJob.Name, Params: wire.SignalJobParams{Job: j.ID, Signal: int(sig)}}, nil)
}

// Resize resizes the job's terminal.
func (j *Job) Resize(ctx context.Context, size Window) error {
	return j.sb.do(ctx, call{Method: wire.ResizeJob.Name, Params: wire.ResizeJobParams{Job: j.ID, Window: wire.Window(size)}}, nil)
}
