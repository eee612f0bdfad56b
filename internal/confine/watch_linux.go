package confine

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how often covers are checked when inotify cannot be had.
const pollInterval = 50 * time.Millisecond

// watcher learns when the host replaces a covered path, and when a command runs into one.
type watcher struct {
	fd      int
	file    *os.File         // owns fd, if there is one
	resting bool             // it is to start at the next check
	folders map[int32]string // by watch descriptor
	paths   map[string]bool  // true for covered paths, false for pins and the folders above covers
	polling chan struct{}    // not nil while it polls; closed to stop that
	buffer  []byte
	// stale is set from an event that matters until the refresh that it calls for.
	stale     bool
	refreshed time.Time
}

// trustPeriod is how long inotify's silence is taken to mean that nothing has
// changed. It says nothing of what another machine does to a network file system.
const trustPeriod = time.Second

// check is refresh, unless nothing has happened since the last one.
func (c *covers) check() error {
	c.mu.Lock()
	w := &c.watcher
	if c.fixed && len(c.list) == 0 {
		c.mu.Unlock()
		return nil
	}
	if w.resting {
		c.startWatching()
	}
	trusted := len(w.folders) > 0 && w.polling == nil && time.Since(w.refreshed) < trustPeriod
	c.mu.Unlock()
	if trusted {
		c.drain()
		c.mu.Lock()
		trusted = !w.stale && w.polling == nil
		c.mu.Unlock()
	}
	if trusted {
		return nil
	} else if c.fixed { // it will never be made again
		c.mustRefresh()
		return nil
	}
	return c.refresh()
}

// watch starts keeping the covers in place.
func (c *covers) watch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.startWatching()
}

// rest gives back the inotify instance, or stops polling.
func (c *covers) rest() {
	c.readEvents() // for what was bumped
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &c.watcher
	if w.polling != nil {
		close(w.polling)
	}
	if w.file != nil {
		go w.file.Close() // which waits for the kernel, and for a reader that may want mu
	}
	*w = watcher{resting: true}
}

// startWatching needs mu.
func (c *covers) startWatching() {
	w := &c.watcher
	w.resting = false
	w.folders, w.paths, w.buffer = map[int32]string{}, map[string]bool{}, make([]byte, 8<<10)
	for _, p := range c.pins {
		w.paths[p.path] = false
	}
	for _, cv := range c.list { // each before those below it
		for dir := path.Dir(cv.Path); dir != "/" && !w.paths[dir]; dir = path.Dir(dir) {
			w.paths[dir] = false
		}
		w.paths[cv.Path] = true
	}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		c.poll() // a user has only so many inotify instances
		return
	}
	if c.addWatches(); c.blind && !c.lenient {
		c.poll()
	}
	w.file = os.NewFile(uintptr(w.fd), "inotify")
	events, err := w.file.SyscallConn()
	if err != nil {
		c.poll()
		return
	}
	go func() {
		_ = events.Read(func(uintptr) bool { c.drain(); return false }) // returns only if closed
	}()
}

// addWatches watches the masks, and the folders above covers and pins.
func (c *covers) addWatches() {
	w := &c.watcher
	wanted := map[string]uint32{masksDir: unix.IN_OPEN}
	for name := range w.paths {
		wanted[path.Dir(name)] = unix.IN_CREATE | unix.IN_MOVED_TO
	}
	for _, p := range c.pins {
		wanted[path.Dir(p.path)] = unix.IN_CREATE | unix.IN_MOVED_TO
	}
	for dir, events := range wanted {
		if wd, err := unix.InotifyAddWatch(w.fd, dir, events|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW); err == nil {
			w.folders[int32(wd)] = dir
		} else if !gone(err) {
			c.poll()
		}
	}
}

func (c *covers) poll() {
	if c.watcher.polling != nil {
		return
	}
	stop := make(chan struct{})
	c.watcher.polling = stop
	go func() {
		for tick := time.Tick(pollInterval); ; {
			select {
			case <-tick:
				c.mustRefresh()
			case <-stop:
				return
			}
		}
	}()
}

// mustRefresh ends the sandbox rather than leave a secret uncovered.
func (c *covers) mustRefresh() {
	if err := c.refresh(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// drain handles the events that are waiting.
func (c *covers) drain() {
	for more := true; more; {
		var stale bool
		if stale, more = c.readEvents(); stale {
			c.mustRefresh()
		}
	}
}

func (c *covers) readEvents() (stale, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &c.watcher
	if w.file == nil {
		return false, false
	}
	n, err := unix.Read(w.fd, w.buffer)
	if err != nil {
		return false, false
	}
	for data := w.buffer[:n]; len(data) >= unix.SizeofInotifyEvent; {
		wd, mask := int32(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		base := string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00"))
		data = data[end:]

		name := path.Join(w.folders[wd], base)
		if _, matters := w.paths[name]; matters || mask&unix.IN_Q_OVERFLOW != 0 {
			stale = true
		} else if i, err := strconv.Atoi(strings.TrimSuffix(base, ".d")); err == nil && w.folders[wd] == masksDir && i >= 0 && i < len(c.list) {
			c.bumped[c.list[i].Path] = true
		} else if locked, ok := strings.CutSuffix(name, ".lock"); ok && w.paths[locked] {
			c.bumped[locked] = true // git writes a file by renaming a lock onto it
		}
	}
	if stale {
		w.stale = true
		c.addWatches() // a folder may be new
	}
	return stale, true
}

func (c *covers) takeBumped() []string {
	c.mu.Lock()
	watching := len(c.watcher.folders) > 0
	c.mu.Unlock()
	if watching {
		if stale, _ := c.readEvents(); stale {
			c.mustRefresh()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.bumped)
	return slices.Sorted(maps.Keys(c.bumped))
}
