package gateway

import (
	"context"
	"net/http"

	"github.com/redoubt-sandbox/redoubt/internal/fleet"
)

// Face is another tool's API, which a gateway serves in place of its own: behind the same guards, and only to its owner.
type Face interface {
	// Open comes before any request. If it succeeds, Close comes after the last.
	Open(context.Context, *fleet.Fleet) error
	Close()
	Routes() []FaceRoute
}

// FaceRoute is one of a Face's. Its body is within the limits, and its reply is sent as JSON.
type FaceRoute struct {
	Method, Path string
	Handle       func(ctx context.Context, body []byte) (status int, reply any)
}

// served returns the table of routes that this gateway answers.
func (g *gateway) served() (table []route) {
	if g.Face == nil {
		return routes()
	}
	for _, rt := range g.Face.Routes() {
		table = append(table, route{method: rt.Method, paths: []string{rt.Path}, handle: func(_ *gateway, w http.ResponseWriter, r *http.Request) error {
			body, err := readJSON(r)
			if err != nil {
				return err
			}
			status, reply := rt.Handle(r.Context(), body)
			w.Header().Set("Content-Type", mediaJSON)
			w.WriteHeader(status)
			_, _ = patientWriter{w}.Write(encode(reply)) // only a client that has gone can fail it
			return nil
		}})
	}
	return table
}
