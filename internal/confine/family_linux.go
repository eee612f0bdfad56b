package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// A live fork's guest is nested in its parent's, and the two talk over a Kin.

// ServeForks greets each live fork that the host introduces, and then has serve
// talk to it. It also takes the host's grants, and returns when the host has gone.
func (s *Sandbox) ServeForks(host *Kin, serve func(fork *Kin)) {
	defer host.Close()
	for {
		data, fds, err := host.Receive()
		if err != nil || len(fds) == 0 {
			return
		} else if data[0] == kinGrant {
			s.takeGrant(data[1:], fds)
			continue
		}
		s.forks.RLock()
		go func() {
			defer s.forks.RUnlock()
			fork := asKin(fds[0])
			defer fork.Close() // which is how the fork learns of an error
			if s.bequeath(fork) == nil {
				serve(fork)
			}
		}()
	}
}

// AwaitForks returns once every live fork has ended, and greets none after that.
func (s *Sandbox) AwaitForks() { s.forks.Lock() }

// bequeath sends a fork our root folder to build on. A process that moves there
// keeps our Landlock domain, whose one rule is on that very folder.
func (s *Sandbox) bequeath(fork *Kin) error {
	if err := s.detached(); err != nil {
		return err
	}
	root, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer closeFD(root)
	return fork.Send(binary.AppendUvarint(nil, s.spawner.openFiles.Cur), root)
}

// inherit is the fork's side of bequeath, and returns the root.
func (s *Sandbox) inherit() (root int, err error) {
	s.Parent = asKin(parentFD)
	data, fds, err := s.Parent.Receive()
	if err != nil || len(fds) != 1 {
		return -1, fmt.Errorf("the parent sandbox did not lend its root: %w", err)
	}
	s.openFiles, _ = binary.Uvarint(data)
	return fds[0], nil
}

// doorways are the namespaces that a process joins, in order.
func (s *Sandbox) doorways() []string {
	if s.spawner.Network == policy.NetHost {
		return []string{"user", "mnt", "pid", "ipc", "uts"}
	}
	return []string{"user", "mnt", "pid", "ipc", "net", "uts"}
}

// OpenDoor returns the namespaces by which one process of the parent's can move
// here, with a tag of its own. The caller must close them. Joining grants every
// capability here, for which Landlock and seccomp leave no use.
func (s *Sandbox) OpenDoor() (door []int, err error) {
	if err := s.Cover(); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	s.spawner.work <- func() {
		defer close(done)
		err = unix.Unshare(unix.CLONE_NEWUTS)
		for _, kind := range s.doorways() {
			var fd int
			if err == nil {
				fd, err = unix.Open("/proc/thread-self/ns/"+kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			}
			if err == nil {
				door = append(door, fd)
			}
		}
	}
	if <-done; err != nil {
		CloseAll(door)
		return nil, fmt.Errorf("open the fork's namespaces: %w", err)
	}
	return door, nil
}

// Admit checks that a process has come all the way through a door, and moves it to
// this sandbox's cgroups. Its other limits are its parent's, which are the same.
func (s *Sandbox) Admit(pid int, door []int) error {
	for i, kind := range s.doorways() {
		var ours, theirs unix.Stat_t
		err := errors.Join(unix.Fstat(door[i], &ours), unix.Stat(fmt.Sprintf("/proc/%d/ns/%s", pid, kind), &theirs))
		if err != nil || ours.Ino != theirs.Ino {
			return fmt.Errorf("it did not enter the fork's %s namespace", kind)
		}
	}
	for _, fd := range s.spawner.cgroups {
		if _, err := unix.Write(fd, []byte(strconv.Itoa(pid))); err != nil {
			return fmt.Errorf("move it under the fork's limits: %w", err)
		}
	}
	return nil
}
