package snapshot

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// fewSteps is the most steps whose files are flushed one by one. Flushing a whole
// file system is one call, but waits for every other program's writes too.
const fewSteps = 64

// flusher makes a restore durable.
type flusher struct {
	disposable, wholesale bool
	// pending holds a descriptor for each changed inode or, wholesale, each device.
	pending map[inode]int
}

func newFlusher(p wire.ApplyParams) *flusher {
	return &flusher{disposable: p.Disposable, wholesale: p.Steps > fewSteps, pending: map[inode]int{}}
}

// note arranges to flush a file or folder that is about to change. What cannot
// be opened is left to the flush of its folder, which is always noted too.
func (f *flusher) note(fd int, st *status) error {
	f.wholesale = f.wholesale || len(f.pending) > 2*fewSteps // more steps came than were announced
	key := st.inode
	if f.wholesale {
		key.ino = 0
	}
	if _, ok := f.pending[key]; ok || f.disposable || st.kind() != tree.File && st.kind() != tree.Dir {
		return nil
	}
	opened, err := openAt(unix.AT_FDCWD, procPath(fd), unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		f.pending[key] = opened
	} else if !isRefused(err) {
		return fmt.Errorf("reopen through /proc: %w", err)
	}
	return nil
}

// flushFile flushes a new file, unless its whole file system will be.
func (f *flusher) flushFile(fd int) error {
	if f.wholesale || f.disposable {
		return nil
	}
	return flushWith(unix.Fsync, fd)
}

// flush flushes and closes all that was noted.
func (f *flusher) flush() (err error) {
	for key, fd := range f.pending {
		call := unix.Fsync
		if key.ino == 0 {
			call = unix.Syncfs
		}
		err = cmp.Or(err, flushWith(call, fd))
		release(fd)
	}
	return err
}

func flushWith(call func(int) error, fd int) error {
	_, err := restart(func() (struct{}, error) { return struct{}{}, call(fd) })
	if err != nil && !isAny(err, unix.EINVAL, unix.EOPNOTSUPP, unix.ENOSYS) { // not every file system can
		return fmt.Errorf("flush to disk: %w", err)
	}
	return nil
}
