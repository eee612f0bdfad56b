package bridge

import (
	"context"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxEarly bounds the cancellations that are kept for calls not yet seen.
const maxEarly = 256

// maxID bounds the id of a call that can be cancelled, in bytes.
const maxID = 1024

// Dispatch makes any call but a cancellation. It may return Notes, even beside an error.
type Dispatch func(context.Context, wire.ClientRequest, engine.Streams) (any, Notes, error)

// Notes returns what goes with a reply. It is not called for one that may go unread.
type Notes func() []wire.Note

// Client is what one client's connections share: the ids of its calls, which no other can cancel.
type Client struct {
	sandboxes Dispatch

	mu    sync.Mutex                    // guards the rest
	calls map[string]context.CancelFunc // by the client's id
	// early holds the last ids that were cancelled while no call had them: on
	// its own connection, a cancellation can overtake the request.
	early []string
}

// NewClient returns a client whose calls go to dispatch.
func NewClient(dispatch Dispatch) *Client {
	return &Client{sandboxes: dispatch, calls: map[string]context.CancelFunc{}}
}

func (c *Client) dispatch(ctx context.Context, r wire.ClientRequest, streams engine.Streams) (any, Notes, error) {
	if r.Method != wire.CancelCall.Name {
		return c.sandboxes(engine.Within(ctx, r.Attempt), r, streams)
	}
	p, err := wire.CancelCall.Decode(r.Params)
	if err == nil && len(p.ID) <= maxID {
		c.cancel(p.ID)
	}
	return struct{}{}, nil, err
}

// track makes a call cancellable by its id.
func (c *Client) track(id string, cancel context.CancelFunc) (forget func()) {
	if id == "" {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.early, id); i >= 0 {
		c.early = slices.Delete(c.early, i, i+1)
		cancel()
	}
	c.calls[id] = cancel
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
	}
}

func (c *Client) cancel(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.calls[id]; cancel != nil {
		cancel()
	} else {
		c.early = append(c.early[max(0, len(c.early)-maxEarly):], id)
	}
}
