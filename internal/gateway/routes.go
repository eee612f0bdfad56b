package gateway

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The prefixes of routes. {id} is a sandbox's id or name.
const (
	api        = "/api/v1"
	sandbox    = "/sandboxes/{id}"
	apiSandbox = api + sandbox
)

// The media types.
const (
	mediaJSON   = "application/json"
	mediaEvents = "text/event-stream"
	mediaBytes  = "application/octet-stream"
	mediaText   = "text/plain"
)

// routes is the whole API, in the order of its reference.
func routes() []route {
	return slices.Concat(
		rpcRoutes(),
		appRoutes(),
		fileRoutes(),
		attemptRoutes(),
		sandboxRoutes(),
		eventRoutes(),
		connectionRoutes(),
		mcpRoutes(),
		tokenRoutes(),
		serviceRoutes(),
	)
}

// access says who may use a route.
type access int

const (
	ownerOnly access = iota
	// anyToken also admits a token for one sandbox. If the path has an {id}, that has been
	// checked. If not, the handler must show it nothing but caller(r).Sandbox.
	anyToken
	anyone
)

// route is a row of the table.
type route struct {
	method string
	paths  []string // which all do the same
	name   string   // OpenAPI's operationId
	about  string
	access access
	query  []parameter
	// body and reply are the types of JSON ones. takes and gives are the media types of others.
	body, reply  reflect.Type
	takes, gives string
	status       int // if not 200
	// endless marks a stream that is ended as soon as the gateway starts to shut down.
	endless bool
	// handle returns an error only if it has written nothing.
	handle func(*gateway, http.ResponseWriter, *http.Request) error
}

// parameter is one of a query's. Its kind is string, integer or boolean.
type parameter struct{ name, kind, about string }

func (g *gateway) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	for _, rt := range append(g.served(), inspectorRoute()) {
		for _, path := range rt.paths {
			mux.HandleFunc(rt.method+" "+path, func(w http.ResponseWriter, r *http.Request) {
				w.(*response).route = path
				if err := g.serve(&rt, w, r); err != nil {
					w.(*response).fail(err)
				}
			})
		}
	}
	return mux
}

// ServeHTTP implements http.Handler.
func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) { g.dispatch(g.mux, w, r) }

// dispatch passes a request to a mux, behind the guards that all routes have.
func (g *gateway) dispatch(mux *http.ServeMux, raw http.ResponseWriter, r *http.Request) {
	w, started := &response{ResponseWriter: raw}, time.Now()
	defer func() { g.record(w, r, time.Since(started)) }()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	moveTokenToHeader(r)
	if err := g.checkOrigin(r); err != nil {
		w.fail(err)
	} else if r.Method == http.MethodOptions {
		w.WriteHeader(http.StatusNoContent) // and grants no other origin anything
	} else {
		mux.ServeHTTP(w, r)
	}
}

func (g *gateway) serve(rt *route, w http.ResponseWriter, r *http.Request) error {
	if rt.access == anyone && r.Header.Get("Authorization") == "" {
		return rt.handle(g, w, r)
	}
	who, err := g.authenticate(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), callerKey{}, who))
	defer cancel(nil)
	leave, err := g.requests.enter(who, cancel)
	if err != nil {
		return err
	}
	defer leave()
	if rt.endless {
		defer context.AfterFunc(g.draining, func() { cancel(errShutdown) })()
	}
	if rt.access == ownerOnly {
		err = who.mustOwn()
	} else if ref := r.PathValue("id"); ref != "" {
		ref, err = who.resolve(g, ref)
		r.SetPathValue("id", ref)
	}
	if err == nil {
		err = checkContentType(rt, r)
	}
	if err != nil {
		return err
	}
	if r = r.WithContext(ctx); rt.method == http.MethodPost { // any other body is streamed, or not read
		release, err := g.bodies.admit(who, r)
		if err != nil {
			return err
		}
		defer release()
	}
	return rt.handle(g, w, r)
}

var errShutdown = fault.New(fault.Cancelled, "the gateway is shutting down").WithHint("call again once it is back")

// moveTokenToHeader serves clients that can be given only a URL. Nothing after it sees a token in a path.
func moveTokenToHeader(r *http.Request) {
	if rest, ok := strings.CutPrefix(r.URL.EscapedPath(), "/t/"); ok {
		escaped, path, _ := strings.Cut(rest, "/")
		token, _ := url.PathUnescape(escaped) // the server has parsed it
		r.Header.Set("Authorization", "Bearer "+token)
		r.URL.RawPath = "/" + strings.TrimLeft(path, "/") // a redirect would lose the token
		r.URL.Path, _ = url.PathUnescape(r.URL.RawPath)
	}
}
