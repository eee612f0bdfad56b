package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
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
	ended := wire.ExecResult{Bumped: r.Bumped}
	if r.Bumped, r.Denials = nil, nil; failed {
		ended.ExitCode = 1
	}
	for _, d := range s.box.denials(s.record.id, ended, messages[max(0, len(messages)-tailSize):]) {
		r.Denials = append(r.Denials, wire.Denial{Target: d.Target, Reason: d.Reason, Remedy: d.Remedy, Guess: d.Guess})
	}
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

func (s *Sandbox) install(ctx context.Context, p wire.InstallParams, streams Streams) (wire.InstallResult, error) {
	if err := complete(&wire.Bounds{TimeoutS: p.Timeout}, 0); err != nil {
		return wire.InstallResult{}, err
	}
	if s.box.tether() != nil {
		return wire.InstallResult{}, errNoInstall()
	}
	request := s.installRequest()
	if request.Requirements = p.Requirements; p.Timeout != nil {
		request.Timeout = wire.Seconds(p.Timeout)
	}
	if p.Stream {
		request.Output = frameWriter{streams, wire.Stdout}
	}
	return s.packages.Install(ctx, request)
}

func errNoInstall() error {
	return fault.New(fault.Unsupported, "a sandbox in a container has the packages of its image").
		WithHint("add them to the image; or allow the index, and run pip in the sandbox")
}

func (s *Sandbox) installRequest() packages.Request {
	e := s.engine
	return packages.Request{
		Timeout: packages.DefaultTimeout, Notify: e.Notify, Policy: s.box.policy, View: s.box.View(), Ask: s.ask, Driver: e.Driver, Host: e.Host,
	}
}

// ask runs a program of Redoubt's own choosing, and returns what it printed.
func (s *Sandbox) ask(ctx context.Context, argv []string) (string, error) {
	bounds := wire.Bounds{TimeoutS: new(wire.DefaultTimeout.Seconds()), MaxOutput: wire.MaxOutput}
	o, err := relay(ctx, s, wire.RunCommand, wire.Command{Argv: argv, Bounds: bounds}, Streams{}, false)
	if err == nil && o.ExitCode != 0 {
		err = fault.New(fault.NotRunnable, "%s ended with status %d: %.2000s", argv[0], o.ExitCode, strings.TrimSpace(string(o.Stderr)))
	}
	return string(o.Stdout), err
}

// frameWriter writes to a call's output.
type frameWriter struct {
	streams Streams
	kind    wire.Kind
}

func (w frameWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := w.streams.emit(w.kind, piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
