package egress

import (
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// pinSocket returns an address for what is at path now, if no link leads there. The
// sandbox may be able to write on that path, and could swap in a link after a mere check.
func pinSocket(path string) (address string, release func(), err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	address, release = fmt.Sprint("/proc/self/fd/", fd), func() { _ = unix.Close(fd) }
	if opened, _ := os.Readlink(address); opened != path {
		release()
		return "", nil, errMoved
	}
	return address, release, nil
}

var relayMark struct {
	sync.Mutex
	held bool
}

// markRelay has this process hold a file by which package peer knows that its connections
// may be a sandbox's. A gateway of another state folder has no reservation here to keep them away.
func markRelay(string, string, syscall.RawConn) error {
	relayMark.Lock()
	defer relayMark.Unlock()
	if relayMark.held {
		return nil
	}
	_, err := unix.MemfdCreate("redoubt-relay", unix.MFD_CLOEXEC) // never closed
	relayMark.held = err == nil
	return err
}
