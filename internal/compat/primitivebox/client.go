package primitivebox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// maxFrame bounds a line of a stream.
const maxFrame = 256 << 20

// client makes one command's requests.
type client struct {
	ctx         context.Context
	http        *http.Client
	base, token string
	sandbox     string // or "" for the server's workspace
	say         func(format string, args ...any)
}

func dial(ctx context.Context, endpoint, sandbox string) (client, error) {
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	if u, err := url.Parse(endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return client{}, fault.New(fault.Invalid, "the endpoint is not an HTTP URL").WithHint("write it as %s", defaultEndpoint)
	}
	return client{ctx: ctx, http: http.DefaultClient, base: strings.TrimRight(endpoint, "/"), token: os.Getenv("REDOUBT_TOKEN"), sandbox: sandbox}, nil
}

// within returns the path of a route for the client's sandbox, if it has one.
func (c client) within(prefix, route string) string {
	if c.sandbox == "" {
		return prefix + route
	}
	return prefix + "/sandboxes/" + url.PathEscape(c.sandbox) + route
}

// open returns the body of a reply that is no error.
func (c client) open(method, path string, body any) (io.ReadCloser, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(c.ctx, method, c.base+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	reply, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok && c.ctx.Err() == nil {
		// Without the URL, which may hold a token.
		return nil, fault.New(fault.Closed, "cannot reach the gateway at %s: %w", request.URL.Host, failure.Err).
			WithHint("run pb server start, or name another with --endpoint")
	} else if err != nil {
		return nil, context.Cause(c.ctx)
	}
	for _, notice := range reply.Header.Values("Redoubt-Notice") {
		c.say("%s", notice)
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(reply.Body, 8<<10)) // the status will do without it
	message, hint, _ := strings.Cut(strings.TrimSpace(string(text)), "\nhint: ")
	return nil, &fault.Error{Code: fault.Code(reply.Header.Get("Redoubt-Error")), Message: cmp.Or(message, reply.Status), Hint: hint}
}

// do returns a reply's JSON, and also decodes it into result unless that is nil.
func (c client) do(method, path string, body, result any) (json.RawMessage, error) {
	reply, err := c.open(method, path, body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	raw, err := io.ReadAll(reply)
	if err == nil && result != nil {
		err = json.Unmarshal(raw, result)
	}
	if err != nil {
		return nil, fmt.Errorf("read the gateway's reply: %w", err)
	}
	return raw, nil
}

func (c client) get(path string, result any) (json.RawMessage, error) {
	return c.do(http.MethodGet, path, nil, result)
}

// response is JSON-RPC's.
type response struct {
	Result json.RawMessage
	Error  *rpcError
}

type rpcError struct {
	Message string
	Data    struct {
		Hint    string
		Partial bool // in a frame of output: no newline followed
	}
}

func (e rpcError) fault() error { return &fault.Error{Message: e.Message, Hint: e.Data.Hint} }

func request(method string, params any) any {
	return map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
}

// call returns a call's result, and the whole response. An error from the call comes with the latter.
func (c client) call(method string, params any) (result, whole json.RawMessage, err error) {
	var r response
	if whole, err = c.do(http.MethodPost, c.within("", "/rpc"), request(method, params), &r); err == nil && r.Error != nil {
		err = r.Error.fault()
	}
	return r.Result, whole, err
}

// frames passes a stream's frames to each, until it ends or that fails.
func (c client) frames(method, path string, body any, each func(name string, data json.RawMessage) error) error {
	reply, err := c.open(method, path, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	lines, name, data := bufio.NewScanner(reply), "", ""
	for lines.Buffer(nil, maxFrame); lines.Scan(); {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); {
		case field == "event":
			name = value
		case field == "data": // the gateway writes it on one line
			data = value
		case len(lines.Bytes()) == 0 && data != "": // without this line, the frame may have been cut short
			if err := each(name, json.RawMessage(data)); err != nil {
				return err
			}
			data = ""
		}
	}
	return cmp.Or(context.Cause(c.ctx), lines.Err())
}

// frame has the keys of a call's frames. Only the outer ones have no Type.
type frame struct {
	Type   string
	Result json.RawMessage
	rpcError
}

// stream makes a call, passes its frames to each, and returns its result.
func (c client) stream(method string, params any, each func(name string, f frame, data json.RawMessage) error) (result json.RawMessage, err error) {
	var ended error = fault.New(fault.Closed, "the gateway hung up before the call ended")
	err = c.frames(http.MethodPost, c.within("", "/rpc/stream"), request(method, params), func(name string, data json.RawMessage) error {
		var f frame
		_ = json.Unmarshal(data, &f) // an inner frame's data may be anything
		if f.Type == "" && name == "completed" {
			result, ended = f.Result, nil
		} else if f.Type == "" && name == "error" {
			ended = f.fault()
		}
		return each(name, f, data)
	})
	return result, cmp.Or(err, ended)
}
