package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// JSON-RPC's codes.
const (
	codeParse    = -32700
	codeRequest  = -32600
	codeMethod   = -32601
	codeParams   = -32602
	codeInternal = -32603
)

// maxName bounds a method's name, and a parameter's, where a reply repeats it.
const maxName = 200

type rpcRequest struct {
	JSONRPC string          `json:"jsonrpc" jsonschema:"Always 2.0."`
	Method  string          `json:"method" jsonschema:"A primitive's name."`
	Params  json.RawMessage `json:"params,omitempty" jsonschema:"An object, as its descriptor's input_schema says."`
	ID      json.RawMessage `json:"id,omitempty" jsonschema:"Repeated in the reply."`
}

type rpcReply struct {
	JSONRPC string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  json.RawMessage `json:"result,omitempty" jsonschema:"An envelope or, from an app, its bare result."`
	Error   *rpcError       `json:"error,omitempty"`
}

type rpcError struct {
	Code    int            `json:"code"`
	Message string         `json:"message"`
	Data    map[string]any `json:"data,omitempty" jsonschema:"Redoubt's own code, and any hint, warning and notices."`
}

func newRPCError(code int, err error) *rpcError {
	f := fault.From(err)
	e := &rpcError{code, f.Message, map[string]any{"code": f.Code}}
	if f.Hint != "" {
		e.Data["hint"] = f.Hint
	}
	return e
}

func rpcRoutes() []route {
	request, reply := reflect.TypeFor[rpcRequest](), reflect.TypeFor[rpcReply]()
	return []route{
		{
			method: http.MethodPost, paths: []string{sandbox + "/rpc", "/rpc"}, name: "call", about: "Call a primitive.",
			access: anyToken, body: request, reply: reply, handle: (*gateway).rpc,
		},
		{
			method: http.MethodPost, paths: []string{sandbox + "/rpc/stream", "/rpc/stream"}, name: "streamCall", about: "Call one, and get its output as it comes.",
			access: anyToken, body: request, gives: mediaEvents, handle: (*gateway).rpcStream,
		},
		{
			method: http.MethodGet, paths: []string{sandbox + "/primitives", "/primitives", api + "/primitives"}, name: "listPrimitives", about: "Describe every primitive.",
			access: anyToken, reply: reflect.TypeFor[primitiveList](), handle: (*gateway).listPrimitives,
		},
		{
			method: http.MethodGet, paths: []string{apiSandbox + "/tree"}, name: "listFiles", about: "Call fs.list.", access: anyToken,
			query: []parameter{
				{"path", "string", "By default the workspace."}, {"recursive", "boolean", "By default true."},
				{"limit", "integer", "The most entries to return."}, {"after", "string", "The last path of the page before."},
			},
			reply: reflect.TypeFor[envelope](), handle: shortcut(wire.ListFiles.Name, object{"recursive": json.RawMessage("true")}),
		},
		{
			method: http.MethodGet, paths: []string{apiSandbox + "/checkpoints"}, name: "listCheckpoints", about: "Call state.list.", access: anyToken,
			query: []parameter{
				{"auto", "boolean", "The automatic ones too."},
				{"limit", "integer", "The most to return."}, {"after", "string", "The last id of the page before."},
			},
			reply: reflect.TypeFor[envelope](), handle: shortcut(wire.ListStates.Name, nil),
		},
	}
}

// parseRPC returns a request, or why there is none.
func parseRPC(body []byte) (q rpcRequest, failure *rpcError) {
	if err := checkDepth(body); err != nil {
		return q, newRPCError(codeParse, err)
	}
	const example = `send one object, such as {"jsonrpc": "2.0", "method": "fs.list", "params": {}, "id": 1}`
	err := json.Unmarshal(body, &q)
	wrong, isWrong := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isWrong && wrong.Field == "":
		return q, newRPCError(codeParse, fault.New(fault.Invalid, "parse error: the request is a JSON %s; there are no batches", wrong.Value).WithHint(example))
	case isWrong:
		return q, newRPCError(codeRequest, fault.New(fault.Invalid, "invalid request: %s must be a string", wrong.Field).WithHint(example))
	case err != nil:
		return q, newRPCError(codeParse, fault.New(fault.Invalid, "parse error: %w", err).WithHint(example))
	case q.JSONRPC != "2.0":
		return q, newRPCError(codeRequest, fault.New(fault.Invalid, `invalid request: jsonrpc must be "2.0"`).WithHint(example))
	case len(q.Method) > maxName:
		return q, newRPCError(codeRequest, fault.New(fault.Invalid, "invalid request: the method's name has over %d bytes", maxName))
	}
	return q, nil
}

// isAboutSandbox tells an error that has a status of its own from one of a call's.
func isAboutSandbox(err error) bool {
	return errors.Is(err, fleet.ErrNoSandbox) || errors.Is(err, fleet.ErrNotRunning) || fault.Is(err, fault.Closed)
}

func (g *gateway) rpc(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") == "" && caller(r).Sandbox != "" {
		return caller(r).mustOwn()
	}
	body, err := readBody(r)
	if err != nil {
		return err
	}
	q, failure := parseRPC(body)
	if failure = cmp.Or(failure, refuseRegistration(r, q.Method)); failure != nil {
		return writeJSON(w, rpcReply{JSONRPC: "2.0", ID: q.ID, Error: failure})
	}
	x := newExchange(q.Method, q.Params)
	if err := g.perform(r, x); err != nil && r.PathValue("id") != "" && isAboutSandbox(err) {
		return err
	} else if err != nil {
		return writeJSON(w, rpcReply{JSONRPC: "2.0", ID: q.ID, Error: x.explain(err)})
	}
	// The result is JSON already, and may be large: encoding/json would go over it again.
	reply := append(make([]byte, 0, len(x.result)+len(q.ID)+128), `{"jsonrpc":"2.0","id":`...)
	if reply = append(reply, q.ID...); q.ID == nil {
		reply = append(reply, "null"...)
	}
	if reply = append(reply, `,"result":`...); x.method == nil || x.name == wire.RegisterApp.Name {
		reply = append(reply, x.result...)
	} else {
		reply = x.appendEnvelope(reply)
	}
	writeEncoded(w, append(reply, '}'))
	return nil
}

// explain gives a call's error the code and, where it has one, the wording of PrimitiveBox's.
func (x *exchange) explain(err error) *rpcError {
	e, code := newRPCError(codeInternal, err), fault.From(err).Code
	reword := func(code int, message string) {
		if e.Data["hint"] == nil {
			e.Data["hint"] = e.Message
		}
		e.Code, e.Message = code, message
	}
	switch missing := x.missing(); {
	case x.method == nil && code == fault.NotFound && strings.HasPrefix(e.Message, "there is no primitive"):
		reword(codeMethod, "unknown primitive: "+x.name)
	case x.explainApp(err, e), x.method == nil:
	case missing != "" && (code == fault.Invalid || code == fault.NotFound):
		reword(codeParams, missing+" is required")
	case code == fault.NotFound && x.name == wire.RestoreState.Name:
	case code == fault.NotFound && x.name == wire.WriteFile.Name && x.params.text("mode") != wire.SearchReplace: // its folder
	case code == fault.NotFound && x.params.text("path") != "" && strings.HasPrefix(e.Message, "cannot ") && x.name != wire.DiffFiles.Name:
		reword(codeParams, "file not found: "+x.params.text("path"))
	case code == fault.Invalid || code == fault.NotFound || code == fault.Denied:
		e.Code = codeParams
	}
	if x.Warning != "" {
		e.Data["warning"] = x.Warning
	}
	if len(x.Notices) > 0 {
		e.Data["notices"] = x.Notices
	}
	return e
}

// missing names a required parameter that was left out or empty, if any.
func (x *exchange) missing() string {
	if x.method == nil || x.params == nil {
		return ""
	}
	absent := func(name string) bool { return x.params[name] == nil || bytes.Equal(x.params[name], []byte(`""`)) }
	if x.method.input.Properties["argv"] != nil && absent("command") && absent("argv") {
		return "command"
	}
	for _, name := range x.method.input.Required {
		if absent(name) {
			return name
		}
	}
	return ""
}

// shortcut serves a primitive by GET, with the query for its parameters.
func shortcut(name string, defaults object) func(*gateway, http.ResponseWriter, *http.Request) error {
	return func(g *gateway, w http.ResponseWriter, r *http.Request) error {
		params, err := queryParams(r, methods()[name], defaults)
		if err != nil {
			return err
		}
		x := newExchange(name, params)
		if err := g.perform(r, x); err != nil {
			return withStatus(cmp.Or(sandboxStatus(err), http.StatusBadGateway), err)
		}
		writeEncoded(w, x.appendEnvelope(nil))
		return nil
	}
}

// sandboxStatus is 0 for an error of a call's own.
func sandboxStatus(err error) int {
	if isAboutSandbox(err) {
		return statusOf(err)
	}
	return 0
}
