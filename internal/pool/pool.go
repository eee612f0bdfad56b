// Package pool keeps a few things ready that are slow to make, such as warm sandboxes. Each is handed out once.
//
//	p := pool.New(pool.Options[string]{Size: 2, Make: start, Discard: destroy})
//	defer p.Close()
//	id, ok := p.Take() // if there is none, the caller makes its own
package pool

import (
	"context"
	"sync"
	"time"
)

// The pause after a failure doubles from the first to the second.
const firstPause, longestPause = 250 * time.Millisecond, time.Minute

// Options describes a pool.
type Options[T any] struct {
	Size int
	// AtOnce is how many are made side by side. By default it is one, so that refilling leaves the machine to those who are served.
	AtOnce  int
	Make    func(context.Context) (T, error)
	Discard func(T)
	// Sound, if set, says whether one that has waited is still fit to hand out.
	Sound func(T) bool
	// Failed, if set, is told why Make failed. It is tried again later.
	Failed func(error)
}

// Pool is safe for concurrent use.
type Pool[T any] struct {
	options Options[T]
	ready   chan T
	room    chan struct{} // has a token for each that is missing
	end     context.CancelFunc
	filling sync.WaitGroup
}

// New returns a pool that has begun to fill.
func New[T any](o Options[T]) *Pool[T] {
	ctx, end := context.WithCancel(context.Background())
	p := &Pool[T]{options: o, ready: make(chan T, o.Size), room: make(chan struct{}, o.Size), end: end}
	for range o.Size {
		p.room <- struct{}{}
	}
	for range max(o.AtOnce, 1) {
		p.filling.Go(func() { p.fill(ctx) })
	}
	return p
}

func (p *Pool[T]) fill(ctx context.Context) {
	for pause := firstPause; ctx.Err() == nil; {
		select {
		case <-p.room:
		case <-ctx.Done():
			return
		}
		made, err := p.options.Make(ctx)
		if err == nil {
			p.ready <- made
			pause = firstPause
			continue
		}
		if p.room <- struct{}{}; p.options.Failed != nil && ctx.Err() == nil {
			p.options.Failed(err)
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case <-ctx.Done():
		}
	}
}

// Take returns the oldest that is sound, which is then the caller's. It does not wait for one.
func (p *Pool[T]) Take() (taken T, ok bool) {
	for {
		select {
		case one := <-p.ready:
			if p.room <- struct{}{}; p.options.Sound == nil || p.options.Sound(one) {
				return one, true
			}
			p.options.Discard(one)
		default:
			return taken, false
		}
	}
}

// Ready counts those that wait.
func (p *Pool[T]) Ready() int { return len(p.ready) }

// Renew discards those that wait, for new ones to be made.
func (p *Pool[T]) Renew() {
	for range p.Ready() {
		if one, ok := p.Take(); ok {
			p.options.Discard(one)
		}
	}
}

// Close discards those that wait, and makes no more.
func (p *Pool[T]) Close() {
	p.end()
	p.filling.Wait()
	p.Renew()
}
