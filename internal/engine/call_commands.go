package engine

import (
	"context"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/denial"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// explain adds to a result what only the host knows. The usage is from before it began.
func (s *Sandbox) explain(result wire.Ran, before usage) {
	s.explainUntil(result, before, time.Now())
}

// explainUntil is explain for work that may have ended some time ago.
func (s *Sandbox) explainUntil(result wire.Ran, before usage, until time.Time) {
	r := result.Reported()
	failed, messages := result.Failure()
	// A cgroup counts for the whole sandbox. Beside other work, only a failure says whose limit it was.
	if failed || !s.shared() {
		now := s.box.Usage()
		r.OutOfMemory = r.OutOfMemory || now.OOMKills > before.OOMKills
		r.OutOfPids = r.OutOfPids || now.ForksRefused > before.ForksRefused
	}
	r.Denials, r.Bumped = denial.OfCommand(s.box.View(), s.box.policy.Network, r.Bumped, failed, messages[max(0, len(messages)-tailSize):]), nil
	r.Denials = append(r.Denials, s.box.net.traffic.refused(before.at, until)...)
	if o, ok := result.(*wire.Outcome); ok && o.Job != 0 {
		s.rememberJob(o.Job, s.box.Usage())
	}
}

// control takes no checkpoint first: that would pause the very command that it is for.
func (s *Sandbox) control(ctx context.Context, p wire.ControlParams, streams Streams) (wire.Controlled, error) {
	return pass(ctx, s, wire.Control, p, Streams{Output: streams.Output}, false)
}

// shared reports whether more may be at work in the sandbox than one call. Parked interpreters count.
func (s *Sandbox) shared() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.active) > 1 || len(s.jobs) > 0 || s.everParked.Load()
}

// maxJobUsages is more than the jobs that a guest remembers.
const maxJobUsages = 1024

// jobUsage is what the cgroup had counted when a job began.
type jobUsage struct {
	job   int64
	usage usage
	known time.Time // by when it had begun
}

func (s *Sandbox) rememberJob(job int64, before usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = append(s.jobs[max(0, len(s.jobs)-maxJobUsages):], jobUsage{job, before, time.Now()})
}

func (s *Sandbox) startJob(ctx context.Context, c wire.Command, _ Streams) (wire.Job, error) {
	if err := complete(&c.Bounds, 0); err != nil {
		return wire.Job{}, err
	}
	before := s.box.Usage()
	// Gently, or a job could start whose number nobody learns.
	job, err := relay(ctx, s, wire.StartJob, c, Streams{}, true)
	if err == nil {
		s.rememberJob(job.Job, before)
	}
	return job, err
}

func (s *Sandbox) waitJob(ctx context.Context, p wire.WaitJobParams, _ Streams) (wire.JobOutcome, error) {
	out, err := relay(ctx, s, wire.WaitJob, p, Streams{}, false)
	if err != nil || out.Running {
		return out, err
	}
	before, until := s.box.Usage(), time.Now()
	s.mu.Lock()
	for _, j := range s.jobs {
		if j.job == p.Job {
			before, until = j.usage, j.known.Add(time.Duration(out.DurationMS*float64(time.Millisecond)))
		}
	}
	s.mu.Unlock()
	s.explainUntil(&out.Outcome, before, until)
	return out, nil
}
