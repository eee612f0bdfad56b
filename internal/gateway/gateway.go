// Package gateway is the HTTP API, which docs/api.md describes. It decides who is
// asking, and translates: requests into calls on a fleet, and back.
//
//	err := gateway.Serve(ctx, gateway.Options{Engine: config, Socket: gateway.SocketPath(config.StateDir), Listen: "127.0.0.1:8080"})
//
// Every route is a row of one table, from which the OpenAPI document derives too.
package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/mcp"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// gateway is what the handlers share.
type gateway struct {
	Options
	engine *engine.Engine
	db     *eventlog.DB
	fleet  *fleet.Fleet
	log    *slog.Logger
	token  [sha256.Size]byte // the hash of the owner's

	// draining ends as the gateway starts to shut down. A request's own context ends later, after the grace.
	draining context.Context
	requests requests
	bodies   bodies
	clients  clients
	attempts sync.Map // of *openAttempt, by id
	host     hostSandbox
	metrics  *metrics
	mux      *http.ServeMux
	mcp      *mcp.HTTP
}

// confine keeps a token for one sandbox from widening its policy.
func (c Caller) confine(ctx context.Context) context.Context {
	if c.Sandbox == "" {
		return ctx
	}
	return engine.Confined(ctx)
}

// call is the way to a sandbox for any face of the gateway. Ref must have passed Caller.resolve.
func (g *gateway) call(ctx context.Context, who Caller, ref, method string, params json.RawMessage, streams engine.Streams) (json.RawMessage, error) {
	if who.Sandbox != "" && (method == wire.ForkSandbox.Name || method == wire.MergeFork.Name) {
		return nil, who.mustOwn()
	}
	started := time.Now()
	result, err := g.fleet.Call(who.confine(ctx), ref, method, params, streams)
	g.metrics.called(method, err, time.Since(started))
	return result, err
}

// notes takes what a sandbox's user has not been told yet. An alarm is about the
// owner's machine, so it is logged too if the caller is somebody else.
func (g *gateway) notes(who Caller, ref string) []wire.Note {
	notes := g.fleet.Notes(ref)
	if who.Sandbox != "" {
		g.logAlarms(ref, notes)
	}
	return notes
}

func (g *gateway) logAlarms(sandbox string, notes []wire.Note) {
	for _, note := range notes {
		if note.Level == wire.NoteAlarm {
			g.log.Warn("alarm", "sandbox", sandbox, "message", note.Message)
		}
	}
}
