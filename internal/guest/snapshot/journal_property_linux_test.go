package snapshot

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// rearrange makes a change that edit does not. It may well fail, and change nothing.
func (e *editor) rearrange(outside string) {
	dirs := []string{outside}
	e.each(func(path string, info fs.FileInfo) {
		if info.IsDir() { // never a link, which could lead anywhere
			dirs = append(dirs, e.abs(path))
		}
	})
	name := func() string { return filepath.Join(pick(e, dirs...), pick(e, "a", "b", "a.b")) }
	switch from, to := name(), name(); e.IntN(6) {
	case 0:
		_ = unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE)
	case 1:
		_ = unix.Mknod(to, unix.S_IFSOCK|0o600, 0)
	case 2:
		if os.RemoveAll(to) == nil && os.MkdirAll(to+"/a/b", 0o755) == nil {
			_ = os.WriteFile(to+"/a/b/a", []byte("deep"), 0o644)
		}
	default:
		_ = unix.Rename(from, to)
	}
}

// followEdits compares the journal with a full scan, through edits and restores.
// It returns how many of the scans the journal served.
func (h *host) followEdits(e *editor, rounds int) (served int) {
	outside, earlier := h.t.TempDir(), []*saved{h.follow()}
	h.t.Cleanup(func() { makeWritable(outside) })
	for range rounds {
		switch e.IntN(12) {
		case 0:
			if e.unlinked {
				h.params.Hidden = pick(e, nil, wire.Texts{"a/b"}, wire.Texts{"b", "a/a"})
			}
		case 1:
			present := h.follow()
			expect.OK(h.t, h.apply(h.plan(present, pick(e, earlier...), present, rewind.Options{}).Steps))
		case 2:
			settle()
			h.follow()
		}
		// A link that is made, written through and removed between two scans leaves no
		// trace. So where there are links, there is a scan after each edit.
		for range 1 + e.IntN(4) {
			if e.IntN(3) == 0 && e.unlinked {
				e.rearrange(outside)
			} else {
				e.edit(1)
			}
			if !e.unlinked {
				break
			}
		}
		if earlier = append(earlier, h.follow()); h.base.Full == "" {
			served++
		}
	}
	return served
}

func followSeeds(t *testing.T, start func(*testing.T, *editor) *host) {
	const rounds = 40
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			e := &editor{Rand: rand.New(rand.NewPCG(seed, 1)), unlinked: seed%4 != 0}
			h := start(t, e)
			if served := h.followEdits(e, rounds); served < rounds/4 || e.unlinked && served < rounds {
				t.Errorf("the journal served %d of %d scans", served, rounds)
			}
		})
	}
}

func populated(t *testing.T, e *editor) *host {
	h := newHost(t)
	if e.files = h.files; e.unlinked { // a link in what is left out is one from outside
		h.params.Exclude = wire.Texts{"**/a b"}
	}
	for _, path := range []string{"a/a/a", "a/b/a", "a/b/b", "a/a b/a", "b/a/a/a", "b/b"} {
		h.write(path, path)
	}
	e.edit(15)
	return h
}

func TestInotifyAgreesWithAFullScan(t *testing.T) { followSeeds(t, populated) }

// withMounts reports whether the test may mount. If not, it has run it again where it may.
func withMounts(t *testing.T) bool {
	const variable = "REDOUBT_TEST_MOUNTS"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), variable+"=1"), &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

// fork returns an overlay whose lower layer is a restored copy of the workspace.
func (h *host) fork() *host {
	t, origin := h.t, h.scan()
	lower, layers := newHost(t), t.TempDir()
	lower.objects, lower.disposable = h.objects, true
	lower.restore(origin)
	for _, name := range []string{"upper", "work", "merged"} {
		expect.OK(t, os.Mkdir(layers+"/"+name, 0o755))
	}
	expect.OK(t, unix.Mount("overlay", layers+"/merged", "overlay", 0,
		fmt.Sprintf("userxattr,lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", lower.dir, layers)))
	upper, err := unix.Open(layers+"/upper", unix.O_PATH|unix.O_CLOEXEC, 0)
	expect.OK(t, err)
	t.Cleanup(func() { release(upper); expect.OK(t, unix.Unmount(layers+"/merged", unix.MNT_DETACH)) })
	before := lower.picture()
	t.Cleanup(func() { lower.requirePicture(before) })

	fork := newHostAt(t, layers+"/merged")
	fork.guest.Overlay(upper, origin.Root)
	fork.objects, fork.params, fork.base = h.objects, h.params, origin
	return fork
}

func TestOverlays(t *testing.T) {
	if !withMounts(t) {
		return
	}
	t.Run("agree with a full scan", func(t *testing.T) {
		followSeeds(t, func(t *testing.T, e *editor) *host {
			fork := populated(t, e).fork()
			e.files = fork.files
			return fork
		})
	})
	t.Run("are restored exactly", func(t *testing.T) {
		e := &editor{Rand: rand.New(rand.NewPCG(1, 2)), unlinked: true}
		h := populated(t, e).fork()
		e.files, h.params.Exclude = h.files, nil
		first, want := h.follow(), h.picture()
		for range 10 {
			e.edit(10)
			h.restore(first)
			h.requirePicture(want)
			h.followBy("")
		}
	})
	t.Run("start with no scan", func(t *testing.T) {
		h := newHost(t)
		h.params.Hidden = wire.Texts{".env"}
		h.write(".env", "dummy")
		h.write("d/f", "1")
		h = h.fork()
		h.params.Hidden = nil
		settle()
		if s := h.followBy(""); len(s.sent) != 2 || h.asked != 1 {
			t.Errorf("it asked for %d listings, and sent %d objects", h.asked, len(s.sent))
		}
		h.requireDiffers(false)
		h.requireMappedWritesSeen()
	})
	t.Run("do not let the stat cache vouch for a mapped file", func(t *testing.T) {
		h := newHost(t)
		h.write("f", "data")
		h = h.fork()
		data := h.mapFile("f")
		for range 2 {
			data[0]++
			settle()
			h.rescan()
		}
	})
}

func TestAMountInTheWorkspaceMakesScansFull(t *testing.T) {
	if !withMounts(t) {
		return
	}
	h := newHost(t)
	h.mkdir("mounted")
	expect.OK(t, unix.Mount("tmpfs", h.abs("mounted"), "tmpfs", 0, ""))
	t.Cleanup(func() { expect.OK(t, unix.Unmount(h.abs("mounted"), unix.MNT_DETACH)) })
	h.follow()
	h.requireDiffers(true)
	h.followBy(wire.FullUnreported)
}
