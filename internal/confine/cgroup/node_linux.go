package cgroup

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	namePrefix = "redoubt-"
	// workName is the child of a v2 group that holds the commands.
	workName = "work"
	// removeTimeout bounds the wait for killed commands to leave a cgroup.
	removeTimeout = time.Second
)

// node is one of a group's cgroups, with its work child if it has one.
type node struct {
	dir       string
	hierarchy string   // the number of its v1 hierarchy
	lock      *os.File // dir, locked for as long as it is in use
	join      *os.File
	scope     bool // systemd made dir, and removes it once the guest has gone
}

func newName(owner int) string {
	return fmt.Sprintf("%s%d-%08x", namePrefix, owner, rand.Uint32())
}

// ownerOf is the inverse of newName.
func ownerOf(name string) (pid int, ok bool) {
	rest, ours := strings.CutPrefix(name, namePrefix)
	if !ours {
		return 0, false
	}
	owner, random, _ := strings.Cut(rest, "-")
	n, ownerErr := strconv.ParseUint(owner, 10, 31)
	_, randomErr := strconv.ParseUint(random, 16, 32)
	return int(n), ownerErr == nil && randomErr == nil && n > 0
}

// create makes a cgroup, and sweeps the place where it is made.
func create(parent, name string) (*node, error) {
	n := &node{dir: parent + "/" + name}
	if err := os.Mkdir(n.dir, 0o755); err != nil {
		return nil, err
	}
	var err error
	if n.lock, err = lock(n.dir); err != nil {
		n.discard()
		return nil, err
	}
	sweep(parent)
	return n, nil
}

func (n *node) openJoin(entry string) (err error) {
	n.join, err = open(n.dir+"/"+entry, unix.O_WRONLY)
	return err
}

func (n *node) remove() error {
	if n.join != nil {
		_ = n.join.Close()
	}
	dir := n.dir
	if n.scope {
		dir += "/" + workName
	}
	var err error
	poll(time.Now().Add(removeTimeout), func() bool {
		err = removeEmpty(dir)
		return !errors.Is(err, unix.EBUSY)
	})
	if n.lock != nil {
		_ = n.lock.Close()
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove cgroup %q: %w", dir, err)
	}
	return nil
}

// discard undoes a setup that failed. What it misses, a later sweep gets.
func (n *node) discard() { _ = n.remove() }

// removeEmpty fails with EBUSY if a process is in the cgroup or its work child.
func removeEmpty(dir string) error {
	_ = unix.Rmdir(dir + "/" + workName) // if it stays, so does dir
	return unix.Rmdir(dir)
}

// sweep removes the empty groups under parent whose owners died.
func sweep(parent string) {
	dir, err := open(parent, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	names, _ := dir.Readdirnames(-1)
	_ = dir.Close()
	for _, name := range names {
		if pid, ok := ownerOf(name); !ok || !errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			continue
		}
		// An owner in another PID namespace only looks dead, and its group is
		// empty between commands. The lock tells the two apart.
		if held, err := lock(parent + "/" + name); err == nil {
			_ = removeEmpty(parent + "/" + name)
			_ = held.Close()
		}
	}
}

func lock(dir string) (*os.File, error) {
	f, err := open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return f, nil
}

// poll calls done, at once and then less and less often, until it returns true
// or the deadline passes.
func poll(deadline time.Time, done func() bool) bool {
	for pause := 100 * time.Microsecond; !done(); pause = min(2*pause, 2*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
