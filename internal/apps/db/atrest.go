package db

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// To read a database in WAL mode, SQLite creates its -wal and -shm files, and a read-only
// connection cannot remove them. If one of them is missing, no other connection
// shares the database. It is then read with no locks and no writes, and read
// again if it turns out to have changed meanwhile.

// resting is what a writer would change, of the database and of its log.
type resting [2]struct{ size, modified int64 }

// restingState reports whether a database is in WAL mode and not in use.
func restingState(name string) (state resting, atRest bool) {
	file, err := os.Open(name)
	if err != nil {
		return state, false
	}
	defer file.Close()
	const readVersion, walMode = 19, 2 // in the header
	var version [1]byte
	_, _ = file.ReadAt(version[:], readVersion) // a shorter file is in no mode
	for i, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(name + suffix); err == nil {
			state[i].size, state[i].modified = info.Size(), info.ModTime().UnixNano()
		}
	}
	_, noLog := os.Stat(name + "-wal")
	_, noIndex := os.Stat(name + "-shm")
	return state, version[0] == walMode && (noLog != nil || noIndex != nil)
}

var registerAtRest = sync.OnceFunc(func() { vfs.Register("at-rest", restingFiles{}) })

func readAtRest(ctx context.Context, name string, work func(*sqlite3.Conn) error) error {
	registerAtRest()
	return connect(ctx, name, "vfs=at-rest", sqlite3.OPEN_READONLY, func(conn *sqlite3.Conn) error {
		// In this mode the log's index is in our own memory.
		_, err := conn.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true)
		if err := errors.Join(err, conn.Exec("PRAGMA locking_mode = exclusive")); err != nil {
			return err
		}
		return work(conn)
	})
}

// restingFiles is a file system for SQLite that only reads, and in which a missing log is an empty one.
type restingFiles struct{}

func (restingFiles) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) && flags&vfs.OPEN_WAL != 0 {
		file, err = os.Open(os.DevNull)
	}
	return restingFile{file, file}, flags&^(vfs.OPEN_READWRITE|vfs.OPEN_CREATE) | vfs.OPEN_READONLY, err
}

func (restingFiles) Delete(string, bool) error                   { return sqlite3.READONLY }
func (restingFiles) Access(string, vfs.AccessFlag) (bool, error) { return false, nil }
func (restingFiles) FullPathname(name string) (string, error)    { return name, nil }

type restingFile struct {
	io.ReaderAt
	io.ReadSeekCloser
}

func (f restingFile) Size() (int64, error)                          { return f.Seek(0, io.SeekEnd) }
func (restingFile) WriteAt([]byte, int64) (int, error)              { return 0, sqlite3.READONLY }
func (restingFile) Truncate(int64) error                            { return sqlite3.READONLY }
func (restingFile) Sync(vfs.SyncFlag) error                         { return nil }
func (restingFile) Lock(vfs.LockLevel) error                        { return nil }
func (restingFile) Unlock(vfs.LockLevel) error                      { return nil }
func (restingFile) CheckReservedLock() (bool, error)                { return false, nil }
func (restingFile) SectorSize() int                                 { return 0 }
func (restingFile) DeviceCharacteristics() vfs.DeviceCharacteristic { return 0 }
