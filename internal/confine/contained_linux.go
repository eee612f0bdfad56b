package confine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

const (
	// A contained guest shares its limits with the commands. It runs on few threads, and starts
	// those early: once a fork bomb has taken every place, to need one more would end it.
	containedProcs, spareThreads = 4, 16
	// guestMemory is what a guest that keeps the memory limit itself leaves for its own use.
	guestMemory = 32 << 20
)

// Shield is the first thing that a contained guest does.
func Shield() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("the guest must be process 1, not %d", os.Getpid())
	}
	procfs.TagByLimit()
	runtime.GOMAXPROCS(min(runtime.NumCPU(), containedProcs))
	return shieldSelf()
}

// EnterContainer is Enter for a contained guest. The mounts are there already, so it only checks them.
func EnterContainer(setup Setup) (*Sandbox, error) {
	reserveThreads()
	box := &Sandbox{Unenforced: setup.Unenforced, contained: true, detached: func() error { return nil }}
	if memory := setup.Contained.Memory; memory > 0 {
		if box.oom = openOOMCounter(); box.oom == nil {
			box.Unenforced.Memory = policy.Size(max(memory-guestMemory, memory/2))
		}
	}
	if err := cmp.Or(checkWorkspace(setup.Plan.Workspace), checkSources(setup.Contained.Sources)); err != nil {
		return nil, err
	}
	if err := box.furnishContainer(setup.Plan); err != nil {
		return nil, fmt.Errorf("fill %s: %w", view.OwnDir, err)
	}
	root, err := openPath(unix.AT_FDCWD, "/")
	if err != nil {
		return nil, err
	}
	id, err := identify(root)
	if err != nil {
		return nil, err
	}
	box.covers = &covers{root: root, bumped: map[string]bool{}, fixed: true, lenient: setup.Contained.KeepUncovered, blind: !id.known}
	for _, m := range setup.Plan.Covers() {
		box.covers.list = append(box.covers.list, cover{Mount: m})
	}
	if box.covers.watcher.resting = setup.Kept; !setup.Kept && len(box.covers.list) > 0 {
		box.covers.watch()
	}
	box.uncovered = &uncovered{workspace: setup.Plan.Workspace}
	ready, restricted := make(chan struct{}), make(chan error, 1)
	close(ready)
	box.spawner = newSpawner(setup, box, nil)
	go box.spawner.serve(ready, restricted)
	return box, cmp.Or(<-restricted, box.covers.refresh())
}

// reserveThreads makes the runtime start some, which it then keeps.
func reserveThreads() {
	var locked, done sync.WaitGroup
	locked.Add(spareThreads)
	for range spareThreads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}

func checkWorkspace(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if info, statErr := os.Stat(dir); cmp.Or(err, statErr) != nil || !info.IsDir() {
		return fault.New(fault.Invalid, "the image has no folder %s that its user can reach", dir).WithHint("name one that it has")
	} else if resolved != dir {
		return fault.New(fault.Invalid, "in the image, %s leads through a link to %s", dir, resolved).WithHint("use a path that has no link in it")
	}
	return nil
}

// checkSources notices an engine on another machine, and a link that was put in a source's place since the host looked.
func checkSources(sources []Source) error {
	for _, source := range sources {
		var st unix.Stat_t
		if err := unix.Stat(source.Path, &st); errors.Is(err, unix.EACCES) {
			continue // nor can any command reach it
		} else if err != nil || st.Dev != source.Device || st.Ino != source.Inode {
			return fault.New(fault.Conflict, "what the container has at %s is not the file that Redoubt meant", source.Path).
				WithHint("try again if it has just been replaced; otherwise run Redoubt on the engine's own machine")
		}
	}
	return nil
}

// furnishContainer makes the plan's files, links and sockets. No command has run yet.
func (s *Sandbox) furnishContainer(plan view.Plan) (err error) {
	if policy.Within(view.OwnDir, plan.Home) {
		if err := os.MkdirAll(plan.Home, 0o700); err != nil {
			return err
		}
	}
	for _, file := range plan.Files {
		text := []byte(file.Text)
		for _, name := range file.After {
			if before, err := os.ReadFile(name); err == nil {
				text = append(append(before, '\n'), text...)
				break
			}
		}
		if err := cmp.Or(os.MkdirAll(path.Dir(file.Path), 0o755), os.WriteFile(file.Path, text, 0o644)); err != nil {
			return err
		}
	}
	for _, link := range plan.Links {
		if err := os.Symlink(link.Target, link.Path); err != nil {
			return err
		}
	}
	if s.Sockets, err = unixSockets(len(plan.Sockets)); err != nil {
		return err
	}
	for i, socket := range plan.Sockets {
		if err := cmp.Or(unix.Bind(s.Sockets[i], &unix.SockaddrUnix{Name: socket.Path}), unix.Listen(s.Sockets[i], unix.SOMAXCONN)); err != nil {
			return err
		}
	}
	return nil
}

// verify is apply for a cover that the container's runtime has mounted, and that nobody can mount again.
func (c *covers) verify(cv *cover, target int, id identity) error {
	if c.blind {
		var st unix.Stat_t
		if err := unix.Fstat(target, &st); err != nil {
			return err
		}
		now := [2]uint64{st.Dev, st.Ino}
		cv.first = cmp.Or(cv.first, now)
		id.root = now == cv.first
	}
	if id.root || c.lenient {
		return nil
	}
	return fault.New(fault.Conflict, "the host has replaced %s, which a container cannot cover again; to go on without, accept the downgrade %s",
		cv.Path, policy.LostCovers)
}

// spawnTagged starts a command with the next tag, and offers it to the kernel's killer ahead of the guest.
func (s *Sandbox) spawnTagged(spawn func() (*Process, error)) (*Process, error) {
	s.tagging.Lock()
	defer s.tagging.Unlock()
	tag, err := procfs.NextTag()
	if err != nil {
		return nil, fmt.Errorf("tag the command: %w", err)
	}
	defer procfs.DropTag()
	p, err := spawn()
	if err == nil {
		p.Tag = tag
		s.Rank(p.Group)
	}
	return p, err
}

// Rank gives a process a command's usual place in the order of killing for want of memory.
func (s *Sandbox) Rank(pid int) {
	score := []byte("999")
	if !s.contained {
		score, _ = os.ReadFile("/proc/self/oom_score_adj")
	}
	_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", score, 0) // it may have ended
}

// openOOMCounter returns nil unless the container's cgroup counts its kills, and kills one process at a time.
func openOOMCounter() *os.File {
	const dir = "/sys/fs/cgroup/"
	if group, _ := os.ReadFile(dir + "memory.oom.group"); len(group) > 0 && group[0] == '1' {
		return nil
	}
	for _, name := range []string{"memory.events", "memory/memory.oom_control"} {
		if f, err := os.Open(dir + name); err == nil {
			return f
		}
	}
	return nil
}

// OOMKills counts the processes that the kernel has killed at a container's memory limit.
func (s *Sandbox) OOMKills() int64 {
	if s.oom == nil {
		return 0
	}
	return procfs.Count(s.oom, "oom_kill")
}

// Contained reports whether the sandbox is a container.
func (s *Sandbox) Contained() bool { return s.contained }
