package confine

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

// masksDir holds the empty files and folders that cover hidden paths. Each path
// has its own, so that opening one tells which path a command wanted.
const masksDir = view.MasksDir

// covers keeps paths hidden, protected, replaced and pinned. The kernel drops a mount when
// the host replaces the file under it, so each is remembered, to be made again.
type covers struct {
	root  int
	masks int // a writable mount of masksDir that is attached nowhere
	// fixed is set in a container, where they can only be checked, and lenient if it goes on without one.
	fixed, lenient bool
	// blind is set under gVisor, which tells neither what is a mount nor what the host does.
	blind bool

	mu       sync.Mutex // guards the rest
	list     []cover
	pins     []pin
	unsealed []int // masks of folders in which mount points may still be made; nil once sealed
	bumped   map[string]bool
	watcher  watcher
}

type cover struct {
	view.Mount
	id    uint64    // of its mount, or 0
	first [2]uint64 // where covers are blind, the device and inode that were there at the start
}

// pin is a path that must stay a mount point in a mount that nobody sees.
type pin struct {
	under     int
	rel, path string
}

func newCovers(root int) (*covers, error) {
	dir, err := makePath(root, masksDir, true)
	if err != nil {
		return nil, err
	}
	defer closeFD(dir)
	masks, err := cloneTree(dir, 0)
	return &covers{root: root, masks: masks, unsealed: []int{}, bumped: map[string]bool{}}, err
}

// add covers a path now, and whenever it is replaced.
func (c *covers) add(m view.Mount) error {
	c.list = append(c.list, cover{Mount: m})
	return c.apply(&c.list[len(c.list)-1], strconv.Itoa(len(c.list)-1))
}

// once covers a path that nobody can replace.
func (c *covers) once(m view.Mount) error {
	if m.Kind == view.Mask {
		return c.apply(&cover{Mount: m}, "shared")
	}
	// Root has dozens of these, so they go without the bookkeeping.
	target, err := openPath(c.root, inside(m.Path))
	if err != nil {
		return err
	}
	defer closeFD(target)
	return overmount(target, readOnly)
}

// addPins takes over under, the unseen copy of m.
func (c *covers) addPins(under int, m view.Mount) {
	for _, rel := range m.Pins {
		c.pins = append(c.pins, pin{under, rel, path.Join(m.Path, rel)})
	}
}

// sealMasks ends the building of the sandbox.
func (c *covers) sealMasks() error {
	var errs []error
	for _, fd := range c.unsealed {
		errs = append(errs, seal(fd))
		closeFD(fd)
	}
	c.unsealed = nil
	return errors.Join(append(errs, c.applyPins())...)
}

// refresh makes again what has been dropped.
func (c *covers) refresh() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watcher.stale, c.watcher.refreshed = false, time.Now()
	var errs []error
	for i := range c.list {
		// The host may replace it again meanwhile, which brings another refresh.
		if err := c.apply(&c.list[i], strconv.Itoa(i)); err != nil && c.fixed {
			errs = append(errs, err)
		} else if err != nil && !gone(err) {
			errs = append(errs, fmt.Errorf("cover %s again: %w", c.list[i].Path, err))
		}
	}
	err := errors.Join(append(errs, c.applyPins())...)
	c.watcher.stale = err != nil
	return err
}

func (c *covers) apply(cv *cover, mask string) error {
	target, err := openPath(c.root, inside(cv.Path))
	if gone(err) || errors.Is(err, unix.EACCES) {
		return nil // what the guest cannot reach, no command can
	} else if err != nil {
		return err
	}
	defer closeFD(target)
	id, err := identify(target)
	if err == nil && c.fixed {
		return c.verify(cv, target, id)
	}
	if err != nil || id.root && id.mount == cv.id {
		return err
	}
	var tree int
	folder := id.mode == unix.S_IFDIR
	unsealed := cv.Kind == view.Mask && folder && c.unsealed != nil
	switch {
	case cv.Kind == view.Protect:
		tree, err = cloneTree(target, readOnly)
	case cv.Kind == view.Replace:
		tree, err = clonePath(c.root, inside(cv.Source), readOnly)
	case cv.Locked && !folder:
		if tree, err = c.cloneMask(mask, false, readOnly); err == nil {
			err = unix.Fchmodat(c.masks, mask, 0, 0)
		}
	case unsealed:
		tree, err = c.cloneMask(mask, folder, 0)
	default:
		tree, err = c.cloneMask(mask, folder, readOnly)
	}
	if err != nil {
		return err
	}
	if unsealed {
		c.unsealed = append(c.unsealed, tree)
	} else {
		defer closeFD(tree)
	}
	if err := attach(tree, target); err != nil {
		return err
	}
	id, err = identify(tree)
	cv.id = id.mount
	return err
}

func (c *covers) cloneMask(name string, folder bool, attrs uint64) (int, error) {
	if folder {
		name += ".d"
	}
	if err := create(c.masks, name, folder); err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return clonePath(c.root, inside(masksDir+"/"+name), attrs)
}

func (c *covers) applyPins() error {
	for _, p := range c.pins {
		if err := p.apply(); err != nil && !gone(err) && !errors.Is(err, unix.EACCES) {
			return fmt.Errorf("pin %s: %w", p.path, err)
		}
	}
	return nil
}

func (p pin) apply() error {
	target, err := openPath(p.under, p.rel)
	if err != nil {
		return err
	}
	defer closeFD(target)
	if id, err := identify(target); err != nil || id.root {
		return err
	}
	return overmount(target, 0)
}
