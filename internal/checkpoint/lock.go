package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/lease"
)

// Hold keeps Collect from running, in any process, until release is called.
// Holds on one Store nest: while there is one, another never waits.
func (s *Store) Hold(ctx context.Context) (release func(), err error) {
	if !s.addHold(nil) {
		lock, err := s.lock(ctx, syscall.LOCK_SH)
		if err != nil {
			return nil, err
		}
		s.addHold(lock)
	}
	return sync.OnceFunc(s.dropHold), nil
}

// addHold counts one more hold, if the Store has the shared lock or is given it.
func (s *Store) addHold(lock *fileLock) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shared == nil {
		s.shared = lock
	} else {
		lock.unlock()
	}
	if s.shared != nil {
		s.holds++
	}
	return s.shared != nil
}

func (s *Store) dropHold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holds--; s.holds == 0 {
		s.shared.unlock()
		s.shared = nil
	}
}

// lock takes the store's lock by way of the turnstile. flock favours shared
// locks, so a collector could wait for ever; standing in the turnstile while it
// waits, it keeps newcomers out.
func (s *Store) lock(ctx context.Context, how int) (*fileLock, error) {
	turnstile, err := waitLock(ctx, s.path(turnstileFile), how)
	if err != nil {
		return nil, err
	}
	defer turnstile.unlock()
	return waitLock(ctx, s.path(lockFile), how)
}

// lockAlone steps out of the turnstile now and then. A holder may wait on a
// person, as a diff in a pager does, and must not hold up every other command.
func (s *Store) lockAlone(ctx context.Context) (*fileLock, error) {
	const turn, aside = 2 * time.Second, 100 * time.Millisecond
	for {
		limited, cancel := context.WithTimeout(ctx, turn)
		lock, err := s.lock(limited, syscall.LOCK_EX)
		if cancel(); ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			return lock, err
		}
		time.Sleep(aside)
	}
}

// fileLock is an flock, which the kernel releases if the process dies.
type fileLock struct{ file *os.File }

// waitLock polls, because a blocking flock cannot be cancelled.
func waitLock(ctx context.Context, path string, how int) (*fileLock, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 32*time.Millisecond) {
		if lock, err := tryLock(path, how); lock != nil || err != nil {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// tryLock returns nil if the lock is taken.
func tryLock(path string, how int) (*fileLock, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, classify(err)
	}
	if err = syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB); err == nil {
		return &fileLock{f}, nil
	}
	_ = f.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, nil
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// unlock does nothing to a nil lock.
func (l *fileLock) unlock() {
	if l != nil {
		lease.Unlock(l.file)
	}
}
