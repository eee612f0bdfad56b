package snapshot

import (
	"time"

	"golang.org/x/sys/unix"
)

// A change that falls in the same tick of the file system's clock as the one
// before it leaves ctime where it was. The kernel's clock ticks at least every
// 10 ms, and the coarsest file systems count in steps of two seconds.
const (
	fineMargin   = 20 * time.Millisecond
	coarseMargin = 2*time.Second + fineMargin
)

// stamp is what proves, with the size and mtime in its entry, that a file has
// not changed since it was saved.
type stamp struct {
	inode
	ctime int64 // zero if the stamp proves nothing
}

// stampOf returns the stamp of a file that was looked at no earlier than when.
func stampOf(st *status, when time.Time) stamp {
	margin := fineMargin
	if st.ctime%int64(time.Second) == 0 {
		margin = coarseMargin
	}
	if st.ctime >= when.Add(-margin).UnixNano() {
		return stamp{inode: st.inode}
	}
	return stamp{st.inode, st.ctime}
}

// vouchesFor reports whether st shows the very file that was stamped.
func (s stamp) vouchesFor(st *status) bool {
	return s.ctime != 0 && s == stamp{st.inode, st.ctime}
}

// volumes remembers the type of the file system on each device.
type volumes map[uint64]uint32

// stampsWrites reports whether every later write to an open file will move its
// ctime. A write through a shared mapping does so only if it faults, which it
// may not in a mapping that already exists, and need never on tmpfs.
func (v volumes) stampsWrites(fd int, dev uint64) bool {
	magic, ok := v[dev]
	if !ok {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) != nil {
			return false
		}
		magic = uint32(fs.Type)
		v[dev] = magic
	}
	switch magic {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC:
		return false
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return true // these refuse leases for reasons of their own
	}
	return !openForWriting(fd)
}

// openForWriting reports whether any process is known to have the file open or
// mapped for writing, which is when the kernel refuses a read lease.
func openForWriting(fd int) bool {
	// A writer who arrives while the lease is held raises a signal. The default,
	// SIGIO, is fatal; the Go runtime takes a stray SIGURG in its stride.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG)); err != nil {
		return false
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing releases it too
	}
	return isAny(err, unix.EAGAIN)
}
