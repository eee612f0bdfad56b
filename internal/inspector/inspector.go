// Package inspector is the web page that shows what sandboxes did, and the JSON behind it,
// which is the page's own and no API. A gateway serves it under Prefix, behind its checks of Host and Origin.
//
//	in := inspector.New(inspector.Options{Engine: e, Fleet: f})
//	mux.Handle(inspector.Prefix, in)
//	fmt.Println(url + in.Link())
//
// It shows every workspace of the state folder, whatever a gateway's ceiling. So it has a key of its own,
// and takes none of the gateway's tokens.
package inspector

import (
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
)

// Prefix is the path of the page.
const Prefix = "/ui/"

const (
	// securityPolicy lets the page load only its own files, and no string become markup or script.
	securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

	ticketLife   = 2 * time.Minute
	maxBody      = 16 << 10
	writeTimeout = time.Minute
)

//go:embed page
var page embed.FS

// Options is what an inspector works with.
type Options struct {
	Engine *engine.Engine
	Fleet  *fleet.Fleet
	// ConfigDir has the user's policy file, which says what is hidden in the workspaces of plain runs.
	ConfigDir string
	// Vouch returns nil if a request is from this user, outside every sandbox.
	Vouch func(*http.Request) error
}

// Inspector is an http.Handler. It reads nothing until it is asked, and has nothing to close.
type Inspector struct {
	Options
	mux    *http.ServeMux
	key    string
	ticket atomic.Pointer[ticket]
	index  index
	meter  meter
}

type ticket struct {
	text    string
	expires time.Time
}

// New returns an inspector with a new key.
func New(o Options) *Inspector {
	in := &Inspector{Options: o, mux: http.NewServeMux(), key: rand.Text()}
	in.mux.HandleFunc("GET "+Prefix+"{file...}", serveFile)
	in.mux.Handle("POST "+Prefix+"api/key", answer(in.redeem))
	for route, handle := range map[string]handler{
		"GET state": in.state, "GET steps": in.steps, "GET step": in.step, "GET output": in.output, "GET overview": in.overview,
		"GET graph": in.graph, "GET diff": in.diff, "GET files": in.files,
		"POST compare": act(in, in.compare), "POST restore": act(in, in.restore), "POST fork": act(in, in.fork),
		"POST allow": act(in, in.allow), "POST stop": act(in, in.stop), "POST start": act(in, in.start),
	} {
		method, name, _ := strings.Cut(route, " ")
		in.mux.Handle(method+" "+Prefix+"api/"+name, answer(in.guarded(handle)))
	}
	return in
}

// Link returns the path that opens the page. Its key is in the fragment, which no request carries.
func (in *Inspector) Link() string { return Prefix + "#key=" + in.key }

// Ticket is Link for a command line, which other users can read: it works once, soon, and only for this user.
func (in *Inspector) Ticket() string {
	t := &ticket{rand.Text(), time.Now().Add(ticketLife)}
	in.ticket.Store(t)
	return Prefix + "#ticket=" + t.text
}

// ServeHTTP implements http.Handler.
func (in *Inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": securityPolicy, "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
		"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	in.mux.ServeHTTP(w, r)
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("file")
	if name == "" {
		name = "index.html"
	}
	content, err := fs.ReadFile(page, "page/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The machine's own table may know of none of these.
	w.Header().Set("Content-Type", map[string]string{
		".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
	}[path.Ext(name)])
	_, _ = w.Write(content) // only a client that has gone can fail it
}

type handler func(*http.Request) (reply any, err error)

var errLocked = fault.New(fault.Denied, "this page has no key to the inspector").WithHint("open the link that redoubt ui printed")

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// guarded asks for the key in a header. A cookie would also go to every port that a sandbox publishes.
func (in *Inspector) guarded(handle handler) handler {
	return func(r *http.Request) (any, error) {
		if !same(r.Header.Get("Authorization"), "Bearer "+in.key) {
			return nil, errLocked
		}
		return handle(r)
	}
}

func (in *Inspector) redeem(r *http.Request) (any, error) {
	var asked struct {
		Ticket string `json:"ticket"`
	}
	if err := decode(r, &asked); err != nil {
		return nil, err
	}
	t := in.ticket.Load()
	if t == nil || !same(asked.Ticket, t.text) || time.Now().After(t.expires) || in.Vouch(r) != nil || !in.ticket.CompareAndSwap(t, nil) {
		return nil, errLocked
	}
	return map[string]string{"key": in.key}, nil
}

func decode(r *http.Request, into any) error {
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		return fault.New(fault.Invalid, "the body must be JSON, and say so")
	}
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fault.New(fault.Invalid, "cannot read the request: %w", err).WithHint("reload the page")
	}
	return nil
}

func answer(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := handle(r)
		status := http.StatusOK
		if err != nil {
			failure := fault.From(err)
			reply, status = map[string]string{"message": failure.Message, "hint": failure.Hint}, statusOf(failure.Code)
			if err == error(errLocked) { //nolint:errorlint // it is never wrapped
				status = http.StatusUnauthorized
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // only a client that has gone can fail it
	}
}

func statusOf(code fault.Code) int {
	switch code {
	case fault.Invalid:
		return http.StatusBadRequest
	case fault.NotFound:
		return http.StatusNotFound
	case fault.Internal:
		return http.StatusInternalServerError
	}
	return http.StatusConflict
}
