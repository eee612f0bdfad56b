package shell

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on a sandbox's jobs. What a command leaves behind cannot be refused
// afterwards, so there is room for more of those than can be started.
const (
	maxStarted    = 128
	maxLeftBehind = 256
	maxFinished   = 64
)

// lingerInterval keeps a stream of orphans from causing a stream of scans.
const lingerInterval = 10 * time.Millisecond

// job is a command in the background, or the processes that a command left running.
type job struct {
	*command
	id    int64
	name  wire.Text
	input bool // whether it takes any
	ended chan struct{}
	// outcome is set before ended is closed.
	outcome wire.Outcome
	recent  wire.Recent

	mu             sync.Mutex // guards the rest
	stdout, stderr *capture.Log
	news           chan struct{} // if a reader waits: closed by the next output
}

type jobTable struct {
	mu       sync.Mutex
	last     int64
	all      []*job // oldest first
	finished []*job // in the order in which they did
	starting sync.Mutex
}

// admit refuses if there are limit running jobs.
func (t *jobTable) admit(limit int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if running := len(t.all) - len(t.finished); running >= limit {
		return fault.New(fault.TooLarge, "%d jobs are running, which is the limit", running).WithHint("signal some of them, or wait for them to end")
	}
	return nil
}

func (t *jobTable) add(c *command, name wire.Text, maxOutput int, input bool) *job {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last++
	j := &job{
		command: c, id: t.last, name: name, input: input, ended: make(chan struct{}),
		stdout: capture.NewLog(maxOutput), stderr: capture.NewLog(maxOutput),
	}
	t.all = append(t.all, j)
	return j
}

func (t *jobTable) finish(j *job, outcome wire.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	j.outcome = outcome
	close(j.ended)
	if t.finished = append(t.finished, j); len(t.finished) > maxFinished {
		oldest := t.finished[0]
		t.finished = slices.Delete(t.finished, 0, 1)
		t.all = slices.DeleteFunc(t.all, func(j *job) bool { return j == oldest })
	}
}

func (t *jobTable) find(id int64) (*job, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.all, func(j *job) bool { return j.id == id }); i >= 0 {
		return t.all[i], nil
	} else if id > 0 && id <= t.last {
		return nil, fault.New(fault.NotFound, "job %d ended, and has been forgotten", id).WithHint("only the last %d that ended are kept: collect a job sooner", maxFinished)
	}
	return nil, fault.New(fault.NotFound, "there is no job %d", id).WithHint("list the jobs to see their numbers")
}

func (j *job) running() bool {
	select {
	case <-j.ended:
		return false
	default:
		return true
	}
}

func (j *job) describe() wire.Job {
	d := wire.Job{Job: j.id, Command: j.name, Started: j.started, Running: j.running()}
	if !d.Running {
		d.ExitCode = &j.outcome.ExitCode
	}
	return d
}

func (j *job) log(kind wire.Kind, data []byte) {
	j.recent.Add(kind, data)
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, _ = pick(kind, j.stdout, j.stderr).Write(data); j.news != nil {
		close(j.news)
		j.news = nil
	}
}

// Background implements wire.StartJob.
func (s *Shell) Background(p wire.Command, _ *wire.Stream) (wire.Job, error) {
	s.jobs.starting.Lock()
	defer s.jobs.starting.Unlock()
	if err := s.jobs.admit(maxStarted); err != nil {
		return wire.Job{}, err
	}
	c, err := s.beginCall(p, nil)
	if err != nil {
		return wire.Job{}, err
	}
	j := s.jobs.add(c, nameOf(p), p.MaxOutput, p.Stdin)
	described := j.describe()
	go func() { s.jobs.finish(j, s.conclude(context.Background(), c, p, j.log)) }()
	return described, nil
}

// release lets go of a command whose first process has exited and whose output
// has been drained. What it left running becomes a job, whose number it returns.
func (s *Shell) release(c *command, name wire.Text, maxOutput int) int64 {
	orphan := s.nextOrphan()
	if c.tree.isEmpty() {
		c.close()
		return 0
	}
	c.stdio.closeInput()
	j := s.jobs.add(c, name, maxOutput, false)
	stdout, stderr := capture.New(maxOutput), capture.New(maxOutput)
	c.stdio.pump(func(kind wire.Kind, data []byte) {
		_, _ = pick(kind, stdout, stderr).Write(data)
		j.log(kind, data)
	})
	go func() {
		// The last process of a tree has no parent in it, so it ends as an orphan.
		for empty := false; !empty; empty = c.tree.isEmpty() {
			<-orphan
			time.Sleep(lingerInterval)
			orphan = s.nextOrphan()
		}
		var o wire.Outcome
		c.stdio.drain()
		ReportOutput(&o.Report, stdout, stderr)
		o.OutOfMemory, o.OutOfPids = c.outOfMemory.Load(), c.outOfPids.Load()
		o.DurationMS = float64(time.Since(c.started).Microseconds()) / 1000
		o.ExitCode, o.Signal = c.Exit()
		c.close()
		s.jobs.finish(j, o)
	}()
	return j.id
}
