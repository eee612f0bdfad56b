package shell

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxJobName bounds a job's description, in bytes.
const maxJobName = 1000

// Run implements wire.RunCommand.
func (s *Shell) Run(p wire.Command, stream *wire.Stream) (wire.Outcome, error) {
	if err := s.jobs.admit(maxLeftBehind); err != nil {
		return wire.Outcome{}, err
	}
	var stopped func()
	if p.Handle != 0 {
		stopped = func() { _ = stream.Send(wire.Stopped, nil) }
	}
	c, err := s.beginCall(p, stopped)
	if err != nil {
		return wire.Outcome{}, err
	}
	if p.Handle != 0 {
		defer s.expose(p.Handle, c, stream)()
	}
	if p.Stdin {
		go func() {
			if c.feed(stream) {
				c.stdio.endInput(c.done)
			}
		}()
	}
	var recent wire.Recent
	defer recent.SendGlimpses(stream)()
	return s.conclude(stream.Context(), c, p, func(kind wire.Kind, data []byte) {
		if recent.Add(kind, data); p.Stream {
			_ = stream.Send(kind, data) // fails only if the host is gone, which ends the command
		}
	}), nil
}

// beginCall starts a command of the API's.
func (s *Shell) beginCall(p wire.Command, stopped func()) (*command, error) {
	spec, err := specOf(p, s.Settings())
	if err != nil {
		return nil, err
	}
	spec.stopped = stopped
	l := layout{noInput: !p.Stdin}
	if p.Terminal != nil {
		l.terminal, l.joinStderr = &wire.Window{Rows: cmp.Or(p.Terminal.Rows, 24), Cols: cmp.Or(p.Terminal.Cols, 80)}, true
	}
	c, err := s.begin(spec, l)
	if err == nil && p.Terminal != nil && !p.Stdin {
		c.stdio.endInput(c.done)
	}
	return c, err
}

func specOf(p wire.Command, settings wire.Settings) (spec Spec, err error) {
	if spec.Argv = p.Argv; (p.Command == "") == (len(p.Argv) == 0) {
		return spec, fault.New(fault.Invalid, "give either a command or an argv").WithHint(`a command is a line for sh -c, such as "ls | wc"; an argv is a list, such as ["ls", "-l"]`)
	} else if p.Command != "" {
		spec.Argv = []string{"/bin/sh", "-c", "--", string(p.Command)}
	}
	switch cwd := string(p.Cwd); {
	case cwd == "" || path.IsAbs(cwd):
		spec.Dir = cwd
	case cwd == "~" || strings.HasPrefix(cwd, "~/"):
		spec.Dir = variable(settings.Env, "HOME") + cwd[1:]
	default:
		spec.Dir = string(settings.Workspace) + "/" + cwd
	}
	if len(p.Env) == 0 && p.Terminal == nil {
		return spec, nil
	}
	env := policy.ParseEnviron(settings.Env)
	if p.Terminal != nil && slices.Contains([]string{"", "dumb"}, env["TERM"]) {
		env["TERM"] = "xterm"
	}
	for name, value := range p.Env {
		if name == "" || strings.Contains(name, "=") {
			return spec, fault.New(fault.Invalid, "%.40q cannot name a variable", name).WithHint("give its value apart from its name")
		}
		env[name] = string(value)
	}
	spec.Env = env.Pairs()
	return spec, nil
}

func nameOf(p wire.Command) wire.Text {
	if p.Command == "" {
		return wire.Text(printable.Command(p.Argv, maxJobName))
	}
	return wire.Text(capture.Clip(string(p.Command), maxJobName))
}

// conclude captures a command's output, which also goes to a sink, until its first process exits.
func (s *Shell) conclude(ctx context.Context, c *command, p wire.Command, also func(wire.Kind, []byte)) (o wire.Outcome) {
	stdout, stderr := capture.New(p.MaxOutput), capture.New(p.MaxOutput)
	c.stdio.pump(func(kind wire.Kind, data []byte) {
		_, _ = pick(kind, stdout, stderr).Write(data)
		also(kind, data)
	})
	o.TimedOut, o.Interrupted = c.await(ctx, p.Timeout())
	o.DurationMS = float64(time.Since(c.started).Microseconds()) / 1000
	c.stdio.drain()
	ReportOutput(&o.Report, stdout, stderr)
	c.Report(&o.Report)
	o.ExitCode, o.Signal = c.Exit()
	// Only the command learns of a fork that its rlimit refused.
	o.OutOfPids = o.OutOfPids || o.ExitCode != 0 && c.nearPids.Swap(false)
	o.Job = s.release(c, nameOf(p), p.MaxOutput)
	return o
}

func pick[T any](kind wire.Kind, stdout, stderr T) T {
	if kind == wire.Stdout {
		return stdout
	}
	return stderr
}
