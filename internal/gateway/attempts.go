package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// attemptHeader makes a request's call part of an attempt.
const attemptHeader = "Redoubt-Attempt"

// openAttempt is one whose stream waits to be told that it is done.
type openAttempt struct {
	by   Caller
	done chan struct{}
}

func attemptRoutes() []route {
	return []route{{
		method: http.MethodPost, paths: []string{api + "/attempts/{attempt}/done"}, name: "finishAttempt", about: "Have a streamed state.attempt run its check, and end.",
		access: anyToken, status: http.StatusNoContent, handle: (*gateway).finishAttempt,
	}}
}

func mustStream(x *exchange) error {
	if !x.live {
		return fault.New(fault.Invalid, "%s lasts while other calls are made", x.name).WithHint("send it to /rpc/stream; or give a single call the parameter verify")
	}
	return nil
}

// holdAttempt gives a streamed attempt its input, which another request decides.
func (g *gateway) holdAttempt(s *callStream, by Caller) (release func()) {
	var begun wire.AttemptBegun
	open, said := &openAttempt{by, make(chan struct{})}, false
	s.x.streams.Output = func(kind wire.Kind, data []byte) error {
		if kind != wire.Data {
			return s.output(kind, data)
		} else if err := json.Unmarshal(data, &begun); err != nil {
			return err
		}
		g.attempts.Store(begun.Attempt, open)
		s.event("progress", innerEvent{Type: "attempt.begun", Data: begun})
		return s.flush()
	}
	s.x.streams.Input = func(ctx context.Context) ([]byte, error) {
		if said {
			return nil, io.EOF
		}
		select {
		case <-open.done:
			said = true
			return []byte(wire.AttemptDone), nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return func() { g.attempts.Delete(begun.Attempt) }
}

func (g *gateway) finishAttempt(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("attempt")
	found, _ := g.attempts.Load(id)
	open, ok := found.(*openAttempt)
	if !ok || open.by.Sandbox != caller(r).Sandbox || !g.attempts.CompareAndDelete(id, open) {
		return fault.New(fault.NotFound, "no such attempt is open").WithHint("keep its stream open until this request, and use the same token")
	}
	close(open.done)
	w.WriteHeader(http.StatusNoContent)
	return nil
}
