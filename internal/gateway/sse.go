package gateway

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/gateway/feed"
)

// heartbeat is the longest that a stream of events is silent, so that proxies keep it open and a dead client is noticed.
const heartbeat = 15 * time.Second

// sse writes server-sent events. It leaves errors to the next flush.
type sse struct {
	w  http.ResponseWriter
	mu *sync.Mutex // guards w
}

func startSSE(w http.ResponseWriter) sse {
	w.Header().Set("Content-Type", mediaEvents)
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds frames back
	return sse{w, new(sync.Mutex)}
}

func (s sse) write(parts ...[]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = patientWriter{s.w}.Write(slices.Concat(parts...))
}

// frame sends one line of JSON.
func (s sse) frame(name string, data []byte) {
	// HTTPX takes U+0085 for the end of a line, and it is the only such character that encoding leaves.
	s.write([]byte("event: "+name+"\ndata: "), bytes.ReplaceAll(data, []byte("\u0085"), []byte(`\u0085`)), []byte("\n\n"))
}

// id says where a client would resume after the frame that is being written.
func (s sse) id(id int64) { s.write([]byte("id: " + strconv.FormatInt(id, 10) + "\n")) }

func (s sse) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return http.NewResponseController(s.w).Flush()
}

// keepAlive sends a comment at each heartbeat, and nothing once it is stopped.
// No blank line follows, which a simple client would take for a frame without data.
func (s sse) keepAlive() (stop func()) {
	stopped := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for ticks := time.Tick(heartbeat); ; {
			select {
			case <-stopped:
				return
			case <-ticks:
				s.write([]byte(": waiting\n"))
				_ = s.flush() // a failure ends the request's context
			}
		}
	})
	return func() { close(stopped); beating.Wait() }
}

// follow streams the events that f selects, each as show has it.
func (g *gateway) follow(w http.ResponseWriter, r *http.Request, f feed.Filter, show func(feed.Event) any) error {
	after, err := queryNumber(r, "after", feed.Now)
	// It comes second: a browser that resumes repeats its first URL.
	if last := r.Header.Get("Last-Event-ID"); last != "" && err == nil {
		after, err = parseNumber("Last-Event-ID", last)
	}
	if err != nil {
		return err
	}
	ctx := r.Context()
	follower, err := feed.Follow(ctx, g.db, f, after)
	if err != nil {
		return err
	}
	// A client that has stopped reading must not hold up a shutdown.
	defer context.AfterFunc(ctx, func() { _ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Second)) })()

	stream := startSSE(w)
	var events []feed.Event
	for err == nil && r.Method != http.MethodHead {
		if len(events) == 0 { // with an id, a client that has had no event yet can resume too
			stream.id(follower.Last())
			stream.write([]byte(": waiting\n\n"))
		}
		for _, event := range events {
			if ctx.Err() == nil {
				stream.id(event.ID)
				stream.frame(event.Type, encode(show(event)))
			}
		}
		if stream.flush() != nil {
			return nil
		}
		events, err = follower.Next(ctx, heartbeat)
	}
	if err != nil && ctx.Err() == nil {
		g.log.Warn("a stream of events broke off", "error", err.Error())
	}
	return nil
}
