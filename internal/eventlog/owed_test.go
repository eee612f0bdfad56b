package eventlog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func TestWhatIsRecordedOnAFullDiskIsWrittenOnceThereIsRoom(t *testing.T) {
	for then, do := range map[string]func(*DB) error{
		"nothing": func(*DB) error { return nil },
		"a write": func(db *DB) error { return appendEvent(db, "later", nil) },
		"a close": (*DB).Close,
	} {
		t.Run(then, func(t *testing.T) {
			dir := t.TempDir()
			db, reader := open(t, dir), open(t, dir)
			limit := func(pages int) {
				db.mu.Lock()
				defer db.mu.Unlock()
				expect.OK(t, db.conn.Exec(fmt.Sprint(`PRAGMA max_page_count = `, pages)))
			}
			limit(1)
			for i, size := range []int{1 << 16, 1} { // the second would fit, and must not go first
				err := db.For(fmt.Sprint("sb-", i)).Record(func(tx *Tx) error {
					_, err := tx.Append("owed", "test", strings.Repeat("x", size))
					return err
				})
				expect.Equal(t, fault.Is(err, fault.NoSpace), true)
			}
			expect.Equal(t, fault.Is(appendEvent(db, "refused", nil), fault.NoSpace), true)

			limit(1 << 20)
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
