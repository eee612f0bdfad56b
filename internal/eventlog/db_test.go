package eventlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func open(t testing.TB, dir string) *DB {
	t.Helper()
	db, err := Open(dir)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, db.Close()) })
	return db
}

func appendEvent(db *DB, workspace string, data any) error {
	return db.Write(Logged, func(tx *Tx) error {
		_, err := tx.Append(workspace, "test", data)
		return err
	})
}

func eventData(t *testing.T, db *DB, f Filter) (data []string) {
	t.Helper()
	events, err := db.Events(f)
	expect.OK(t, err)
	for _, e := range events {
		data = append(data, string(e.Data))
	}
	return data
}

func TestEventsAreFiltered(t *testing.T) {
	const odd = "/a\xff\x00b"
	dir := t.TempDir()
	writer := open(t, dir)
	for i, workspace := range []string{"/a", odd, "/a", "", "/a"} {
		expect.OK(t, appendEvent(writer, workspace, i+1))
	}
	expect.OK(t, writer.Close())

	db := open(t, dir)
	for _, c := range []struct {
		filter Filter
		want   string
	}{
		{Filter{}, "1 2 3 4 5"},
		{Filter{Workspace: "/a"}, "1 3 5"},
		{Filter{Workspace: odd}, "2"},
		{Filter{Workspace: "/b"}, ""},
		{Filter{After: 3}, "4 5"},
		{Filter{Workspace: "/a", Last: 2}, "3 5"},
	} {
		if got := strings.Join(eventData(t, db, c.filter), " "); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.filter, got, c.want)
		}
	}
	events, err := db.Events(Filter{After: 1})
	if expect.OK(t, err); events[0].Workspace != odd || events[0].Type != "test" || events[0].Time.IsZero() {
		t.Errorf("got %+v", events[0])
	}
}

func TestFailureAndPanicRollBack(t *testing.T) {
	db := open(t, t.TempDir())
	refusal := errors.New("no")
	err := db.Write(Durable, func(tx *Tx) error {
		_, err := tx.Append("", "test", 1)
		return errors.Join(err, refusal)
	})
	if !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
	func() {
		defer func() { _ = recover() }()
		_ = db.Write(Logged, func(tx *Tx) error {
			_, _ = tx.Append("", "test", 2)
			return tx.Query(`SELECT 1`, func(Row) error { panic("no") })
		})
	}()
	expect.OK(t, appendEvent(db, "", 3))
	if got := eventData(t, db, Filter{}); !slices.Equal(got, []string{"3"}) {
		t.Errorf("got %q", got)
	}
}

func TestStatements(t *testing.T) {
	expect.OK(t, open(t, t.TempDir()).Read(func(tx *Tx) error {
		var got string
		expect.OK(t, tx.Query(`SELECT ?, ?, ?, ?, ?, ?`, func(r Row) error {
			got = fmt.Sprintf("%q %d %d %d %q %q", r.Text(0), r.Int(1), r.Int(2), r.Int(3), r.Text(4), r.Blob(5))
			return nil
		}, nil, true, 2, int64(-1<<62), "\xff\x00", []byte{0, 1}))
		if want := `"" 1 2 -4611686018427387904 "\xff\x00" "\x00\x01"`; got != want {
			t.Errorf("got %s, want %s", got, want)
		}

		const twoRows = `VALUES (1), (2)`
		rows := 0
		expect.OK(t, tx.Query(twoRows, func(Row) error {
			return tx.Query(twoRows, func(Row) error { rows++; return nil })
		}))
		if rows != 4 {
			t.Errorf("a nested query gave %d rows, want 4", rows)
		}

		for name, err := range map[string]error{
			"too few arguments": tx.Exec(`SELECT ?`),
			"unsupported type":  tx.Exec(`SELECT ?`, 1.5),
			"two statements":    tx.Exec(`SELECT 1; SELECT 2`),
			"no statement":      tx.Exec(``),
		} {
			if err == nil {
				t.Errorf("%s: no error", name)
			}
		}
		return nil
	}))
}

func TestFilesArePrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "state?#%")
	expect.OK(t, appendEvent(open(t, dir), "", nil))
	for name, want := range map[string]os.FileMode{".": 0o700, fileName: 0o600, fileName + "-wal": 0o600, fileName + "-shm": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		if expect.OK(t, err); info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), want)
		}
	}
}

func TestMigrationAndNewerFormat(t *testing.T) {
	dir := t.TempDir()
	db := open(t, dir)
	expect.OK(t, appendEvent(db, "", 1))
	if db.migrate(append(migrations(), `DELETE FROM events; nonsense`)) == nil {
		t.Fatal("a broken migration succeeded")
	}
	expect.OK(t, db.migrate(append(migrations(), `UPDATE events SET data = data + 1`)))
	if got := eventData(t, db, Filter{}); !slices.Equal(got, []string{"2"}) {
		t.Errorf("got %q", got)
	}
	if _, err := Open(dir); !fault.Is(err, fault.Unsupported) || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("got %v", err)
	}
}

func TestGarbageIsDamage(t *testing.T) {
	dir := t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(dir, fileName), []byte(strings.Repeat("garbage ", 1000)), 0o600))
	if _, err := Open(dir); !fault.Is(err, fault.Damaged) {
		t.Errorf("got %v", err)
	}
}

func TestFullDatabase(t *testing.T) {
	db := open(t, t.TempDir())
	expect.OK(t, db.conn.Exec(`PRAGMA max_page_count = 1`))
	if err := appendEvent(db, "", strings.Repeat("x", 1<<20)); !fault.Is(err, fault.NoSpace) {
		t.Errorf("got %v", err)
	}
	expect.OK(t, appendEvent(db, "", "small"))
}

func TestUseAfterClose(t *testing.T) {
	db := open(t, t.TempDir())
	expect.OK(t, db.Close())
	if _, err := db.Events(Filter{}); !errors.Is(err, errClosed) || !errors.Is(appendEvent(db, "", 1), errClosed) {
		t.Errorf("got %v", err)
	}
}

// command does to the database what one run of the CLI does.
func command(dir string) error {
	db, err := Open(dir)
	if err != nil {
		return err
	}
	change := func(sql string) error {
		return db.Write(Logged, func(tx *Tx) error {
			_, err := tx.Append("/w", "test", map[string]string{"argv": "make test"})
			return errors.Join(err, tx.Exec(sql))
		})
	}
	return errors.Join(
		change(`INSERT INTO changes (workspace, kind, state, started, detail) VALUES ('/w', 'run', 'open', 0, '{}')`),
		change(`UPDATE changes SET state = 'done' WHERE id = last_insert_rowid()`),
		db.Close())
}

// The driver locks by open file, so connections contend just as processes do.
func TestManyAtOnceFromTheFirstOpen(t *testing.T) {
	const connections, commands = 8, 5
	for range 10 {
		dir := filepath.Join(t.TempDir(), "state")
		var group errgroup.Group
		for range connections {
			group.Go(func() (err error) {
				for i := 0; i < commands && err == nil; i++ {
					err = command(dir)
				}
				return err
			})
		}
		expect.OK(t, group.Wait())
		if got := len(eventData(t, open(t, dir), Filter{})); got != 2*connections*commands {
			t.Fatalf("got %d events", got)
		}
	}
}

func TestWriteAheadLogStaysShort(t *testing.T) {
	dir := t.TempDir()
	for range 150 {
		expect.OK(t, command(dir))
		info, err := os.Stat(filepath.Join(dir, fileName+"-wal"))
		if expect.OK(t, err); info.Size() > 600<<10 {
			t.Fatalf("the log has grown to %d bytes", info.Size())
		}
	}
}

func BenchmarkCommand(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		expect.OK(b, command(dir))
	}
}
