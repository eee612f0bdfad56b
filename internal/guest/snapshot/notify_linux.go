package snapshot

import (
	"bytes"
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	nameEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	// A mapping keeps its file open, so IN_CLOSE_WRITE tells of one that has gone,
	// and IN_OPEN that there may be a new one.
	watchedEvents = nameEvents | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_OPEN |
		unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR

	// maxMarks bounds memory. Past it, a full scan is about as quick.
	maxMarks = 30_000
	// drainEvery lets events gather. The kernel's queue usually holds 16,384.
	drainEvery = 5 * time.Millisecond
)

// notifier marks what inotify reports. A folder that is new or has moved is marked
// whole, and is watched only by the scan that lists it: so nothing that happens in
// it before then is missed. The journal's lock guards it.
type notifier struct {
	*journal
	fd       int
	addWatch func(fd int, path string, events uint32) (int, error)
	folders  map[int32]watched // by watch descriptor
	round    int               // counts the scans
	writers  writers
	opened   bool // some file was, since the writers were listed
	stopped  bool
	buffer   [8 << 10]byte
}

type watched struct {
	path  string
	round int // in which it was last listed
}

// reportsChanges says whether inotify hears of every change to a file system. On
// the others, such as NFS, FUSE and 9p, another machine or process can make some.
func reportsChanges(magic uint32) bool {
	const zfs = 0x2fc12fc1
	switch magic {
	case unix.BCACHEFS_SUPER_MAGIC, zfs, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return isLocalDisk(magic)
}

// newNotifier returns a notifier that watches nothing yet, or why there can be none.
func (w *Workspace) newNotifier(root int) (*notifier, string) {
	var fs unix.Statfs_t
	if unix.Fstatfs(root, &fs) != nil || !reportsChanges(uint32(fs.Type)) {
		return nil, wire.FullUnreported
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, wire.FullNoWatches
	}
	n := &notifier{
		journal: &w.journal, fd: fd, addWatch: w.addWatch, folders: map[int32]watched{},
		writers: writers{Workspace: w, held: map[string]stamp{}, volumes: volumes{}},
	}
	go n.run()
	return n, ""
}

// run keeps the kernel's queue short, and closes it after stop. It avoids Go's
// poller, which every single event would wake.
func (n *notifier) run() {
	defer release(n.fd)
	for stopped := false; !stopped; time.Sleep(drainEvery) {
		// The timeout is for a stop that had no watch left to wake this by.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(n.fd), Events: unix.POLLIN}}, int(time.Minute.Milliseconds()))
		n.mu.Lock()
		n.drain()
		stopped = n.stopped
		n.mu.Unlock()
	}
}

// stop gives the watches back at once: the user's other programs may be short of them.
func (n *notifier) stop() {
	n.stopped = true
	for wd := range n.folders {
		n.unwatch(wd)
	}
}

func (n *notifier) unwatch(wd int32) {
	_, _ = unix.InotifyRmWatch(n.fd, uint32(wd)) // the folder may have taken it along
	delete(n.folders, wd)
}

func (n *notifier) watch(path string, fd int) error {
	wd, err := n.addWatch(n.fd, procPath(fd), watchedEvents)
	if isRefused(err) {
		return err
	} else if err != nil {
		n.goBlind(wire.FullNoWatches)
		return nil
	}
	if other, ok := n.folders[int32(wd)]; ok && other.round == n.round && other.path != path {
		n.marks.lose(wire.FullUnreported) // it is mounted in two places, and events name one
	}
	n.folders[int32(wd)] = watched{path, n.round}
	return nil
}

// prune drops the watches of the folders that a scan would have listed, had they
// not left the workspace or its scope. The amendment is nil for a full scan.
func (n *notifier) prune(a *amendment) {
	if a != nil && !a.lostFolders {
		return
	}
	for wd, f := range n.folders {
		if f.round != n.round && (a == nil || a.replaced.covers(f.path)) {
			n.unwatch(wd)
		}
	}
}

func (n *notifier) collect(renew bool) {
	n.drain()
	if renew {
		n.round++
	}
	relist := n.opened || renew
	n.opened = false
	n.writers.collect(n.journal, relist, renew)
}

// drain reads the events that are waiting, but not for ever: a busy program can
// make them as fast as they are read.
func (n *notifier) drain() {
	waiting, _ := unix.IoctlGetUint32(n.fd, unix.TIOCINQ) // FIONREAD, which cannot fail here
	for left := int(waiting); left > 0 && !n.stopped; {
		size, err := restart(func() (int, error) { return unix.Read(n.fd, n.buffer[:]) })
		if err != nil {
			n.marks.lose(wire.FullOverflow)
			return
		}
		left -= size
		for data := n.buffer[:size]; len(data) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
			n.note(int32(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:]), data[unix.SizeofInotifyEvent:end])
			data = data[end:]
		}
	}
}

func (n *notifier) note(wd int32, event uint32, paddedName []byte) {
	if event&unix.IN_OPEN != 0 {
		n.opened = n.opened || event&unix.IN_ISDIR == 0
		return
	}
	f, known := n.folders[wd]
	name := string(bytes.TrimRight(paddedName, "\x00"))
	switch {
	case event&unix.IN_Q_OVERFLOW != 0:
		n.marks.lose(wire.FullOverflow)
	case !known:
		return
	case event&unix.IN_IGNORED != 0:
		if delete(n.folders, wd); f.path == "." {
			n.marks.lose(wire.FullNoBase)
		}
	case name == "":
		n.marks.add(f.path, false)
	case event&nameEvents == 0 && n.filter.whyOmit(f.path, name) != "":
		return
	default:
		n.marks.add(tree.Join(f.path, name), event&nameEvents != 0 && event&unix.IN_ISDIR != 0)
	}
	if n.marks.latest = time.Now(); n.marks.count > maxMarks {
		n.marks.lose(wire.FullOverflow)
	}
}
