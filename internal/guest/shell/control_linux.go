package shell

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const maxSignal = 64

// Jobs implements wire.ListJobs.
func (s *Shell) Jobs(struct{}, *wire.Stream) (wire.JobList, error) {
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	list := wire.JobList{Jobs: []wire.Job{}}
	for _, j := range s.jobs.all {
		list.Jobs = append(list.Jobs, j.describe())
	}
	return list, nil
}

// Read implements wire.ReadJob.
func (s *Shell) Read(p wire.ReadJobParams, stream *wire.Stream) (wire.JobOutput, error) {
	j, err := s.jobs.find(p.Job)
	if err != nil {
		return wire.JobOutput{}, err
	}
	deadline := time.After(wire.Seconds(&p.WaitS))
	for {
		out, news := j.read(p)
		if !out.Running || out.Stdout != "" || out.Stderr != "" {
			return out, nil
		}
		select {
		case <-news:
		case <-j.ended:
		case <-deadline:
			return out, nil
		case <-stream.Context().Done():
			return out, context.Cause(stream.Context())
		}
	}
}

func (j *job) read(p wire.ReadJobParams) (out wire.JobOutput, news <-chan struct{}) {
	out.Running = j.running() // first, so that one that has ended has nothing more to say
	j.mu.Lock()
	defer j.mu.Unlock()
	stdout, stdoutOffset, stdoutDropped := j.stdout.Read(p.StdoutOffset, out.Running)
	stderr, stderrOffset, stderrDropped := j.stderr.Read(p.StderrOffset, out.Running)
	out.Stdout, out.StdoutOffset, out.Stderr, out.StderrOffset = wire.Text(stdout), stdoutOffset, wire.Text(stderr), stderrOffset
	if out.Dropped = stdoutDropped + stderrDropped; j.news == nil {
		j.news = make(chan struct{})
	}
	return out, j.news
}

// Write implements wire.WriteJob.
func (s *Shell) Write(p wire.WriteJobParams, stream *wire.Stream) (none struct{}, err error) {
	j, err := s.jobs.find(p.Job)
	if err != nil {
		return none, err
	} else if !j.input {
		return none, fault.New(fault.Invalid, "job %d takes no input", j.id).WithHint("start it with stdin kept open")
	}
	// A job that does not read would hold this call, and every later one, for ever.
	freed := make(chan struct{})
	stop := context.AfterFunc(stream.Context(), func() {
		_ = j.stdio.input.SetWriteDeadline(time.Now())
		close(freed)
	})
	defer func() {
		if !stop() {
			<-freed
			_ = j.stdio.input.SetWriteDeadline(time.Time{})
		}
	}()
	for {
		kind, data, err := stream.Receive()
		switch {
		case err != nil:
			return none, err
		case kind == wire.End:
			if p.Close {
				j.stdio.endInput(j.done)
			}
			return none, nil
		}
		if err := j.stdio.write(data); errors.Is(err, os.ErrDeadlineExceeded) {
			return none, fault.New(fault.Cancelled, "a write to job %d was cancelled", j.id)
		} else if err != nil {
			return none, fault.New(fault.Conflict, "job %d has ended, or its input is closed", j.id).WithHint("read its output to see why")
		}
	}
}

// Wait implements wire.WaitJob.
func (s *Shell) Wait(p wire.WaitJobParams, stream *wire.Stream) (wire.JobOutcome, error) {
	j, err := s.jobs.find(p.Job)
	if err != nil {
		return wire.JobOutcome{}, err
	}
	defer j.recent.SendGlimpses(stream)()
	var deadline <-chan time.Time
	if timeout := wire.Seconds(p.TimeoutS); timeout > 0 {
		deadline = time.After(timeout)
	}
	select {
	case <-j.ended:
	case <-deadline:
	case <-stream.Context().Done():
		return wire.JobOutcome{}, context.Cause(stream.Context())
	}
	if j.running() {
		return wire.JobOutcome{Running: true}, nil
	}
	return wire.JobOutcome{Outcome: j.outcome}, nil
}

// Signal implements wire.SignalJob. It is no error if the job has just ended.
func (s *Shell) Signal(p wire.SignalJobParams, _ *wire.Stream) (none struct{}, err error) {
	j, err := s.jobs.find(p.Job)
	switch sig := unix.Signal(p.Signal); {
	case err != nil:
	case sig < 1 || sig > maxSignal:
		err = noSuchSignal(p.Signal)
	case !j.running():
	case sig == unix.SIGKILL:
		j.Kill()
	default:
		j.SignalTree(sig)
	}
	return none, err
}

func noSuchSignal(number int) error {
	return fault.New(fault.Invalid, "there is no signal %d", number).WithHint("give a number from 1 to %d, such as 15 for SIGTERM", maxSignal)
}

// Resize implements wire.ResizeJob.
func (s *Shell) Resize(p wire.ResizeJobParams, _ *wire.Stream) (none struct{}, err error) {
	j, err := s.jobs.find(p.Job)
	if err != nil {
		return none, err
	} else if j.stdio.terminal == nil {
		return none, fault.New(fault.Invalid, "job %d has no terminal", j.id).WithHint("start it with one")
	}
	_ = j.stdio.resize(p.Window) // fails only if it has just ended
	return none, nil
}
