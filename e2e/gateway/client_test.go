//go:build linux

package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// obj is a JSON object to send.
type obj = map[string]any

// client speaks plain HTTP to a gateway.
type client struct {
	*server
	t      *testing.T
	http   *http.Client
	header map[string]string
	// id is the sandbox that its calls go to, or "" for the gateway's own workspace.
	id string
}

func (s *server) client(t *testing.T) *client {
	return &client{
		server: s, t: t, http: &http.Client{Transport: &http.Transport{}, Timeout: expect.Patience},
		header: map[string]string{"Authorization": "Bearer " + s.token, "Content-Type": "application/json"},
	}
}

// with returns a client that sends another value of a header, or for "" none.
func (c *client) with(header, value string) *client {
	other := *c
	other.header = maps.Clone(c.header)
	other.header[header] = value
	return &other
}

// as returns a client with another token.
func (c *client) as(token string) *client { return c.with("Authorization", "Bearer "+token) }

// on returns a client whose calls go to a sandbox.
func (c *client) on(id string) *client {
	other := *c
	other.id = id
	return &other
}

// create makes a sandbox that goes with the test, and returns a client for it.
func (c *client) create(config obj) *client {
	c.t.Helper()
	id := c.do(http.MethodPost, "/sandboxes", config).want(http.StatusOK).json().text("id")
	c.t.Cleanup(func() { _, _ = c.try(context.Background(), http.MethodDelete, "/sandboxes/"+id, nil) })
	return c.on(id)
}

// open sends a request, and leaves its reply to be read. A body that is no string or reader is encoded as JSON.
func (c *client) open(ctx context.Context, method, path string, body any) (*http.Response, error) {
	var content io.Reader
	switch body := body.(type) {
	case nil:
	case io.Reader:
		content = body
	case string:
		content = strings.NewReader(body)
	default:
		data, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(data)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, content)
	if err != nil {
		return nil, err
	}
	for name, value := range c.header {
		if name == "Host" {
			request.Host = value
		} else if value != "" {
			request.Header.Set(name, value)
		}
	}
	return c.http.Do(request)
}

// reply is a whole response.
type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (c *client) try(ctx context.Context, method, path string, body any) (reply, error) {
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return reply{c.t, response.StatusCode, response.Header, string(data)}, err
}

func (c *client) do(method, path string, body any) reply {
	c.t.Helper()
	r, err := c.try(c.t.Context(), method, path, body)
	expect.OK(c.t, err)
	return r
}

func (c *client) get(path string) reply {
	c.t.Helper()
	return c.do(http.MethodGet, path, nil)
}

// want checks a reply's status, and that its body holds some texts.
func (r reply) want(status int, texts ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got status %d, want %d: %.500s", r.status, status, r.body)
	}
	for _, text := range texts {
		if !strings.Contains(r.body, text) {
			r.t.Errorf("%q is not in %.1000q", text, r.body)
		}
	}
	return r
}

func (r reply) json() value { return parse(r.t, r.body) }

// rpcPath is where the client's calls go.
func (c *client) rpcPath() string {
	if c.id == "" {
		return "/rpc"
	}
	return "/sandboxes/" + c.id + "/rpc"
}

func request(method string, params any) obj {
	return obj{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
}

// rpc makes a call, and returns the whole JSON-RPC reply.
func (c *client) rpc(method string, params any) value {
	c.t.Helper()
	return c.do(http.MethodPost, c.rpcPath(), request(method, params)).want(http.StatusOK).json()
}

// call makes a call that must succeed, and returns its envelope's data.
func (c *client) call(method string, params any) value {
	c.t.Helper()
	r := c.rpc(method, params)
	if r.at("error").v != nil {
		c.t.Fatalf("%s: %s", method, r.at("error"))
	}
	return r.at("result.data")
}

// sh runs a command, and returns its stdout.
func (c *client) sh(command string) string {
	c.t.Helper()
	return c.call("shell.exec", obj{"command": command}).text("stdout")
}

// value is decoded JSON.
type value struct {
	t *testing.T
	v any
}

func parse(t *testing.T, text string) value {
	v := value{t: t}
	if err := json.Unmarshal([]byte(text), &v.v); err != nil && t != nil {
		t.Helper()
		t.Fatalf("%v in %.500q", err, text)
	}
	return v
}

// at follows keys and indexes, such as entries.0.name. What is not there is nil.
func (v value) at(path string) value {
	for key := range strings.FieldsFuncSeq(path, func(c rune) bool { return c == '.' }) {
		object, _ := v.v.(obj)
		list, _ := v.v.([]any)
		if i, err := strconv.Atoi(key); err == nil && i < len(list) {
			v.v = list[i]
		} else {
			v.v = object[key]
		}
	}
	return v
}

func (v value) text(path string) string {
	text, _ := v.at(path).v.(string)
	return text
}

func (v value) list(path string) (items []value) {
	list, _ := v.at(path).v.([]any)
	for _, item := range list {
		items = append(items, value{v.t, item})
	}
	return items
}

func (v value) String() string {
	data, _ := json.Marshal(v.v)
	return string(data)
}

// want checks pairs of a path and the value there.
func (v value) want(pairs ...any) value {
	v.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		path := fmt.Sprint(pairs[i])
		if got, want := v.at(path).String(), (value{v: pairs[i+1]}).String(); got != want {
			v.t.Errorf("%s is %.300s, want %.300s, in %.1000s", path, got, want, v)
		}
	}
	return v
}
