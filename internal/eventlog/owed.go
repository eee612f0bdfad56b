package eventlog

import (
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	// maxOwed bounds the transactions that wait for room. No new work begins meanwhile, as that takes a Write.
	maxOwed = 4096
	// repayInterval is how often they are tried again, if no Write does so.
	repayInterval = 500 * time.Millisecond
)

// Record is a Logged Write of what has happened already, and cannot be refused. If the disk is full it still
// returns the error, but fn is kept, and runs again before any later write of this connection's, or once there
// is room. So fn must not use what its caller goes on to change. It is lost if the process ends first.
func (db *DB) Record(fn func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	err := db.write(Logged, fn)
	if !fault.Is(err, fault.NoSpace) || len(db.owed) >= maxOwed {
		return err
	}
	db.owed = append(db.owed, func(tx *Tx) error {
		tx.For(db.sandbox)
		return fn(tx)
	})
	if len(db.owed) == 1 {
		time.AfterFunc(repayInterval, db.keepRepaying)
	}
	return fmt.Errorf("%w; the log will have it once there is room", err)
}

func (db *DB) keepRepaying() {
	db.mu.Lock()
	defer db.mu.Unlock()
	if fault.Is(db.repay(), fault.NoSpace) {
		time.AfterFunc(repayInterval, db.keepRepaying)
	}
}

// repay gives up on any error but a lack of room, or one bad transaction would block all others. It needs mu.
func (db *DB) repay() error {
	if len(db.owed) == 0 {
		return nil
	}
	err := db.commit(Logged, func(tx *Tx) error {
		for _, fn := range db.owed {
			if err := fn(tx); err != nil {
				return err
			}
		}
		return nil
	})
	if !fault.Is(err, fault.NoSpace) {
		db.owed = nil
	}
	return err
}
