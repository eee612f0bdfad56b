package confine

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// mountOverlay mounts a fork's files in the guest's copy of the host's file
// system, where the plan's mounts will look for them. It returns the upper folder.
func mountOverlay(o view.Overlay) (upper int, err error) {
	// volatile: a fork does not outlive the machine, and unmounting it must not sync the whole disk.
	options := []string{"userxattr", "volatile"}
	for key, dir := range map[string]string{"lowerdir": o.Lower, "upperdir": o.Upper, "workdir": o.Work} {
		fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, err
		}
		if key == "upperdir" {
			upper = fd
		} else {
			defer closeFD(fd)
		}
		// By descriptor, since these options give commas and colons a meaning.
		options = append(options, key+"=/proc/self/fd/"+strconv.Itoa(fd))
	}
	tree, err := newFS("overlay", inert, options...)
	if err != nil {
		return -1, fault.New(wire.NoOverlay, "cannot mount an overlay: %w", err)
	}
	defer closeFD(tree)
	target, err := openPath(unix.AT_FDCWD, o.At)
	if err != nil {
		return -1, err
	}
	defer closeFD(target)
	return upper, attach(tree, target)
}
