package tools

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

type pythonArguments struct {
	Code  string   `json:"code" jsonschema:"The code. It may use await at the top level."`
	WaitS *float64 `json:"wait_s,omitempty" jsonschema:"How many seconds to wait before it becomes a job: 45 by default and at most."`
}

func (b *Box) python(ctx context.Context, in pythonArguments, r *reply) error {
	before, err := b.saveBefore(ctx, "python")
	if err != nil {
		return err
	}
	// The cell outlasts this call, and ends with the sandbox.
	life, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	c := &cell{interrupt: interrupt, ended: make(chan struct{}), log: capture.NewLog(wire.DefaultOutput)}
	t := &task{work: c, title: strings.Clone(head(in.Code, 200)), before: before}
	ahead, err := b.admit(t)
	if err != nil {
		interrupt()
		return err
	}
	go func() {
		defer close(c.ended)
		defer interrupt()
		bounds := wire.Bounds{TimeoutS: &b.timeout, Stream: true, MaxOutput: maxOutput}
		c.result, c.err = stream(life, b, wire.RunCell, wire.CellParams{Code: in.Code, Bounds: bounds}, c.write)
	}()
	if ahead != nil {
		r.say("This had to wait for %s, as Python runs one piece of code at a time", ahead[0])
	}
	return b.attend(ctx, t, in.WaitS, r)
}

// admit names and remembers a cell, forgets the oldest that has ended, and returns those that have not.
func (b *Box) admit(t *task) (ahead []string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var ended []*task
	for _, other := range b.tasks {
		if c, ok := other.work.(*cell); ok && c.running() {
			ahead = append(ahead, other.name)
		} else if ok {
			ended = append(ended, other)
		}
	}
	if len(ahead) >= maxCells {
		return nil, fault.New(fault.TooLarge, "%d pieces of code are waiting to run", len(ahead)).WithHint("wait for %s, or stop it, with jobs", ahead[0])
	} else if len(ended) >= maxCells {
		b.tasks = slices.DeleteFunc(b.tasks, func(other *task) bool { return other == ended[0] })
	}
	b.cells++
	t.name, b.tasks = "cell-"+strconv.Itoa(b.cells), append(b.tasks, t)
	return ahead, nil
}

// cell is work that a goroutine waits for.
type cell struct {
	interrupt context.CancelFunc
	ended     chan struct{}
	// These are set before ended is closed.
	result wire.Cell
	err    error

	mu  sync.Mutex
	log *capture.Log
}

func (c *cell) write(_ wire.Kind, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.log.Write(data)
	return err
}

func (c *cell) running() bool {
	select {
	case <-c.ended:
		return false
	default:
		return true
	}
}

func (c *cell) wait(ctx context.Context, limit time.Duration) (conclude func(*reply), err error) {
	select {
	case <-c.ended:
	case <-time.After(limit):
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if c.running() {
		return nil, nil
	}
	return c.conclude, c.err
}

func (c *cell) conclude(r *reply) {
	result := &c.result
	detail := func(text string) { r.text(capture.Clip(plain(text), maxDetail)) }
	if result.Value != nil {
		if detail(*result.Value); len(*result.Value) > maxDetail {
			r.say("The value is cut short: print the part that you need")
		}
	}
	if e := result.Error; e != nil && e.Traceback != "" {
		detail(e.Traceback)
	} else if e != nil {
		detail(e.Type + ": " + e.Message)
	}
	if result.Background != "" {
		r.say("Meanwhile, what earlier code left running wrote:")
		detail(string(result.Background))
	}
	if r.images(result.Images); len(r.Images) > 0 {
		r.say("Figures attached: %d", len(r.Images))
	}
	if result.StateLost {
		r.say("The interpreter died, and its variables with it. Restoring a checkpoint from before may bring them back")
	}
	if r.report(&result.Report); len(r.lines) == 0 {
		r.say("Done, with no output")
	}
}

func (c *cell) output(_ context.Context, from int64) (text string, end int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, end, _ := c.log.Read(from, c.running())
	return string(data), end, nil
}

func (c *cell) stop(ctx context.Context) error {
	c.interrupt()
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
