package gateway

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxLine is the most of a line that is held back for its end.
const maxLine = 64 << 10

// innerEvent is what happens during a streamed call.
type innerEvent struct {
	Type      string `json:"type"`
	Method    string `json:"method"`
	Stream    string `json:"stream"`
	Message   string `json:"message"`
	Timestamp string `json:"timestamp"` // always empty
	Data      any    `json:"data"`
}

type chunk struct {
	Chunk string `json:"chunk"`
	// Partial says that no newline followed.
	Partial bool `json:"partial,omitempty"`
}

// callStream writes the frames of one call.
type callStream struct {
	sse
	x       *exchange
	family  string // the start of its events' types
	pending map[wire.Kind][]byte
}

func (g *gateway) rpcStream(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	q, failure := parseRPC(body)
	if failure != nil {
		return fault.New(fault.Invalid, "%s", failure.Message).WithHint("%v", failure.Data["hint"])
	} else if q.Method == "app.register" {
		return fault.New(fault.Invalid, "app.register cannot be streamed").WithHint("send it to /rpc")
	}
	// The status cannot wait for the call.
	if r.PathValue("id") == "" {
		err = caller(r).mustOwn()
	} else {
		err = g.probe(r)
	}
	if err != nil {
		return err
	}
	s := &callStream{sse: startSSE(w), x: newExchange(q.Method, q.Params), family: "shell", pending: map[wire.Kind][]byte{}}
	if strings.HasPrefix(q.Method, "python.") {
		s.family = "python"
	}
	s.x.live, s.x.streams.Output = true, s.output
	if q.Method == wire.Attempt.Name {
		defer g.holdAttempt(s, caller(r))()
	}
	s.frame("started", encode(map[string]any{"method": q.Method, "id": q.ID}))
	runs := s.x.method != nil && s.x.method.streams
	if runs {
		s.event("started", innerEvent{Type: s.family + ".started", Data: struct{}{}})
	}
	if s.flush() == nil {
		defer s.keepAlive()()
		s.finish(runs, g.perform(r, s.x))
	}
	return nil
}

func (s *callStream) finish(runs bool, err error) {
	x := s.x
	for _, kind := range []wire.Kind{wire.Stdout, wire.Stderr} {
		if rest := s.pending[kind]; len(rest) > 0 {
			s.line(kind, rest, true)
		}
	}
	if err != nil {
		e := x.explain(err)
		s.frame("error", encode(map[string]any{"method": x.name, "message": e.Message, "code": e.Code, "data": e.Data}))
		return
	}
	switch x.name {
	case wire.SaveState.Name:
		s.event("progress", innerEvent{Type: "checkpoint.created", Data: x.result})
	case wire.RestoreState.Name:
		s.event("progress", innerEvent{Type: "checkpoint.restored", Data: x.result})
	case wire.DiffFiles.Name:
		s.event("progress", innerEvent{Type: "fs.diff", Data: x.result})
	}
	if runs {
		var ending struct {
			ExitCode   *int    `json:"exit_code,omitempty"`
			TimedOut   bool    `json:"timed_out"`
			DurationMS float64 `json:"duration_ms"`
		}
		_ = json.Unmarshal(x.result, &ending) // the whole result follows
		s.event("completed", innerEvent{Type: s.family + ".completed", Data: ending})
	}
	// Encoding compacts the result, so that no line end of an app's splits the frame.
	s.frame("completed", encode(map[string]any{"method": x.name, "result": json.RawMessage(x.appendEnvelope(nil)), "duration_ms": x.took.Milliseconds()}))
}

// output sends each line that is complete.
func (s *callStream) output(kind wire.Kind, data []byte) error {
	if kind == wire.Data {
		return s.x.collect(kind, data)
	}
	rest := slices.Concat(s.pending[kind], data)
	for {
		switch line, after, whole := bytes.Cut(rest, []byte("\n")); {
		case whole && len(line) <= maxLine:
			s.line(kind, line, false)
			rest = after
		case len(line) > maxLine:
			cut := maxLine
			for cut > maxLine-utf8.UTFMax && !utf8.RuneStart(rest[cut]) {
				cut--
			}
			s.line(kind, rest[:cut], true)
			rest = rest[cut:]
		default:
			s.pending[kind] = rest
			return s.flush()
		}
	}
}

func (s *callStream) line(kind wire.Kind, line []byte, partial bool) {
	stream, text := "stdout", string(line)
	if kind == wire.Stderr {
		stream = "stderr"
	}
	s.event(stream, innerEvent{Type: s.family + ".output", Stream: stream, Message: text, Data: chunk{text, partial}})
}

func (s *callStream) event(name string, e innerEvent) {
	e.Method = s.x.name
	s.frame(name, encode(e))
}
