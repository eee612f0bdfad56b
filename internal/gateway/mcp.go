package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/mcp"
)

func mcpRoutes() []route {
	paths := []string{apiSandbox + "/mcp"}
	return []route{
		{
			method: http.MethodPost, paths: paths, name: "mcp", about: "Serve a sandbox's tools to an MCP client, by streamable HTTP.",
			access: anyToken, takes: mediaJSON, gives: mediaEvents, handle: (*gateway).serveMCP,
		},
		{
			method: http.MethodDelete, paths: paths, name: "endMCPSession", about: "End an MCP session. The sandbox is not affected.",
			access: anyToken, status: http.StatusNoContent, handle: (*gateway).serveMCP,
		},
	}
}

func (g *gateway) serveMCP(w http.ResponseWriter, r *http.Request) error {
	record, err := g.fleet.Get(r.PathValue("id"))
	if err != nil {
		return err
	}
	who := caller(r)
	g.mcp.Serve(patientWriter{w}, r, who.Token+" "+record.ID, mcp.Calling(func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
		result, err := g.call(ctx, who, record.ID, method, params, engine.Streams{})
		g.logAlarms(record.ID, g.fleet.Notes(record.ID))
		return result, err
	}))
	return nil
}

// MCPOptions describes a server of one sandbox's tools, and of nothing else.
type MCPOptions struct {
	Engine engine.Config
	// Listen is an address on loopback.
	Listen string
	// TokenFile holds its token. By default that is its own, which no gateway takes.
	TokenFile string
	// Open returns the sandbox. The config keeps the token from it.
	Open func(engine.Config) (mcp.Sandbox, error)
	// Ready is told where it answers, and where its token is.
	Ready func(url, tokenFile string)
}

// ServeMCP serves /mcp behind a gateway's guards, until ctx ends.
func ServeMCP(ctx context.Context, o MCPOptions) (err error) {
	g := &gateway{Options: Options{Engine: o.Engine, Listen: o.Listen, TokenFile: o.TokenFile}, log: slog.New(slog.DiscardHandler)}
	if g.TokenFile == "" {
		g.TokenFile = filepath.Join(filepath.Dir(TokenPath(o.Engine.StateDir)), "mcp-token")
		err = ensureToken(g.TokenFile)
	}
	token, _, readErr := ownersToken(g.Options)
	if err = cmp.Or(err, readErr); err != nil {
		return err
	}
	g.token = sha256.Sum256([]byte(token))
	doors, err := listen(g.Options)
	if err != nil {
		return err
	}
	defer doors.close()
	if doors.exposed {
		return fault.New(fault.Invalid, "%s is not on loopback", o.Listen).WithHint("use 127.0.0.1; for other machines, redoubt serve has TLS, and MCP for each sandbox")
	}
	g.engine = engine.New(o.Engine)
	defer func() { err = errors.Join(err, g.engine.Close()) }()
	if g.db, err = g.engine.Log(); err != nil {
		return err
	}
	sandbox, err := o.Open(g.engineConfig())
	if err != nil {
		return err
	}
	g.mcp = mcp.NewHTTP(ctx)
	server := g.newServer(ctx)
	server.Handler = http.HandlerFunc(func(raw http.ResponseWriter, r *http.Request) {
		w := &response{ResponseWriter: raw}
		if err := g.admitToMCP(r); err != nil {
			w.fail(err)
			return
		}
		g.mcp.Serve(patientWriter{w}, r, "", sandbox)
	})
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	o.Ready(doors.url+"/mcp", g.TokenFile)
	if err = server.Serve(doors.listeners[0]); errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (g *gateway) admitToMCP(r *http.Request) error {
	moveTokenToHeader(r)
	if err := g.checkOrigin(r); err != nil {
		return err
	} else if r.URL.Path != "/mcp" {
		return fault.New(fault.NotFound, "this server has only /mcp").WithHint("the rest is redoubt serve's")
	} else if who, err := g.authenticate(r); err != nil || who.Sandbox != "" {
		return withStatus(http.StatusUnauthorized, fault.New(fault.Denied, "the token is missing or wrong").
			WithHint("send Authorization: Bearer TOKEN, or use the path /t/TOKEN/mcp; the server said at its start which file has it"))
	}
	return checkContentType(&route{method: r.Method}, r)
}
