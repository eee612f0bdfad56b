package gateway

import (
	"context"
	"net/http"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/inspector"
)

// InspectorPath is where redoubt ui asks a gateway, on its socket, for a port with an inspector. That is no part of the API.
const InspectorPath = "/inspector"

// InspectorLinks is the first line of the answer. The port is open until the request ends.
type InspectorLinks struct {
	Link string `json:"link"`
	// Ticket is for starting a browser: see inspector.Ticket.
	Ticket string `json:"ticket"`
}

// mountInspector gives a mux an inspector with a new key.
func (g *gateway) mountInspector(mux *http.ServeMux) *inspector.Inspector {
	in := inspector.New(inspector.Options{
		Engine: g.engine, Fleet: g.fleet, ConfigDir: g.ConfigDir, Vouch: func(r *http.Request) error { return originOf(r).vouch() },
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, inspector.Prefix, http.StatusFound) })
	mux.HandleFunc(inspector.Prefix, func(w http.ResponseWriter, r *http.Request) {
		w.(*response).route = inspector.Prefix
		// So that a shutdown waits for a restore.
		leave, err := g.requests.enter(Caller{}, nil)
		if err != nil {
			w.(*response).fail(err)
			return
		}
		defer leave()
		in.ServeHTTP(w, r)
	})
	return in
}

func inspectorRoute() route {
	return route{method: http.MethodPost, paths: []string{InspectorPath}, endless: true, handle: (*gateway).openInspector}
}

func (g *gateway) openInspector(w http.ResponseWriter, r *http.Request) error {
	// A token is not enough: whoever has one is within the ceiling, and the inspector is not.
	if from := originOf(r); !from.socket || from.vouch() != nil {
		return fault.New(fault.Denied, "only the gateway's own user can open an inspector, on its socket").WithHint("run redoubt ui on its machine")
	}
	port, err := queryNumber(r, "port", 0)
	if err != nil {
		return err
	}
	d := &doors{}
	defer d.close()
	if err := d.listenTCP(Options{Engine: g.Engine, Listen: "127.0.0.1:" + strconv.FormatInt(port, 10)}); err != nil {
		return err
	}
	mux := http.NewServeMux()
	in, server := g.mountInspector(mux), g.newServer(context.WithoutCancel(r.Context()))
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.dispatch(mux, w, r) })
	go func() { _ = server.Serve(d.listeners[0]) }() // it ends as that is closed
	defer server.Close()

	w.Header().Set("Content-Type", mediaJSON)
	_, _ = w.Write(append(encode(InspectorLinks{d.url + in.Link(), d.url + in.Ticket()}), '\n')) // the flush would fail too
	if http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
	return nil
}
