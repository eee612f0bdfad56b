package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// tether is a guest in a container, which can be exchanged for another while calls are using it.
type tether struct {
	spec driver.Spec // but for its Mark, that of each
	now  atomic.Pointer[container]
}

// container is a guest, and what keeps its name known.
type container struct {
	driver.Guest
	held atomic.Pointer[lease.Folder] // nil if it is kept, or closed
}

func (e *Engine) startContainer(ctx context.Context, spec driver.Spec) (*container, error) {
	d, err := e.containers(spec.Policy.Container.Driver)
	if err != nil {
		return nil, err
	}
	held, err := e.mark(&spec)
	if err != nil {
		return nil, err
	}
	c := new(container)
	c.held.Store(held)
	if spec.Notify = e.Waiting; e.Waiting == nil {
		spec.Notify = e.Notify
	}
	if c.Guest, err = d.Start(ctx, spec); err != nil {
		c.forget(nil)
		return nil, err
	}
	return c, nil
}

// forget leaves a container that could not be removed to the next sweep.
func (c *container) forget(failure error) {
	if held := c.held.Swap(nil); held != nil && failure != nil {
		held.Release()
	} else if held != nil {
		_ = held.Remove() // it has expired either way
	}
}

// Close implements driver.Guest.
func (c *container) Close() error {
	err := c.Guest.Close()
	c.forget(err)
	return err
}

func newTether(spec driver.Spec, c *container) *tether {
	t := &tether{spec: spec}
	t.now.Store(c)
	return t
}

// startGuest has the policy's driver start one.
func (e *Engine) startGuest(ctx context.Context, spec driver.Spec) (driver.Guest, error) {
	if !spec.Policy.Container.Used() {
		return e.Driver.Start(ctx, spec)
	}
	c, err := e.startContainer(ctx, spec)
	if err != nil {
		return nil, err
	}
	return newTether(spec, c), nil
}

// tether returns nil unless the sandbox is in a container.
func (s *sandbox) tether() *tether {
	t, _ := s.Guest.(*tether)
	return t
}

// isApart reports whether the workspace is in a container, and no folder of the host's.
func (s *sandbox) isApart() bool { return s.tether() != nil && s.tether().spec.Apart != "" }

func (t *tether) Conn() *wire.Conn          { return t.now.Load().Conn() }
func (t *tether) View() *view.View          { return t.now.Load().View() }
func (t *tether) Enforced() driver.Enforced { return t.now.Load().Enforced() }
func (t *tether) Usage() driver.Usage       { return t.now.Load().Usage() }
func (t *tether) Explain(err error) error   { return t.now.Load().Explain(err) }
func (t *tether) Outdated() bool            { return t.now.Load().Outdated() }
func (t *tether) Detach()                   { t.now.Load().Detach() }
func (t *tether) Retire() error             { return t.Close() }
func (t *tether) Close() error              { return t.now.Load().Close() }

func (t *tether) Fork(context.Context, bool, string, func() (view.Fork, error)) (driver.Guest, error) {
	return nil, errors.New("a container's fork is another container")
}
