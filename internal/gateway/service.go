package gateway

import (
	"net/http"
	"reflect"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
)

type health struct {
	Status string    `json:"status" jsonschema:"Always ok."`
	Time   time.Time `json:"time"`
}

func serviceRoutes() []route {
	return []route{
		{
			method: http.MethodGet, paths: []string{"/health"}, name: "health", about: "See that the gateway answers.",
			access: anyone, reply: reflect.TypeFor[health](), handle: (*gateway).health,
		},
		{
			method: http.MethodGet, paths: []string{sandbox + "/health"}, name: "sandboxHealth", about: "See that a sandbox runs, and renew its idle time.",
			access: anyToken, reply: reflect.TypeFor[health](), handle: (*gateway).health,
		},
		{method: http.MethodGet, paths: []string{"/metrics"}, name: "metrics", about: "Metrics, for Prometheus.", gives: mediaText, handle: (*gateway).serveMetrics},
		{
			method: http.MethodGet, paths: []string{"/openapi.json"}, name: "openAPI", about: "All this as an OpenAPI 3.1 document.",
			access: anyToken, reply: reflect.TypeFor[node](), handle: (*gateway).serveOpenAPI,
		},
	}
}

func (g *gateway) health(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("id") != "" {
		if err := g.probe(r); err != nil {
			return err
		}
	}
	return writeJSON(w, health{"ok", time.Now().UTC().Truncate(time.Second)})
}

// probe returns the error, if any, that a call on a request's sandbox would have for that sandbox's sake.
func (g *gateway) probe(r *http.Request) error {
	// The fleet counts any call as use. One of no primitive goes no further, and is not logged.
	if _, err := g.fleet.Call(r.Context(), r.PathValue("id"), "", nil, engine.Streams{}); isAboutSandbox(err) {
		return err
	}
	return nil
}
