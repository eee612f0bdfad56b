package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/mcp"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// DefaultGrace is how long calls get to end when the gateway shuts down.
	DefaultGrace = 20 * time.Second
	// afterGrace is how long they then get to heed their cancellation.
	afterGrace = 5 * time.Second
	// housekeeping is how often the gateway looks for tokens that another has revoked, and whether it is idle.
	housekeeping = time.Second
)

// Options describes a gateway.
type Options struct {
	Engine engine.Config
	// ConfigDir, Policy and Ceiling are as in fleet.Options.
	ConfigDir, Policy, Ceiling string
	// Host is the policy of the sandbox behind the routes that name none. With no workspace, it gets a scratch one.
	Host wire.Options
	// Offered says that the operator named that workspace, as in fleet.Options.
	Offered bool
	// Container and Warm are as in fleet.Options.
	Container policy.Container
	Warm      int

	// Socket is the path of a Unix socket, and Listen a TCP address. Either may be empty, for none.
	Socket, Listen string
	// TLSCert and TLSKey are PEM files, for the TCP address.
	TLSCert, TLSKey string
	// ServerNames are what the Host header may hold beside localhost and addresses.
	ServerNames []string
	// TokenFile holds the owner's token. Without it, that is $REDOUBT_TOKEN, or else the state folder's.
	TokenFile string
	// TrustPeers admits on loopback, without a token, this user's processes outside every sandbox.
	TrustPeers bool
	// Face, if set, takes the place of the API.
	Face Face
	// Inspect, if set, adds the inspector to the TCP address, and is told its link.
	Inspect func(link string)

	// Grace is how long calls get to end once the context has.
	Grace time.Duration
	// Linger, if set, ends the gateway once it has had no request and no running sandbox for that long.
	Linger time.Duration
	Logger *slog.Logger
}

// Serve runs a gateway until ctx ends, and then lets go of its sandboxes, of which the named ones live on.
// If another has its socket or its port, the error is a fault.Conflict.
func Serve(ctx context.Context, o Options) (err error) {
	g := &gateway{Options: o, log: cmp.Or(o.Logger, slog.New(slog.DiscardHandler))}
	token, source, err := ownersToken(o)
	if err != nil {
		return err
	}
	g.token = sha256.Sum256([]byte(token))
	doors, err := listen(o)
	if err != nil {
		return err
	}
	defer doors.close()

	g.engine = engine.New(g.engineConfig())
	defer func() { err = errors.Join(err, g.engine.Close()) }()
	if o.Host.Workspace != "" {
		workspace, err := view.Workspace(o.Engine.Host.Cwd, string(o.Host.Workspace))
		if g.Host.Workspace = wire.Text(workspace); err != nil { // at the start, and not at each call
			return err
		}
	}
	if g.db, err = g.engine.Log(); err != nil {
		return err
	}
	g.fleet, err = fleet.Open(ctx, g.engine, fleet.Options{
		Ceiling: o.Ceiling, ConfigDir: o.ConfigDir, Policy: o.Policy, Exposed: doors.exposed,
		Workspace: string(g.Host.Workspace), Offered: o.Offered, Container: o.Container, Warm: o.Warm, Logger: g.log,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.fleet.Close()) }()
	if o.Face != nil {
		if err := o.Face.Open(ctx, g.fleet); err != nil {
			return err
		}
		defer o.Face.Close()
	}
	if err := doors.announce(); err != nil {
		return err
	}
	if doors.exposed && o.TLSCert == "" {
		g.log.Warn("tokens and all else cross the network unencrypted; give --tls-cert and --tls-key, or put a proxy with TLS in front")
	}
	g.log.Info("listening", "url", doors.url, "socket", o.Socket, "token_from", source)
	if err := tellSystemd(); err != nil {
		g.log.Warn("could not tell systemd that the gateway is ready", "error", err.Error())
	}
	return g.run(ctx, doors)
}

// engineConfig keeps the gateway's secrets from its sandboxes, and sends the engine's words to the log.
func (g *gateway) engineConfig() engine.Config {
	config := g.Engine
	config.Host.Env = maps.Clone(config.Host.Env)
	delete(config.Host.Env, tokenVariable)
	for _, name := range []string{g.TokenFile, g.TLSKey, g.Socket} {
		if name != "" && name != SocketPath(config.StateDir) {
			path, _ := filepath.Abs(name) // it has been opened
			config.Host.Own = append(config.Host.Own, path)
		}
	}
	config.Notify = func(text string) { g.log.Info("notice", "message", text) }
	config.Alarm = func(a engine.Alarm) { g.log.Warn("alarm", "message", a.Advice()) }
	config.Waiting, config.Progress = config.Notify, nil
	return config
}

func (g *gateway) run(ctx context.Context, doors *doors) error {
	var drain context.CancelFunc
	g.draining, drain = context.WithCancel(ctx)
	defer drain()
	calls, cancelCalls := context.WithCancelCause(context.Background())
	defer cancelCalls(nil)
	g.mux, g.mcp = g.newMux(), mcp.NewHTTP(calls)
	if g.Inspect != nil {
		g.Inspect(doors.url + g.mountInspector(g.mux).Link())
	}
	g.metrics = newMetrics(func() float64 { count, _ := g.requests.state(); return float64(count) })

	var indexing sync.WaitGroup
	defer indexing.Wait() // after drain, below
	indexing.Go(func() {
		if err := g.db.CatchUp(g.draining); err != nil && g.draining.Err() == nil {
			g.log.Warn("could not index the older events, so searching them is slow", "error", err.Error())
		}
	})

	failed := make(chan error, len(doors.listeners))
	var servers []*http.Server
	for _, listener := range doors.listeners {
		server := g.newServer(calls)
		servers = append(servers, server)
		go func() { failed <- server.Serve(listener) }()
	}
	err := g.keepHouse(failed)

	drain()
	g.log.Info("shutting down")
	if !g.finish(servers, g.Grace) {
		g.log.Warn("cancelling the calls that are left")
		cancelCalls(errShutdown)
		g.finish(servers, afterGrace)
	}
	for _, server := range servers {
		_ = server.Close() // its listener is closed already
	}
	return err
}

func (g *gateway) newServer(calls context.Context) *http.Server {
	var open atomic.Int64
	return &http.Server{
		Handler: g, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: headerTimeout, ReadTimeout: stallTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return calls }, ConnContext: withOrigin,
		ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && open.Add(1) > maxConnections {
				_ = conn.Close()
			} else if state == http.StateClosed || state == http.StateHijacked {
				open.Add(-1)
			}
		},
	}
}

// keepHouse returns when it is time to shut down.
func (g *gateway) keepHouse(failed <-chan error) error {
	ticks := time.NewTicker(housekeeping)
	defer ticks.Stop()
	for busy := time.Now(); ; {
		select {
		case err := <-failed:
			return err
		case <-g.draining.Done():
			return nil
		case <-ticks.C:
		}
		if g.requests.cancelRevoked(g.tokenStands); g.Linger == 0 {
			continue
		}
		running, err := g.fleet.List(fleet.Filter{Status: wire.StatusRunning})
		if count, last := g.requests.state(); count > 0 || len(running) > 0 || err != nil {
			busy = time.Now()
		} else if min(time.Since(busy), time.Since(last)) >= g.Linger {
			return nil
		}
	}
}

// finish stops accepting, and reports whether every request ended in time.
func (g *gateway) finish(servers []*http.Server, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ended := make(chan error, len(servers))
	for _, server := range servers {
		go func() { ended <- server.Shutdown(ctx) }()
	}
	for range servers {
		if errors.Is(<-ended, context.DeadlineExceeded) {
			return false
		}
	}
	// A server does not wait for a connection that was taken from it.
	for count, _ := g.requests.state(); count > 0; count, _ = g.requests.state() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(10 * time.Millisecond):
		}
	}
	return true
}
