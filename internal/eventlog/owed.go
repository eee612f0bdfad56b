package eventlog

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	// maxOwed bounds the transactions that wait for room. No new work begins meanwhile, as that takes a Write.
	maxOwed = 4096
	// repayInterval is how often they are tried again, if no Write does so.
	repayInterval = 500 * time.Millisecond
)

// Record is a Logged Write of what has happened already, and cannot be refused. If the disk is full or the database
// locked, it still returns the error, but fn is kept, and runs again before any later write of this connection's, or
// once it can. So fn must not use what its caller goes on to change. It is lost if the process ends first.
func (db *DB) Record(fn func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	err := db.write(Logged, fn)
	if !passing(err) || len(db.owed) >= maxOwed {
		return err
	}
	db.owed = append(db.owed, func(tx *Tx) error {
		tx.For(db.sandbox)
		return fn(tx)
	})
	if len(db.owed) == 1 {
		time.AfterFunc(repayInterval, db.keepRepaying)
	}
	if !fault.Is(err, fault.NoSpace) {
		return fmt.Errorf("%w; the log will have it later", err)
	}
	return fmt.Errorf("%w; the log will have it once there is room", err)
}

// passing reports whether a transaction that failed with err may succeed later.
func passing(err error) bool { return fault.Is(err, fault.NoSpace) || errors.Is(err, sqlite3.BUSY) }

// keepRepaying waits for no other writer, since all that use this connection would wait with it.
func (db *DB) keepRepaying() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.conn == nil {
		return
	}
	_ = db.conn.BusyTimeout(0)
	if db.repay() != nil {
		time.AfterFunc(repayInterval, db.keepRepaying)
	}
	_ = db.conn.BusyTimeout(busyTimeout)
}

// repay returns an error only if they are still owed. It gives up on one that can
// never be written, which would block all others. It needs mu.
func (db *DB) repay() error {
	for len(db.owed) > 0 {
		bad := -1
		err := db.commit(Logged, func(tx *Tx) error {
			for i, fn := range db.owed {
				if err := fn(tx); err != nil {
					bad = i
					return err
				}
			}
			return nil
		})
		switch {
		case passing(err):
			return err
		case bad >= 0:
			db.owed = slices.Delete(db.owed, bad, bad+1)
		default: // also after a commit that failed, which may take effect all the same
			db.owed = nil
		}
	}
	return nil
}
