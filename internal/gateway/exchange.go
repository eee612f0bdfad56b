package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxOutput bounds the data that a call returns inside JSON.
const maxOutput = 16 << 20

// envelope is around the result of every built-in primitive.
type envelope struct {
	Data       json.RawMessage `json:"data" jsonschema:"The result, as its descriptor's output_schema says."`
	DurationMS int64           `json:"duration_ms"`
	remarks
}

type remarks struct {
	Diff    string      `json:"diff,omitempty" jsonschema:"What a write changed."`
	Warning string      `json:"warning,omitempty" jsonschema:"Names the parameters that were ignored."`
	Notices []wire.Note `json:"notices,omitempty" jsonschema:"What the user should be told, such as an alarm."`
}

// exchange is one call, on its way from a request to a reply.
type exchange struct {
	name   string
	method *method // nil if it is not built in: its parameters and result are then left as they are
	raw    json.RawMessage
	params object
	// streams may be set beforehand. If not, the input comes from the parameters and Data goes to output.
	streams engine.Streams
	// live asks for stdout and stderr as they come.
	live   bool
	output []byte

	result json.RawMessage
	took   time.Duration
	remarks
}

func newExchange(name string, params json.RawMessage) *exchange {
	return &exchange{name: name, method: methods()[name], raw: params}
}

// perform makes the call. Closing the request cancels it.
func (g *gateway) perform(r *http.Request, x *exchange) error {
	params, err := x.translateParams()
	if err != nil {
		return err
	}
	ref, err := g.target(r)
	if err != nil {
		return err
	}
	if x.streams.Output == nil {
		x.streams.Output = x.collect
	}
	started := time.Now()
	x.result, err = g.call(engine.Within(r.Context(), r.Header.Get(attemptHeader)), caller(r), ref, x.name, params, x.streams)
	x.took = time.Since(started)
	// Where they would go unread, the notes wait for the next call.
	if x.method != nil && r.Context().Err() == nil {
		x.Notices = g.notes(caller(r), ref)
	}
	if err != nil || x.method == nil {
		return err
	}
	return x.translateResult()
}

// guarding are the parameters without which a call would do more than was meant.
var guarding = []string{wire.CheckParam, "dry_run", "atomic", "paths"}

// translateParams drops the parameters that the primitive does not have, and turns HTTP's own into the engine's.
func (x *exchange) translateParams() (json.RawMessage, error) {
	if x.method == nil {
		return x.raw, nil
	}
	if len(x.raw) > 0 && json.Unmarshal(x.raw, &x.params) != nil {
		x.params = nil
		return nil, fault.New(fault.Invalid, "params must be an object").WithHint("give each parameter by its name")
	} else if x.params == nil {
		x.params = object{}
	}
	known := x.method.input.Properties
	var ignored []string
	for name, value := range x.params {
		if known[name] == nil {
			ignored = append(ignored, name)
		} else if string(value) != "null" {
			continue
		}
		delete(x.params, name)
	}
	if err := x.warnOf(ignored); err != nil {
		return nil, err
	}
	if known[workspaceOnly] != nil && x.params[workspaceOnly] == nil {
		x.params[workspaceOnly] = json.RawMessage("true")
	}
	if x.live && x.method.streams {
		x.params["stream"] = json.RawMessage("true")
	}
	if x.method.before != nil {
		if err := x.method.before(x); err != nil {
			return nil, err
		}
	}
	return x.params.encode(), nil
}

// warnOf names ignored parameters, and refuses one that looks like a misspelt safeguard.
func (x *exchange) warnOf(ignored []string) error {
	const mostNamed = 10
	if len(ignored) == 0 {
		return nil
	}
	slices.Sort(ignored)
	known := x.method.input.PropertyOrder
	var named []string
	for _, name := range ignored {
		name = name[:min(len(name), maxName)]
		meant := policy.Closest(name, known)
		if name == wire.CheckField {
			meant = wire.CheckParam
		}
		if slices.Contains(guarding, meant) {
			return fault.New(fault.Invalid, "%s: unknown parameter %q", x.name, name).WithHint("did you mean %s?", meant)
		} else if len(named) == mostNamed {
			continue
		} else if name = strconv.Quote(name); meant != "" {
			name += " (did you mean " + meant + "?)"
		}
		named = append(named, name)
	}
	if x.Warning = "ignored unknown parameters: " + strings.Join(named, ", "); len(ignored) > mostNamed {
		x.Warning += " and others"
	}
	return nil
}

// give makes some bytes the call's whole input.
func (x *exchange) give(input []byte) {
	x.streams.Input = func(context.Context) (piece []byte, err error) {
		if piece, input = input, nil; len(piece) == 0 {
			err = io.EOF
		}
		return piece, err
	}
}

func (x *exchange) collect(kind wire.Kind, data []byte) error {
	if kind != wire.Data {
		return nil
	} else if len(x.output)+len(data) > maxOutput {
		return fault.New(fault.TooLarge, "that is more than the %d MiB that one reply holds", maxOutput>>20).
			WithHint("have it in a file, and fetch that by GET %s/files", apiSandbox)
	}
	x.output = append(x.output, data...)
	return nil
}

func (x *exchange) translateResult() error {
	if x.result = plainly(x.result, x.method.output); x.params[wire.CheckParam] != nil {
		x.result = plainly(x.result, checkedSchema())
	}
	if x.method.after == nil {
		return nil
	}
	var result object
	if err := json.Unmarshal(x.result, &result); err != nil {
		return err
	}
	if err := x.method.after(x, result); err != nil {
		return err
	}
	x.result = result.encode()
	return nil
}

func (x *exchange) appendEnvelope(to []byte) []byte {
	to = append(append(to, `{"data":`...), x.result...)
	to = strconv.AppendInt(append(to, `,"duration_ms":`...), x.took.Milliseconds(), 10)
	if x.Diff == "" && x.Warning == "" && len(x.Notices) == 0 {
		return append(to, '}')
	}
	return append(append(to, ','), encode(x.remarks)[1:]...)
}
