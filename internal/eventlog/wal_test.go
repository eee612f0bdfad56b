package eventlog

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// hold begins a search, and returns once that has its snapshot.
func hold(t *testing.T, db *DB) (release func()) {
	begun, released, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		_, err := db.Find(t.Context(), Search{}, func(Event) bool { close(begun); <-released; return false })
		ended <- err
	}()
	<-begun
	return sync.OnceFunc(func() { close(released); expect.OK(t, <-ended) })
}

// fillWAL writes until the log would have so many bytes if it were never emptied, and returns the most that it had.
func fillWAL(t *testing.T, db *DB, bytes int, between func()) (most int64) {
	const piece = 128 << 10
	for range bytes / piece {
		expect.OK(t, db.Write(Logged, func(tx *Tx) error {
			return tx.Exec(`REPLACE INTO packs VALUES (-1, 0, randomblob(?))`, piece)
		}))
		info, err := os.Stat(db.path + "-wal")
		expect.OK(t, err)
		most = max(most, info.Size())
		between()
	}
	return most
}

func TestReadersThatOverlapDoNotGrowTheLogForEver(t *testing.T) {
	db := open(t, t.TempDir())
	db.starvedPages, db.readerPatience = 256, time.Minute
	expect.OK(t, appendEvent(db, "", 1))
	release := hold(t, db)
	defer func() { release() }()
	most := fillWAL(t, db, 3<<20, func() { // each begins before the last ends, and ends by itself if no other comes
		next := hold(t, db)
		release()
		release = next
		time.AfterFunc(200*time.Millisecond, next)
	})
	if most > 2<<20 {
		t.Errorf("the log grew to %d MiB", most>>20)
	}
}

func TestAReaderThatNeverEndsIsSeldomWaitedFor(t *testing.T) {
	db := open(t, t.TempDir())
	db.starvedPages, db.readerPatience = 256, time.Millisecond
	expect.OK(t, appendEvent(db, "", 1))
	release := hold(t, db)
	defer release()
	waits := map[int]bool{}
	fillWAL(t, db, 3<<20, func() { waits[db.waitedAt] = true })
	if delete(waits, 0); len(waits) < 2 || len(waits) > 4 {
		t.Errorf("it was waited for at these sizes: %v", waits)
	}
	release()
	if expect.OK(t, appendEvent(db, "", 2)); db.waitedAt != 0 {
		t.Error("the log was not emptied after it")
	}
}

func TestOnlyAFailedWriteShowsThatNothingWasCommitted(t *testing.T) {
	for code, want := range map[error]bool{sqlite3.FULL: false, sqlite3.IOERR_WRITE: false, sqlite3.IOERR_FSYNC: true, sqlite3.IOERR_SHMSIZE: true} {
		if err := classify(errors.Join(code, syscall.ENOSPC)); !fault.Is(err, fault.NoSpace) || MayHaveCommitted(err) != want {
			t.Errorf("for %v, want %v", err, want)
		}
	}
}

func TestADatabaseThatCannotBeUsedSaysWhatToDo(t *testing.T) {
	dir := t.TempDir()
	expect.OK(t, os.Mkdir(filepath.Join(dir, fileName), 0o700))
	if _, err := Open(dir); !strings.Contains(fault.From(err).Hint, "REDOUBT_HOME") {
		t.Errorf("got %v", err)
	}
}
