package apps

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The guest's memory is outside the sandbox's limits, so these bound what registering can take of it.
const (
	maxRegistration     = 1 << 20
	maxRegistering      = 8
	registrationTimeout = 30 * time.Second
)

// Desk takes registrations from inside the sandbox.
type Desk struct {
	registry *Registry
	slots    chan struct{}
}

// NewDesk returns one for a registry.
func NewDesk(r *Registry) *Desk { return &Desk{r, make(chan struct{}, maxRegistering)} }

func (d *Desk) enter(conn net.Conn) (leave func()) {
	d.slots <- struct{}{}
	_ = conn.SetDeadline(time.Now().Add(registrationTimeout))
	return func() { <-d.slots }
}

// ServeLine answers one request. Its parameters are a manifest, or a list of them.
func (d *Desk) ServeLine(conn net.Conn) {
	defer d.enter(conn)()
	_, _ = conn.Write(d.answer(conn, wire.RegisterApp.Decode)) // if this fails, nobody is waiting
}

func (d *Desk) answer(from io.Reader, decode func(json.RawMessage) (wire.AppManifest, error)) []byte {
	var request wire.LineRequest
	var result any
	err := wire.ReadLine(from, maxRegistration, &request)
	if err == nil {
		result, err = d.register(request, decode)
	}
	reply, _ := json.Marshal(struct { // its parts are valid JSON
		Version string `json:"jsonrpc"`
		wire.LineReply
	}{"2.0", request.Reply(result, err)})
	return append(reply, '\n')
}

func (d *Desk) register(request wire.LineRequest, decode func(json.RawMessage) (wire.AppManifest, error)) (_ any, err error) {
	if request.Method == wire.UnregisterApp.Name {
		p, err := wire.UnregisterApp.Decode(request.Params)
		if err != nil {
			return nil, err
		}
		return d.registry.Unregister(p, nil)
	} else if request.Method != wire.RegisterApp.Name {
		return nil, fault.From(request.NoMethod()).WithHint("inside a sandbox, only %s and %s can be called", wire.RegisterApp.Name, wire.UnregisterApp.Name)
	}
	var given []json.RawMessage
	isList := json.Unmarshal(request.Params, &given) == nil && len(given) > 0
	if !isList {
		given = []json.RawMessage{request.Params}
	}
	given = given[:min(len(given), wire.MaxAppPrimitives+1)] // which is refused
	manifests, results := make([]wire.AppManifest, len(given)), make([]wire.AppRegistered, len(given))
	for i, params := range given {
		if manifests[i], err = decode(params); err != nil {
			return nil, err
		}
		results[i] = wire.AppRegistered{Registered: true, Name: manifests[i].Name}
	}
	if err := d.registry.add(manifests, isList); err != nil || isList {
		return results, err
	}
	return results[0], nil
}

// ServeHTTP answers one request of PrimitiveBox's client, which can speak nothing
// else. As there, the path does not matter and unknown parameters are ignored.
func (d *Desk) ServeHTTP(conn net.Conn) {
	defer d.enter(conn)()
	status, kind := "200 OK", "application/json"
	body, refusal := readPost(io.LimitReader(conn, 2*maxRegistration))
	if refusal != "" {
		status, kind = refusal, "text/plain"
		body = []byte("POST app.register here as JSON-RPC, with a Content-Length of up to 1 MiB and the header X-PB-Origin: sandbox\n")
	} else {
		// Outside its strings, a newline in JSON is only a space.
		body = d.answer(bytes.NewReader(bytes.ReplaceAll(body, []byte("\n"), []byte(" "))), func(params json.RawMessage) (m wire.AppManifest, err error) {
			if err := json.Unmarshal(params, &m); err != nil {
				return m, fault.New(fault.Invalid, "invalid app manifest: %.200s", err.Error())
			}
			return m, nil
		})
	}
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", status, kind, len(body), body)
}

// readPost returns a request's body, or else the status with which to refuse it.
func readPost(from io.Reader) (body []byte, refusal string) {
	r := bufio.NewReader(from)
	first, _ := r.ReadString('\n') // a request that is cut short has no length
	headers := map[string]string{}
	for range 100 {
		line, _ := r.ReadString('\n')
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			break
		}
		headers[strings.ToLower(name)] = strings.TrimSpace(value)
	}
	length, err := strconv.Atoi(headers["content-length"])
	switch {
	case !strings.HasPrefix(first, "POST "):
		return nil, "405 Method Not Allowed"
	case err != nil || length < 0:
		return nil, "411 Length Required"
	case length > maxRegistration:
		return nil, "413 Content Too Large"
	}
	body = make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, "400 Bad Request"
	}
	// A web page in the sandbox's browser must not register anything.
	if _, fromPage := headers["origin"]; fromPage || headers["x-pb-origin"] != "sandbox" {
		return nil, "403 Forbidden"
	}
	return body, ""
}
