package pool

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func await(t *testing.T, p *Pool[int64], ready int) {
	for deadline := time.Now().Add(time.Minute); p.Ready() != ready; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d are ready, and not %d", p.Ready(), ready)
		}
	}
}

func TestEachIsTakenOrDiscardedOnce(t *testing.T) {
	var made, ended atomic.Int64
	var seen sync.Map
	end := func(n int64) {
		if _, twice := seen.LoadOrStore(n, true); twice {
			t.Errorf("%d came twice", n)
		}
		ended.Add(1)
	}
	p := New(Options[int64]{
		Size: 3, Discard: end, Sound: func(n int64) bool { return n%3 != 0 },
		Make: func(context.Context) (int64, error) { return made.Add(1), nil },
	})
	var takers sync.WaitGroup
	for range 8 {
		takers.Go(func() {
			for got := 0; got < 20; time.Sleep(time.Microsecond) {
				if n, ok := p.Take(); ok {
					if got++; n%3 == 0 {
						t.Errorf("%d is not sound", n)
					}
					end(n)
				}
			}
		})
	}
	takers.Wait()
	await(t, p, 3)
	p.Close()
	if _, ok := p.Take(); ok || made.Load() != ended.Load() {
		t.Errorf("%d were made and %d ended; one was left: %t", made.Load(), ended.Load(), ok)
	}
}

func TestAFailureIsToldAndTriedAgain(t *testing.T) {
	var tries, failures atomic.Int64
	p := New(Options[int64]{
		Size: 1, Discard: func(int64) {}, Failed: func(error) { failures.Add(1) },
		Make: func(context.Context) (int64, error) {
			if tries.Add(1) == 1 {
				return 0, errors.New("not yet")
			}
			return 7, nil
		},
	})
	defer p.Close()
	await(t, p, 1)
	if n, _ := p.Take(); n != 7 || failures.Load() != 1 {
		t.Errorf("got %d after %d failures", n, failures.Load())
	}
}

func TestSeveralAreMadeSideBySide(t *testing.T) {
	var together sync.WaitGroup
	together.Add(3)
	p := New(Options[int64]{
		Size: 3, AtOnce: 3, Discard: func(int64) {},
		Make: func(context.Context) (int64, error) {
			together.Done()
			together.Wait()
			return 1, nil
		},
	})
	await(t, p, 3)
	p.Close()
}
