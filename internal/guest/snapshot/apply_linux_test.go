package snapshot

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestEverythingComesBack(t *testing.T) {
	h := newHost(t)
	for _, path := range []string{".git/HEAD", "vendor/lib/.git/HEAD", "ignored.o", "\xff\xfe/caf\xe9", "sealed/in/file", "to-folder", "to-file/x"} {
		h.write(path, path)
	}
	for i := range 2 * fewSteps {
		h.write(fmt.Sprint("many/", i), "")
	}
	h.write(".gitignore", "*.o")
	h.mkdir("empty")
	h.link("ignored.o", "sealed/link")
	h.symlink("nowhere", "symlink")
	h.mknod("fifo", unix.S_IFIFO)
	for path, mode := range map[string]uint32{"ignored.o": 0o6755, "empty": 0o3775, "sealed/in/file": 0o444, "sealed/in": 0o500, "sealed": 0o555} {
		h.chmod(path, mode)
	}
	for _, path := range []string{".", "symlink", "fifo", "sealed", "to-folder"} {
		h.touch(path, time.Unix(1234567890, 123456789))
	}
	full, want := h.scan(), h.picture()

	entries, err := os.ReadDir(h.dir)
	expect.OK(t, err)
	for _, e := range entries {
		h.remove(e.Name())
	}
	h.write("to-folder/x", "")
	h.write("to-file", "")
	bare, wantBare := h.scan(), h.picture()

	h.restore(full)
	h.requirePicture(want)
	h.restore(bare)
	h.requirePicture(wantBare)
}

func TestUnsavedBytesAreNeverDestroyed(t *testing.T) {
	disguised := func(path, content string, offset int64) func(*host) {
		return func(h *host) {
			mtime := h.stat(path).Mtim
			h.writeAt(path, content, offset)
			h.touch(path, time.Unix(mtime.Unix()))
		}
	}
	replaced := func(path string, by func(h *host)) func(*host) {
		return func(h *host) { h.remove(path); by(h) }
	}
	for name, c := range map[string]struct {
		path string
		edit func(*host)
	}{
		"file to overwrite":   {"changed", disguised("changed", "N", 0)},
		"file to remove":      {"added", disguised("added", "N", 0)},
		"appended":            {"added", disguised("added", "more", 3)},
		"written in a hole":   {"sparse", disguised("sparse", "x", 5*blockSize)},
		"name to link over":   {"second", disguised("second", "N", 0)},
		"free name for file":  {"removed", func(h *host) { h.write("removed", "mine") }},
		"free name for dir":   {"removed dir", func(h *host) { h.write("removed dir", "mine") }},
		"file in dir to drop": {"added dir", func(h *host) { h.write("added dir/mine", "mine") }},
		"file became dir":     {"added", replaced("added", func(h *host) { h.mkdir("added") })},
		"dir became file":     {"added dir", replaced("added dir", func(h *host) { h.write("added dir", "mine") })},
		"symlink moved":       {"symlink", replaced("symlink", func(h *host) { h.symlink("mine", "symlink") })},
	} {
		for variant, open := range map[string]func(int) (int, error){"unnamed": openUnnamed, "in place": withoutTmpfile} {
			t.Run(name+", "+variant, func(t *testing.T) {
				h := newHost(t)
				h.guest.openUnnamed = open
				for _, path := range []string{"changed", "removed", "first"} {
					h.write(path, "old")
				}
				h.link("first", "second")
				h.mkdir("removed dir")
				target := h.scan()
				for _, path := range []string{"removed", "removed dir", "second"} {
					h.remove(path)
				}
				for _, path := range []string{"changed", "added", "second"} {
					h.write(path, "new")
				}
				h.mkdir("added dir")
				h.writeAt("sparse", "end", 20*blockSize)
				h.symlink("new", "symlink")
				steps := h.stepsTo(target)

				c.edit(h)
				before := h.picture()
				requireFault(t, h.apply(steps), fault.Conflict, fmt.Sprintf("%q", c.path))
				after := h.picture()
				for path := range before {
					if policy.Within(c.path, path) && after[path] != before[path] {
						t.Errorf("%q was touched", path)
					}
				}
			})
		}
	}
}

func TestApplyFollowsNoSymlink(t *testing.T) {
	h, outside := newHost(t), newFiles(t, t.TempDir())
	h.write("dir/file", "old")
	target := h.scan()
	h.write("dir/file", "new")
	h.chmod("dir", 0o700)
	steps := h.stepsTo(target)

	outside.write("file", "new")
	want := outside.picture()
	h.remove("dir")
	h.symlink(outside.dir, "dir")
	for _, step := range steps {
		if step.Path != "." {
			requireFault(t, h.apply([]tree.Step{step}), fault.Conflict)
		}
	}
	outside.requirePicture(want)
}

func TestMalformedStepsAreRefused(t *testing.T) {
	h := newHost(t)
	file, dir := &tree.Entry{Kind: tree.File}, &tree.Entry{Kind: tree.Dir}
	steps := []tree.Step{
		{Op: '?', Change: tree.Change{Path: "a", New: file}},
		{Op: tree.OpRemove, Change: tree.Change{Path: "a"}},
		{Op: tree.OpRemove, Change: tree.Change{Path: ".", Old: dir}},
		{Op: tree.OpCreate, Change: tree.Change{Path: "a", New: &tree.Entry{Kind: tree.Omitted}}},
		{Op: tree.OpCreate, Change: tree.Change{Path: "a", Old: dir, New: file}},
		{Op: tree.OpLink, Change: tree.Change{Path: "a", New: file}, Source: "../b"},
	}
	for _, path := range []string{"", "..", "../a", "a/../b", "a//b", "a/", h.abs("a")} {
		steps = append(steps, tree.Step{Op: tree.OpCreate, Change: tree.Change{Path: path, New: file}})
	}
	want := h.picture()
	for _, step := range steps {
		requireFault(t, h.apply([]tree.Step{step}), fault.Invalid)
	}
	h.requirePicture(want)
}

func TestSocketsGiveWay(t *testing.T) {
	h := newHost(t)
	h.write("file", "text")
	target, want := h.scan(), h.picture()
	h.remove("file")
	h.mknod("file", unix.S_IFSOCK)
	h.mknod("run/server.sock", unix.S_IFSOCK)
	h.chmod("run", 0o500)
	h.restore(target)
	h.requirePicture(want)
}

func TestWhatIsOmittedIsLeftAlone(t *testing.T) {
	h := newHost(t)
	h.params.Exclude = []string{"**/*.log"}
	target := h.scan()
	h.write("new/deep/debug.log", "kept")
	h.write("new/deep/file", "dropped")
	h.restore(target)
	h.params.Exclude = nil
	requireEqual(t, "paths", h.paths(h.scan()), "new", "new/deep", "new/deep/debug.log")
}

// edited returns the steps that take a file in a read-only folder back to a
// version far larger than the connection buffers.
func edited(h *host) (steps []tree.Step, target *saved) {
	h.write("dir/file", noise(1, 6<<20))
	h.chmod("dir", 0o500)
	target = h.scan()
	h.write("dir/file", "new")
	return h.stepsTo(target), target
}

func fullDisk(fd int, data []byte, offset int64) (int, error) {
	if offset > 0 {
		return 0, unix.ENOSPC
	}
	return unix.Pwrite(fd, data[:100], offset)
}

func TestAFullDiskKeepsTheOldFile(t *testing.T) {
	h := newHost(t)
	h.guest.pwrite = fullDisk
	steps, _ := edited(h)
	want := h.picture()
	requireFault(t, h.apply(steps), fault.NoSpace, "dir/file")
	h.requirePicture(want)
}

func TestADamagedChunkIsNotWritten(t *testing.T) {
	h := newHost(t)
	steps, _ := edited(h)
	want := h.picture()
	h.objects[steps[0].New.Extents[1].Digest][0] ^= 1
	requireFault(t, h.apply(steps), fault.Damaged, "dir/file")
	h.requirePicture(want)
}

func TestAPartialFileIsMarkedAndResumed(t *testing.T) {
	h := newHost(t)
	h.guest.openUnnamed, h.guest.pwrite = withoutTmpfile, fullDisk
	steps, target := edited(h)
	base := h.scan()
	requireFault(t, h.apply(steps), fault.NoSpace)
	present := h.scan()
	if mode := h.entry(present, "dir/file").Mode; mode != tree.PartialMode {
		t.Errorf("the partial file has mode %o", mode)
	}
	h.guest.pwrite = unix.Pwrite
	expect.OK(t, h.apply(h.plan(base, target, present, rewind.Options{Resume: true}).Steps))
	if h.scan().Root != target.Root {
		t.Error("the restore was not finished")
	}
}

func TestNoTemporaryNameAppears(t *testing.T) {
	h := newHost(t)
	steps, _ := edited(h)
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	expect.OK(t, err)
	defer release(watch)
	_, err = unix.InotifyAddWatch(watch, h.abs("dir"), unix.IN_CREATE|unix.IN_MOVED_TO)
	expect.OK(t, err)
	expect.OK(t, h.apply(steps))

	events := make([]byte, 4096)
	n, err := unix.Read(watch, events)
	expect.OK(t, err)
	if names := strings.TrimRight(string(events[unix.SizeofInotifyEvent:n]), "\x00"); names != "file" {
		t.Errorf("these appeared in the folder: %q", names)
	}
}

func TestALinkAcrossMountsBecomesACopy(t *testing.T) {
	h, other := newHost(t), inMemory(t)
	h.write("source", noise(1, 2<<20))
	other.write("copy", "old")
	step := &tree.Step{Op: tree.OpLink, Source: "source", Change: tree.Change{
		Old: other.entry(other.scan(), "copy"), New: h.entry(h.scan(), "source"),
	}}
	root, err := h.guest.open()
	expect.OK(t, err)
	defer release(root)
	dir, err := other.guest.open()
	expect.OK(t, err)
	defer release(dir)

	a := &applier{Workspace: h.guest, root: root, disk: newFlusher(wire.ApplyParams{Steps: 1})}
	expect.OK(t, a.link(dir, "copy", step))
	if other.read("copy") != h.read("source") {
		t.Error("the copy differs from its source")
	}
}
