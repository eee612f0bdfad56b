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

// magic returns the type of an open file's file system, or 0.
func (v volumes) magic(fd int, dev uint64) uint32 {
	if _, ok := v[dev]; !ok {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil {
			v[dev] = uint32(fs.Type)
		}
	}
	return v[dev]
}

// seal returns a stamp that any later write to a file will break, even one through
// a mapping that exists already. So a large mapped file that is not written to
// need not be hashed again and again.
func (v volumes) seal(dir int, path string) stamp {
	now := time.Now()
	st, err := statAt(dir, path)
	if err != nil {
		return stamp{}
	}
	fd, err := openToRead(dir, path, 0)
	if isAny(err, unix.EACCES) {
		return stampOf(&st, now) // nor can a scan read it
	} else if err != nil {
		return stamp{}
	}
	defer release(fd)
	switch magic := v.magic(fd, st.dev); {
	case isLocalDisk(magic) && (lease(fd) == nil || writeProtect(fd)):
	case magic == unix.OVERLAYFS_SUPER_MAGIC || !v.stampsWrites(fd, st.dev): // an overlay's writers hold another file
		return stamp{}
	}
	return stampOf(&st, now)
}

// isLocalDisk reports whether a file system moves the ctime whenever a write to a mapping faults.
func isLocalDisk(magic uint32) bool {
	return magic == unix.EXT4_SUPER_MAGIC || magic == unix.XFS_SUPER_MAGIC || magic == unix.BTRFS_SUPER_MAGIC || magic == unix.F2FS_SUPER_MAGIC
}

// writeProtect makes the next write to any mapped page of a file fault. The kernel
// arranges that for each page that it writes back.
func writeProtect(fd int) bool {
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) == nil
}

// stampsWrites reports whether every later write to an open file will move its
// ctime. A write through a shared mapping does so only if it faults, which it
// may not in a mapping that already exists, and need never on tmpfs.
func (v volumes) stampsWrites(fd int, dev uint64) bool {
	magic := v.magic(fd, dev)
	switch magic {
	case 0, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.HUGETLBFS_MAGIC:
		return false
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return true // these refuse leases for reasons of their own
	}
	err := lease(fd)
	if isAny(err, unix.EACCES) && isLocalDisk(magic) { // only the owner may ask
		return writeProtect(fd)
	}
	return !isAny(err, unix.EAGAIN)
}

// lease takes a read lease and gives it back. The kernel refuses with EAGAIN if any
// process has the file open or mapped for writing.
func lease(fd int) error {
	// A writer who arrives while the lease is held raises a signal. The default,
	// SIGIO, is fatal; the Go runtime takes a stray SIGURG in its stride.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing releases it too
	}
	return err
}
