package wire

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Apps speak in lines of JSON. A connection carries one request and its reply, and
// a caller that gives up closes it.

// LineRequest is a call, as JSON-RPC has it.
type LineRequest struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

// LineReply is its answer.
type LineReply struct {
	ID     json.RawMessage `json:"id"`
	Result json.RawMessage `json:"result"`
	Error  *LineError      `json:"error"`
}

// LineError is a failure. Data is a fault.Error if it comes from Redoubt's own code.
type LineError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *LineError) Error() string { return e.Message }

// Fault returns the failure as Redoubt's own code made it.
func (e *LineError) Fault() *fault.Error {
	f := &fault.Error{Code: fault.Internal, Message: e.Message}
	_ = json.Unmarshal(e.Data, f) // without it, that is all there is to know
	return f
}

// Reply returns the answer to a request that had this outcome.
func (r LineRequest) Reply(result any, err error) LineReply {
	reply := LineReply{ID: r.ID}
	if err == nil {
		reply.Result, err = json.Marshal(result)
	}
	if err == nil && len(reply.Result) >= MaxAppLine-1024 {
		reply.Result, err = nil, tooLong(MaxAppLine)
	}
	if err != nil {
		f := fault.From(err)
		reply.Error = &LineError{Code: -32603, Message: f.Message}
		reply.Error.Data, _ = json.Marshal(f) // it holds only text
		if f.Code == fault.Invalid {
			reply.Error.Code = -32600
		} else if errors.Is(err, errNoMethod) {
			reply.Error.Code = -32601
		}
	}
	return reply
}

var errNoMethod = errors.New("unknown primitive")

// NoMethod returns the error for a request that nothing serves.
func (r LineRequest) NoMethod() error {
	return fault.New(fault.NotFound, "%w: %.128s", errNoMethod, r.Method)
}

func tooLong(limit int) error {
	return fault.New(fault.TooLarge, "a message is longer than %d MiB", limit>>20).WithHint("pass what is large in a file")
}

// ReadLine decodes a line of at most limit bytes. The last needs no newline.
func ReadLine(r io.Reader, limit int, into any) error {
	line, err := bufio.NewReader(io.LimitReader(r, int64(limit)+1)).ReadBytes('\n')
	if len(line) > limit {
		return tooLong(limit)
	} else if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return err
	}
	if err := json.Unmarshal(bytes.ToValidUTF8(line, []byte("\uFFFD")), into); err != nil {
		return fault.New(fault.Invalid, "a line is not the JSON that it should be: %.200s", err.Error()).WithHint("docs/apps.md describes the protocol")
	}
	return nil
}

// CallLine makes the call for which conn was opened. If the peer refuses, the error is a *LineError.
func CallLine(conn io.ReadWriter, method string, params json.RawMessage) (json.RawMessage, error) {
	sent := json.NewEncoder(conn).Encode(LineRequest{json.RawMessage("1"), method, params})
	var reply LineReply
	// It may have refused before it read all.
	if err := ReadLine(conn, MaxAppLine, &reply); err != nil {
		return nil, errors.Join(err, sent)
	} else if reply.Error != nil {
		return nil, reply.Error
	} else if reply.Result == nil {
		return json.RawMessage("null"), nil
	}
	return reply.Result, nil
}

// LineHandlers is an app's table of primitives.
type LineHandlers map[string]func(ctx context.Context, params json.RawMessage) (any, error)

// HandleLine makes handler serve the primitive.
func (p Primitive[In, Out]) HandleLine(table LineHandlers, handler func(context.Context, In) (Out, error)) {
	table[p.Name] = func(ctx context.Context, params json.RawMessage) (any, error) {
		var in In
		if err := json.Unmarshal(params, &in); err != nil {
			return nil, fault.New(fault.Invalid, "%s: %w", p.Name, err)
		}
		return handler(ctx, in)
	}
}

// Answer serves a connection's call, and closes it. The handler's context ends if the caller hangs up.
func (table LineHandlers) Answer(ctx context.Context, conn io.ReadWriteCloser) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var request LineRequest
	var result any
	err := ReadLine(conn, MaxFrame, &request)
	if handler := table[request.Method]; err == nil && handler == nil {
		err = request.NoMethod()
	} else if err == nil {
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			cancel()
		}()
		result, err = handler(ctx, request.Params)
	}
	_ = json.NewEncoder(conn).Encode(request.Reply(result, err)) // if this fails, nobody is waiting
}
