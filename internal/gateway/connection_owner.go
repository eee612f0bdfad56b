package gateway

import (
	"context"
	"errors"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fleet"
)

// owner is a control connection, and the sandboxes that end with it.
type owner struct {
	mu  sync.Mutex
	ids map[string]bool // nil once it has ended
}

// own gives the client a new owner, and returns what ends that.
func (c *client) own() (end func()) {
	o := &owner{ids: map[string]bool{}}
	c.g.clients.mu.Lock()
	defer c.g.clients.mu.Unlock()
	c.owner = o
	return func() {
		if c.g.draining.Err() != nil {
			return // their calls get the grace, and then the fleet destroys them
		}
		o.mu.Lock()
		ids := o.ids
		o.ids = nil
		o.mu.Unlock()
		var ending sync.WaitGroup
		for id := range ids {
			ending.Go(func() { c.g.discard(id) })
		}
		ending.Wait()
	}
}

func (c *client) currentOwner() *owner {
	c.g.clients.mu.Lock()
	defer c.g.clients.mu.Unlock()
	return c.owner
}

// adopt reports whether the owner is still there to take a sandbox.
func (o *owner) adopt(id string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ids != nil {
		o.ids[id] = true
	}
	return o.ids != nil
}

// release reports whether the sandbox was this owner's, who may be nil.
func (o *owner) release(id string) bool {
	if o == nil {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	defer delete(o.ids, id)
	return o.ids[id]
}

// discard destroys a sandbox whose owner has gone, and so logs what that would have been told.
func (g *gateway) discard(id string) {
	ended, err := g.fleet.Destroy(context.Background(), id, false)
	if err != nil && !errors.Is(err, fleet.ErrNoSandbox) {
		g.log.Warn("cannot destroy a sandbox whose owner has gone", "sandbox", id, "error", err.Error())
	}
	g.logAlarms(id, ended.Notes)
}
