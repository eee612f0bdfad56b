package eventlog

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func pragma(t *testing.T, db *DB, setting string) {
	db.mu.Lock()
	defer db.mu.Unlock()
	expect.OK(t, db.conn.Exec(`PRAGMA `+setting))
}

func TestWhatIsRecordedOnAFullDiskIsWrittenOnceThereIsRoom(t *testing.T) {
	for then, do := range map[string]func(*DB) error{
		"nothing": func(*DB) error { return nil },
		"a write": func(db *DB) error { return appendEvent(db, "later", nil) },
		"a close": (*DB).Close,
	} {
		t.Run(then, func(t *testing.T) {
			dir := t.TempDir()
			db, reader := open(t, dir), open(t, dir)
			pragma(t, db, `max_page_count = 1`)
			for i, size := range []int{1 << 16, 1} { // the second would fit, and must not go first
				err := db.For(fmt.Sprint("sb-", i)).Record(func(tx *Tx) error {
					_, err := tx.Append("owed", "test", strings.Repeat("x", size))
					return err
				})
				expect.Equal(t, fault.Is(err, fault.NoSpace), true)
			}
			expect.Equal(t, fault.Is(appendEvent(db, "refused", nil), fault.NoSpace), true)

			pragma(t, db, `max_page_count = 1000000`)
			expect.OK(t, do(db))
			var got string
			expect.Eventually(t, "the events are written", func() bool {
				for _, e := range expect.Value(reader.Events(Filter{})) {
					got += e.Workspace + " " + e.Sandbox + ";"
				}
				return got != ""
			})
			expect.Equal(t, strings.TrimSuffix(got, "later ;"), "owed sb-0;owed sb-1;")
		})
	}
}

// owe records an event that has no room, or fails with err once there is some.
func owe(t *testing.T, db *DB, workspace string, err error) {
	expect.Equal(t, fault.Is(db.Record(func(tx *Tx) error {
		_, full := tx.Append(workspace, "test", strings.Repeat("x", 1<<16))
		return cmp.Or(full, err)
	}), fault.NoSpace), true)
}

func workspaces(db *DB) (all string) {
	for _, e := range expect.Value(db.Events(Filter{})) {
		all += e.Workspace + ";"
	}
	return all
}

func TestOneRecordThatFailsTakesNoOtherWithIt(t *testing.T) {
	db := open(t, t.TempDir())
	pragma(t, db, `max_page_count = 1`)
	owe(t, db, "first", nil)
	owe(t, db, "bad", errors.New("it cannot be written"))
	owe(t, db, "last", nil)
	pragma(t, db, `max_page_count = 1000000`)
	expect.OK(t, appendEvent(db, "later", nil))
	expect.Equal(t, workspaces(db), "first;last;later;")
}

func TestWhatIsOwedOutlastsAnotherWriter(t *testing.T) {
	dir := t.TempDir()
	db, other := open(t, dir), open(t, dir)
	pragma(t, db, `max_page_count = 1`)
	owe(t, db, "owed", nil)
	expect.OK(t, other.Write(Logged, func(*Tx) error {
		pragma(t, db, `max_page_count = 1000000`)
		db.keepRepaying()
		return nil
	}))
	expect.Eventually(t, "the event is written", func() bool { return workspaces(other) == "owed;" })
}

func TestARecordOutlastsAnotherWriter(t *testing.T) {
	dir := t.TempDir()
	db, other := open(t, dir), open(t, dir)
	expect.OK(t, db.conn.BusyTimeout(0))
	expect.OK(t, other.Write(Logged, func(*Tx) error {
		expect.Equal(t, fault.Is(db.Record(func(tx *Tx) error {
			_, err := tx.Append("owed", "test", nil)
			return err
		}), fault.Conflict), true)
		return nil
	}))
	expect.Eventually(t, "the event is written", func() bool { return workspaces(other) == "owed;" })
}
