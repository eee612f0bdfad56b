package kubernetes

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/pool"
)

// warmAtOnce is how many pods a pool starts side by side: a start is mostly waiting.
const warmAtOnce = 8

// refillDelay lets a sandbox that has just taken a pod start, before the API server and the node get busy with the next.
const refillDelay = 250 * time.Millisecond

// warmPod runs a guest that has no policy yet. That exits soon after its stream ends, so no warm pod outlives its gateway.
type warmPod struct {
	ref    ref
	stream *stream
}

// warmPools hands out each warm pod once. None is ever used for a second sandbox.
type warmPools struct {
	mu    sync.Mutex
	pools []*warmPool
	held  map[ref]*stream // of pods that are claimed, and not yet dialled
}

type warmPool struct {
	*pool.Pool[warmPod]
	shape shape
}

// shape is all that must be the same for a pod to serve a spec.
type shape struct {
	namespace, owner string
	pod              podSpec
}

func shapeOf(c *cluster, spec driver.Spec) shape {
	return shape{c.namespaceFor(spec.Policy.Container), spec.Mark.Owner, sandboxPod(spec, imageUser{}, "")}
}

// Warm implements driver.Warmer. A pod that cannot start is reported to like.Notify, and tried again.
func (d *Driver) Warm(ctx context.Context, like driver.Spec, count int) error {
	p := d.pods
	c, err := p.cluster()
	if err != nil {
		return err
	}
	var removing sync.WaitGroup
	w := &warmPool{shape: shapeOf(c, like), Pool: pool.New(pool.Options[warmPod]{
		Size: count, AtOnce: warmAtOnce,
		Make:  func(ctx context.Context) (warmPod, error) { return p.makeWarm(ctx, c, like) },
		Sound: func(w warmPod) bool { return !w.stream.ended.Load() },
		Discard: func(w warmPod) {
			removing.Go(func() { w.discard(ctx, c) })
		},
		Failed: func(err error) {
			if like.Notify != nil {
				like.Notify("the warm pool: " + err.Error())
			}
		},
	})}
	p.warm.mu.Lock()
	p.warm.pools = append(p.warm.pools, w)
	p.warm.mu.Unlock()

	<-ctx.Done()
	p.warm.mu.Lock()
	p.warm.pools = slices.DeleteFunc(p.warm.pools, func(other *warmPool) bool { return other == w })
	p.warm.mu.Unlock()
	w.Close()
	removing.Wait()
	return nil
}

func (p *pods) makeWarm(ctx context.Context, c *cluster, like driver.Spec) (w warmPod, err error) {
	select {
	case <-time.After(refillDelay):
	case <-ctx.Done():
		return w, ctx.Err()
	}
	wanted, err := p.design(ctx, c, like)
	if err == nil {
		err = p.start(ctx, c, wanted, like.Notify)
	}
	if err != nil {
		return w, err
	}
	w.ref = wanted.ref()
	if w.stream, err = c.dial(ctx, w.ref); err != nil {
		_ = c.remove(ctx, w.ref) // its guest exits anyway, and a sweep finds the pod
	}
	return w, err
}

func (w warmPod) discard(ctx context.Context, c *cluster) {
	w.stream.Close()
	_ = c.remove(ctx, w.ref) // its guest exits anyway, and a sweep finds the pod
}

// claim gives a warm pod the spec's mark, if there is one that fits.
func (ws *warmPools) claim(ctx context.Context, c *cluster, spec driver.Spec) (ref, bool) {
	for wanted := shapeOf(c, spec); ; {
		w, ok := ws.take(wanted)
		if !ok {
			return ref{}, false
		}
		now, err := c.relabel(ctx, w.ref, labels(spec.Mark))
		if err == nil && ending(now) == "" {
			ws.mu.Lock()
			defer ws.mu.Unlock()
			ws.held[w.ref] = w.stream
			return w.ref, true
		}
		go w.discard(ctx, c)
		if err != nil && !gone(err) { // the next would fare no better
			return ref{}, false
		}
	}
}

func (ws *warmPools) take(wanted shape) (warmPod, bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, p := range ws.pools {
		if reflect.DeepEqual(p.shape, wanted) {
			if w, ok := p.Take(); ok {
				return w, true
			}
		}
	}
	return warmPod{}, false
}

// collect returns the stream of a pod that was claimed, the first time, and else nil.
func (ws *warmPools) collect(r ref) *stream {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	s := ws.held[r]
	delete(ws.held, r)
	return s
}
