package tools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxWait leaves time to answer before a client gives up, as most do after a minute.
	maxWait = 45 * time.Second
	// maxTasks is more than the jobs that a guest runs and remembers.
	maxTasks = 512
	// maxCells bounds the cells whose output is kept, and those that wait for their turn.
	maxCells = 16
)

// work is a command or a cell, which goes on whether or not a call waits for it.
type work interface {
	// wait returns once it has ended, and then with what tells a model how; or else after some time, with nil.
	wait(ctx context.Context, limit time.Duration) (conclude func(*reply), err error)
	// output returns what it has written from an offset on, or from where that is still kept, and the offset of its end.
	output(ctx context.Context, from int64) (text string, end int64, err error)
	// stop ends it, and waits for that.
	stop(ctx context.Context) error
}

// task is work under the name by which a model knows it.
type task struct {
	work
	name, title string
	before      string // its checkpoint, if it has one

	mu   sync.Mutex
	seen int64 // how much of the output the model has been given
}

// remember notes a command, and may forget the oldest. It keeps cells, which have no other way to be stopped.
func (b *Box) remember(t *task) *task {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tasks = append(b.tasks, t); len(b.tasks) > maxTasks {
		oldest := slices.IndexFunc(b.tasks, func(t *task) bool { _, ok := t.work.(*command); return ok })
		b.tasks = slices.Delete(b.tasks, oldest, oldest+1)
	}
	return t
}

func (b *Box) recall(name string) *task {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.tasks, func(t *task) bool { return t.name == name }); i >= 0 {
		return b.tasks[i]
	}
	return nil
}

// patience returns how much longer a call may wait. A wait that was asked for starts now.
func patience(r *reply, seconds *float64) time.Duration {
	left := maxWait - time.Since(r.began)
	if seconds != nil {
		left = min(left, wire.Seconds(seconds))
	}
	return max(left, time.Millisecond)
}

// attend follows work that this call started, and so stops it if the call is cancelled.
func (b *Box) attend(ctx context.Context, t *task, waitS *float64, r *reply) error {
	err := b.follow(ctx, t, waitS, r)
	if ctx.Err() != nil {
		_ = t.stop(context.WithoutCancel(ctx)) // nobody is left to hear of a failure
	}
	return err
}

// follow waits for a task, and gives its new output and its state.
func (b *Box) follow(ctx context.Context, t *task, waitS *float64, r *reply) error {
	conclude, err := t.wait(ctx, patience(r, waitS))
	if err == nil {
		err = t.showNews(ctx, r)
	}
	switch {
	case err != nil:
		return err
	case conclude != nil:
		conclude(r)
		b.tellChanges(ctx, t.before, r)
	default:
		r.say("It is still running, as %s. Call jobs with that job to wait for more, or to stop it", t.name)
		tellUndo(t.before, r)
	}
	return nil
}

// showNews gives the output that the model has not seen, or the start and the end of that.
func (t *task) showNews(ctx context.Context, r *reply) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	text, start, err := t.kept(ctx, t.seen, r)
	if err != nil {
		return err
	}
	t.seen = start + int64(len(text))
	if shown := plain(text); len(shown) <= maxOutput {
		r.text(shown)
		return nil
	}
	first := fitting(text, maxOutput/3, plain)
	last := text[len(first):]
	for size := maxOutput * 2 / 3; len(plain(last)) > maxOutput*2/3; size /= 2 {
		if last = last[max(0, len(last)-size):]; strings.Contains(last[:len(last)/2], "\n") {
			_, last, _ = strings.Cut(last, "\n")
		}
	}
	r.text(plain(first))
	r.say("%d bytes are left out here. To read them, call jobs with job %s and offset %d", len(text)-len(first)-len(last), t.name, start+int64(len(first)))
	r.text(plain(last))
	return nil
}

// showFrom gives a page of the output.
func (t *task) showFrom(ctx context.Context, offset int64, r *reply) error {
	text, start, err := t.kept(ctx, offset, r)
	if err != nil {
		return err
	}
	page := fitting(text, maxText, plain)
	if r.text(plain(page)); len(page) < len(text) {
		r.say("%d more bytes follow, from offset %d", len(text)-len(page), start+int64(len(page)))
	} else {
		r.say("That is all of its output so far")
	}
	return nil
}

// kept returns the output from an offset, and where that really starts.
func (t *task) kept(ctx context.Context, from int64, r *reply) (text string, start int64, err error) {
	text, end, err := t.output(ctx, from)
	if start = end - int64(len(text)); err == nil && start > from {
		r.say("%d bytes before this are no longer kept. For all of a long output, send it to a file", start-from)
	}
	return text, start, err
}

// fitting returns a start of a text that is within a limit even as it is shown.
func fitting(text string, limit int, shown func(string) string) string {
	part := head(text, limit)
	for len(shown(part)) > limit {
		part = head(part, len(part)/2)
	}
	return part
}

type jobsArguments struct {
	Job    string   `json:"job,omitempty" jsonschema:"A job, such as job-3 or cell-1."`
	WaitS  *float64 `json:"wait_s,omitempty" jsonschema:"How many seconds to wait for it to end: 45 by default and at most. With 0 you just look."`
	Stop   bool     `json:"stop,omitempty" jsonschema:"Stop it. Python keeps its variables."`
	Offset *int64   `json:"offset,omitempty" jsonschema:"Read its output from this byte on, without waiting."`
}

func (b *Box) jobs(ctx context.Context, in jobsArguments, r *reply) error {
	if in.Job == "" && (in.Stop || in.Offset != nil) {
		return fault.New(fault.Invalid, "no job is named").WithHint("call jobs without arguments to list them")
	} else if in.Job == "" {
		return b.listTasks(ctx, r)
	}
	t := b.recall(in.Job)
	if t == nil { // a command left it running, or another client started it
		var id int64
		if _, err := fmt.Sscanf(in.Job, "job-%d", &id); err != nil || jobName(id) != in.Job {
			return fault.New(fault.NotFound, "there is no job %.40q", in.Job).WithHint("call jobs without arguments to list them")
		}
		// One that is not there yet must not stand in for the job that gets its number.
		t = &task{work: &command{b, id}, name: in.Job}
		if _, err := t.wait(ctx, time.Millisecond); err != nil {
			return err
		}
		b.remember(t)
	}
	if in.Stop {
		if err := t.stop(ctx); err != nil {
			return err
		}
	}
	if in.Offset != nil {
		return t.showFrom(ctx, max(*in.Offset, 0), r)
	}
	return b.follow(ctx, t, in.WaitS, r)
}

func (b *Box) listTasks(ctx context.Context, r *reply) error {
	list, err := call(ctx, b, wire.ListJobs, struct{}{})
	if err != nil {
		return err
	}
	row := func(name, state, title string) {
		r.text(name + "\t" + state + "\t" + printable.Line(head(strings.TrimSpace(title), 100)))
	}
	for _, j := range list.Jobs {
		state := "running"
		if j.ExitCode != nil {
			state = fmt.Sprintf("exit code %d", *j.ExitCode)
		}
		row(jobName(j.Job), state, cmp.Or(cmp.Or(b.recall(jobName(j.Job)), &task{}).title, string(j.Command)))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, t := range b.tasks {
		if c, ok := t.work.(*cell); ok && c.running() {
			row(t.name, "running", t.title)
		} else if ok {
			row(t.name, "ended", t.title)
		}
	}
	if len(r.lines) == 0 {
		r.say("There are no jobs")
	}
	return nil
}
