package tools

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// launcher runs its argument in the shell that models write for, with both streams as one, in their true order.
const launcher = `exec 2>&1; command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1"`

// Linux's numbers, and the time that a command gets after each.
const (
	sigterm, sigkill = 15, 9
	stopGrace        = 2 * time.Second
)

type runArguments struct {
	Command string   `json:"command" jsonschema:"The command line."`
	Cwd     string   `json:"cwd,omitempty" jsonschema:"The folder to run it in. By default, the workspace."`
	WaitS   *float64 `json:"wait_s,omitempty" jsonschema:"How many seconds to wait before it becomes a job: 45 by default and at most."`
}

func (b *Box) run(ctx context.Context, in runArguments, r *reply) error {
	if strings.TrimSpace(in.Command) == "" {
		return fault.New(fault.Invalid, "the command is empty")
	}
	before, err := b.saveBefore(ctx, "run")
	if err != nil {
		return err
	}
	job, err := call(ctx, b, wire.StartJob, wire.Command{
		Argv: []string{"/bin/sh", "-c", launcher, "sh", in.Command}, Cwd: wire.Text(in.Cwd), Bounds: wire.Bounds{TimeoutS: &b.timeout},
	})
	if err != nil {
		return err
	}
	t := &task{work: &command{b, job.Job}, name: jobName(job.Job), title: strings.Clone(head(in.Command, 200)), before: before}
	return b.attend(ctx, b.remember(t), in.WaitS, r)
}

func jobName(id int64) string { return "job-" + strconv.FormatInt(id, 10) }

// command is work that the guest keeps as a job.
type command struct {
	box *Box
	id  int64
}

func (c *command) wait(ctx context.Context, limit time.Duration) (conclude func(*reply), err error) {
	o, err := call(ctx, c.box, wire.WaitJob, wire.WaitJobParams{Job: c.id, TimeoutS: new(limit.Seconds())})
	if err != nil || o.Running {
		return nil, err
	}
	return func(r *reply) {
		r.text(plain(head(string(o.Stderr), maxDetail))) // only a job that another client started has any
		if o.Signal != 0 {
			r.say("Exit code %d: ended by signal %d", o.ExitCode, o.Signal)
		} else {
			r.say("Exit code %d", o.ExitCode)
		}
		if r.report(&o.Report); o.Job != 0 {
			r.say("It left processes running, as %s", jobName(o.Job))
			if c.box.recall(jobName(o.Job)) == nil {
				c.box.remember(&task{work: &command{c.box, o.Job}, name: jobName(o.Job), title: "what " + jobName(c.id) + " left running"})
			}
		}
	}, nil
}

func (c *command) output(ctx context.Context, from int64) (text string, end int64, err error) {
	o, err := call(ctx, c.box, wire.ReadJob, wire.ReadJobParams{Job: c.id, StdoutOffset: from})
	return string(o.Stdout), o.StdoutOffset, err
}

func (c *command) stop(ctx context.Context) error {
	for _, signal := range []int{sigterm, sigkill} {
		_, refusal := call(ctx, c.box, wire.SignalJob, wire.SignalJobParams{Job: c.id, Signal: signal})
		if ended, err := c.wait(ctx, stopGrace); ended != nil || err != nil {
			return err
		} else if refusal != nil {
			return refusal
		}
	}
	return nil
}
