// Package lease makes folders that last as long as their owner, even one that is killed.
//
//	folder, err := lease.New(parent)
//	defer folder.Remove()
//	...
//	for dead := range lease.Expired(parent) {
//		dead.Remove()
//	}
//
// The owner holds a lock on its folder, which the kernel drops when it dies.
package lease

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Folder is a folder that this process holds.
type Folder struct {
	// Path has no links in it.
	Path string
	lock *os.File
}

// New makes an empty folder in parent, and parent too if need be.
func New(parent string) (f *Folder, err error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil { // no mount is made through a link
		return nil, err
	}
	// Until it is locked, another process may take it for an expired one.
	for range 10 {
		var dir string
		if dir, err = os.MkdirTemp(parent, ""); err != nil {
			return nil, err
		}
		if f, err = claim(dir); err == nil {
			break
		}
	}
	return f, err
}

// Claim takes a folder that was released, or whose owner has died. If another
// has it for longer than patience, the error is syscall.EWOULDBLOCK.
func Claim(dir string, patience time.Duration) (*Folder, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		if f, err := claim(dir); !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return f, err
		}
	}
}

// claim locks a folder that nobody else has locked or removed.
func claim(dir string) (*Folder, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		_, err = os.Lstat(dir)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Folder{dir, file}, nil
}

// Expired yields the folders in parent whose owners have died. Each is held for its turn.
func Expired(parent string) iter.Seq[*Folder] {
	return func(yield func(*Folder) bool) {
		resolved, _ := filepath.EvalSymlinks(parent)
		entries, _ := os.ReadDir(resolved) // there may never have been one
		for _, e := range entries {
			if f, err := claim(filepath.Join(resolved, e.Name())); err == nil {
				more := yield(f)
				if f.Release(); !more {
					return
				}
			}
		}
	}
}

// Release lets the folder expire.
func (f *Folder) Release() { Unlock(f.lock) }

// Unlock drops a file's lock, and closes it. Closing is not enough while a child
// between fork and exec has a copy. The file may be nil, or closed already.
func Unlock(file *os.File) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Flock(int(fd), syscall.LOCK_UN) })
	}
	_ = file.Close()
}

// Remove removes the folder. What stays has expired.
func (f *Folder) Remove() error {
	defer f.Release()
	return RemoveAll(f.Path)
}

// RemoveAll also removes what has been made read-only, as Go's module cache is.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(name string, e fs.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll reports what stays
		}
		return nil
	})
	return os.RemoveAll(dir)
}
