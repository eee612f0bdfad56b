package redoubt

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// raceTries is how often GetOrCreate starts over, as others make and destroy the name.
const raceTries = 5

// ConnectOptions says how to reach a gateway.
type ConnectOptions struct {
	// Token is by default the URL's, after /t/, or else $REDOUBT_TOKEN. Your own gateway needs none.
	Token string
	// CA names a PEM file of the only authorities to trust for https: by default $REDOUBT_CA, or else the system's.
	CA string
	// Binary is as in [Options], and starts your own gateway. OnNotice is for sandboxes that name none.
	Binary   string
	OnNotice func(Notice)
}

// Client is a connection to a gateway, which it makes anew after that has restarted.
// A call that was cut off fails with [ErrUnreachable], and is never repeated.
type Client struct {
	client *client
	own    bool // it is the per-user gateway
	close  func() error
}

// Connect reaches the gateway at an http, https or unix URL: by default $REDOUBT_GATEWAY, or
// else your own, which it starts if need be. The caller must Close the client. o may be nil.
func Connect(ctx context.Context, url string, o *ConnectOptions) (*Client, error) {
	o = orZero(o)
	address, err := parseAddress(url, o)
	if err != nil {
		return nil, err
	}
	g := newGateway(address)
	if err := g.hold(ctx); err != nil {
		return nil, err
	}
	c := newClient(g, o.OnNotice)
	c.sandboxes.Add(1) // for the Client itself
	return &Client{client: c, own: address.state != "", close: sync.OnceValue(c.letGo)}, nil
}

// Close lets go of the gateway. Sandboxes that are open stay usable until they are closed too.
func (c *Client) Close() error { return c.close() }

// Call is [Sandbox.Call] for a method of the gateway itself.
func (c *Client) Call(ctx context.Context, method string, params, result any) error {
	return callAny(ctx, c.client.do, method, params, result)
}

// CreateOptions describes a gateway's sandbox.
type CreateOptions struct {
	Options // but for Binary
	// Name makes it outlive this process, so that its Close only lets go.
	// Without one, it ends when it is closed or this process ends.
	Name   string
	Labels map[string]string
	// TTL and IdleTTL, unless zero, stop it that long after its start, or after its last call.
	TTL, IdleTTL time.Duration
}

// Create starts a sandbox, which the caller must Close. A name that is taken is an [ErrConflict].
func (c *Client) Create(ctx context.Context, o CreateOptions) (*Sandbox, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return nil, failure(ErrInvalid, "cannot tell the current folder: %w", err)
	}
	open := o.params()
	config := wire.SandboxConfig{
		Name: o.Name, Labels: o.Labels, Options: open.Options, Python: open.Python,
		Lifecycle: wire.Lifecycle{TTLSeconds: o.TTL.Seconds(), IdleTTLSeconds: o.IdleTTL.Seconds()},
	}
	config.Place(wire.Caller{Cwd: wire.Text(cwd), Env: os.Environ()}, c.own)
	return c.join(ctx, call{Method: wire.CreateSandbox.Name, Params: wire.CreateParams{Config: config}, onNotice: o.OnNotice})
}

// Get returns the sandbox of that name or id, running or not. The caller must Close it.
func (c *Client) Get(ctx context.Context, name string) (*Sandbox, error) {
	return c.get(ctx, wire.GetSandbox.Name, name, nil)
}

func (c *Client) get(ctx context.Context, method, name string, onNotice func(Notice)) (*Sandbox, error) {
	return c.join(ctx, call{Method: method, Params: wire.SandboxParams{Sandbox: name}, onNotice: onNotice})
}

// GetOrCreate returns the sandbox named o.Name, running. The other options count only if it is new.
func (c *Client) GetOrCreate(ctx context.Context, o CreateOptions) (sb *Sandbox, err error) {
	if o.Name == "" {
		return nil, failure(ErrInvalid, "GetOrCreate needs a Name")
	}
	for range raceTries {
		if sb, err = c.get(ctx, wire.StartSandbox.Name, o.Name, o.OnNotice); !errors.Is(err, ErrNotFound) {
			break
		}
		if sb, err = c.Create(ctx, o); !errors.Is(err, ErrConflict) {
			break
		}
	}
	return sb, err
}

func (c *Client) join(ctx context.Context, req call) (*Sandbox, error) {
	c.client.sandboxes.Add(1)
	var record wire.SandboxRecord
	if err := c.client.do(ctx, req, &record); err != nil {
		_ = c.client.letGo() // a gateway's never fails
		return nil, err
	}
	opened := *orZero(record.Opened)
	opened.ID = record.ID
	return newSandbox(c.client, opened, record.Name, req.onNotice), nil
}

// List returns the sandboxes, oldest first, that have all of these labels: each KEY=VALUE, or KEY for any value.
func (c *Client) List(ctx context.Context, labels ...string) ([]Status, error) {
	var out wire.SandboxList
	err := c.client.do(ctx, call{Method: wire.ListSandboxes.Name, Params: wire.ListSandboxesParams{Labels: labels}}, &out)
	return convert(out.Sandboxes, newStatus), err
}

// Status describes a gateway's sandbox at one moment.
type Status struct {
	ID, Name string
	Parent   string // the id of the sandbox that it was forked from
	Labels   map[string]string
	// State is "creating", "running", "stopped", or "error" if it died. Reason says why it is not running.
	State, Reason string
	// Warnings say what its last stop or start could not keep.
	Warnings                   []string
	Created, LastUsed, Expires time.Time // Expires is zero for never
}

func newStatus(r wire.SandboxRecord) Status {
	return Status{
		ID: r.ID, Name: r.Name, Parent: r.Parent, Labels: r.Labels, State: r.Status, Reason: r.Reason, Warnings: r.Warnings,
		Created: time.Unix(r.CreatedAt, 0), LastUsed: time.Unix(r.LastAccessedAt, 0), Expires: *orZero(ifSet(r.ExpiresAt, time.Unix(r.ExpiresAt, 0))),
	}
}

// manage makes a call about the sandbox itself.
func (sb *Sandbox) manage(ctx context.Context, method string, params, result any) error {
	if _, ok := sb.client.transport.(*gateway); !ok {
		return withHint(failure(ErrUnsupported, "%s is for a gateway's sandbox", method), "make it with Connect and Client.Create")
	}
	return sb.client.do(ctx, call{Method: method, Params: params, onNotice: sb.onNotice}, result)
}

func (sb *Sandbox) status(ctx context.Context, method string) (Status, error) {
	var record wire.SandboxRecord
	if err := sb.manage(ctx, method, wire.SandboxParams{Sandbox: sb.id}, &record); err != nil {
		return Status{}, err
	} else if record.Opened != nil {
		sb.describe(*record.Opened, record.Name)
	}
	return newStatus(record), nil
}

// Status asks the gateway about the sandbox. Like Stop, Resume and Destroy, it is [ErrUnsupported] for one from [Open].
func (sb *Sandbox) Status(ctx context.Context) (Status, error) {
	return sb.status(ctx, wire.GetSandbox.Name)
}

// Stop ends its processes, and keeps its files, its packages and the variables that pickle.
func (sb *Sandbox) Stop(ctx context.Context) (Status, error) {
	return sb.status(ctx, wire.StopSandbox.Name)
}

// Resume starts it again after it was stopped, expired or died. If it runs, this does nothing.
func (sb *Sandbox) Resume(ctx context.Context) (Status, error) {
	return sb.status(ctx, wire.StartSandbox.Name)
}

// Destroy ends it for good, and with purge also erases its checkpoints and its logged
// output. A scratch workspace goes with it; a folder of yours is never deleted.
func (sb *Sandbox) Destroy(ctx context.Context, purge bool) error {
	return sb.manage(ctx, wire.DestroySandbox.Name, wire.DestroyParams{SandboxParams: wire.SandboxParams{Sandbox: sb.id}, Purge: purge}, nil)
}
