package egress

import (
	"fmt"
	"os"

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
