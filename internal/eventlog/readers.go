package eventlog

import (
	"context"
	"sync"
)

// maxReaders bounds the searches in progress. Each connection has a cache of its own.
const maxReaders = 3

// readers are the connections that searches use. They are opened when first needed.
type readers struct {
	mu     sync.Mutex // guards the rest
	idle   chan *DB   // nil stands for one that is not open
	closed bool
}

func (r *readers) take(ctx context.Context, path string) (*DB, error) {
	r.mu.Lock()
	if r.idle == nil && !r.closed {
		r.idle = make(chan *DB, maxReaders)
		for range maxReaders {
			r.idle <- nil
		}
	}
	idle, closed := r.idle, r.closed
	r.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case db, ok := <-idle:
		if !ok {
			return nil, errClosed
		} else if db != nil {
			return db, nil
		}
	}
	db := newDB(path)
	if err := db.connect(); err != nil {
		_ = db.Close() // the first error says more
		idle <- nil
		return nil, classify(err)
	}
	return db, nil
}

func (r *readers) giveBack(db *DB) { r.idle <- db }

// close waits for the searches in progress.
func (r *readers) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.idle != nil && !r.closed {
		for range maxReaders {
			if db := <-r.idle; db != nil {
				_ = db.Close() // it has written nothing
			}
		}
		close(r.idle)
	}
	r.closed = true
}
