package wire

import (
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
)

const (
	// GlimpseSize bounds each stream of a Glimpse, in bytes.
	GlimpseSize = 32 << 10
	// GlimpseInterval is the time before the first, and the least between two.
	GlimpseInterval = 400 * time.Millisecond
)

// Glimpse is the end of what a running command or cell has written. The sizes are of the whole streams.
type Glimpse struct {
	Stdout     Text  `json:"stdout,omitempty"`
	Stderr     Text  `json:"stderr,omitempty"`
	StdoutSize int64 `json:"stdout_size,omitempty"`
	StderrSize int64 `json:"stderr_size,omitempty"`
}

// Recent keeps enough of two streams for a Glimpse. The zero one is empty, and it is safe for concurrent use.
type Recent struct {
	mu             sync.Mutex
	stdout, stderr *capture.Log
}

// Add takes a piece of Stdout or Stderr.
func (r *Recent) Add(kind Kind, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stdout == nil {
		r.stdout, r.stderr = capture.NewLog(GlimpseSize), capture.NewLog(GlimpseSize)
	}
	log := r.stderr
	if kind == Stdout {
		log = r.stdout
	}
	_, _ = log.Write(data) // never fails
}

// past returns a glimpse, unless no more than seen bytes have been written.
func (r *Recent) past(seen int64) (g Glimpse, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stdout == nil || r.stdout.Size()+r.stderr.Size() == seen {
		return g, false
	}
	stdout, _, _ := r.stdout.Read(0, true)
	stderr, _, _ := r.stderr.Read(0, true)
	return Glimpse{Text(stdout), Text(stderr), r.stdout.Size(), r.stderr.Size()}, true
}

// Watch calls show at each GlimpseInterval in which something was written, and never once stop has returned.
// For work that ends within the first, it costs one timer.
func (r *Recent) Watch(show func(Glimpse)) (stop func()) {
	var seen int64
	return Every(GlimpseInterval, func() {
		if g, ok := r.past(seen); ok {
			seen = g.StdoutSize + g.StderrSize
			show(g)
		}
	})
}

// SendGlimpses is Watch for a guest's handler.
func (r *Recent) SendGlimpses(s *Stream) (stop func()) {
	return r.Watch(func(g Glimpse) { _ = s.SendJSON(Glimpsed, g) }) // fails only if the call is over
}

// Every calls work after each interval, counted from the end of the last call, and never once stop has returned.
func Every(interval time.Duration, work func()) (stop func()) {
	var mu sync.Mutex // guards timer, and is held during work
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(interval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			work()
			timer.Reset(interval)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
		}
	}
}
