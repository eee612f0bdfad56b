package snapshot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

func TestRescanSendsOnlyWhatChanged(t *testing.T) {
	h := newHost(t)
	h.write("a/b/edited", "old")
	h.write("a/b/same", "same")
	h.write("c/twin", "same")
	h.link("c/twin", "c/link")
	h.symlink("a", "symlink")
	settle()
	h.scan()
	if s := h.rescan(); len(s.sent) > 0 || s.newCache != nil {
		t.Errorf("with nothing changed, got %d objects and %d bytes of cache", len(s.sent), len(s.newCache))
	}
	h.write("a/b/edited", "new")
	if s := h.rescan(); len(s.sent) != 5 {
		t.Errorf("got %d objects, want a chunk, three listings and the root", len(s.sent))
	}
}

func TestEditsThatHideFromTimestamps(t *testing.T) {
	old := time.Unix(1e9, 0)
	for name, edit := range map[string]func(*host){
		"same size, mtime put back": func(h *host) {
			h.write("dir/file", "new")
			h.touch("dir/file", old)
		},
		"an older twin renamed over it": func(h *host) { h.rename("twin/file", "dir/file") },
		"its folder swapped for a twin": func(h *host) {
			h.rename("dir", "aside")
			h.rename("twin", "dir")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("dir/file", "old")
			h.write("twin/file", "new")
			for _, path := range []string{"dir/file", "twin/file", "dir", "twin"} {
				h.touch(path, old)
			}
			settle()
			h.scan()
			edit(h)
			h.touch("dir", old)
			h.requireSaved(h.rescan(), "dir/file", "new")
		})
	}
}

func (h *host) requireSaved(s *saved, path, content string) {
	h.t.Helper()
	requireEqual(h.t, path, h.entry(s, path).Extents, tree.Extent{Digest: tree.Sum([]byte(content)), Size: int64(len(content))})
}

func TestEditsRightAfterAScan(t *testing.T) {
	h := newHost(t)
	for letter := 'a'; letter <= 'z'; letter++ {
		h.write("file", string(letter))
		h.requireSaved(h.scan(), "file", string(letter))
	}
}

func TestRecentStampsProveNothing(t *testing.T) {
	for _, c := range []struct {
		name    string
		ctime   time.Time
		age     time.Duration
		trusted bool
	}{
		{"in the same tick", time.Unix(1e9, 5), 10 * time.Millisecond, false},
		{"ticks ago", time.Unix(1e9, 5), 50 * time.Millisecond, true},
		{"in the future", time.Unix(1e9, 5), -time.Hour, false},
		{"whole seconds, in the same tick", time.Unix(1e9, 0), 2 * time.Second, false},
		{"whole seconds, ticks ago", time.Unix(1e9, 0), 3 * time.Second, true},
		{"no ctime at all", time.Unix(0, 0), time.Hour, false},
	} {
		st := &status{ctime: c.ctime.UnixNano()}
		if got := stampOf(st, c.ctime.Add(c.age)).vouchesFor(st); got != c.trusted {
			t.Errorf("%s: trusted is %v", c.name, got)
		}
	}
}

// mapFile returns a shared mapping whose descriptor is already closed.
func (h *host) mapFile(path string) []byte {
	file, err := os.OpenFile(h.abs(path), os.O_RDWR, 0)
	expect.OK(h.t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(h.stat(path).Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	expect.OK(h.t, err)
	expect.OK(h.t, file.Close())
	h.t.Cleanup(func() { expect.OK(h.t, unix.Munmap(mapped)) })
	return mapped
}

// inMemory returns a host whose workspace is on tmpfs.
func inMemory(t *testing.T) *host {
	dir, err := os.MkdirTemp("/dev/shm", "redoubt-test-")
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, os.RemoveAll(dir)) })
	return newHostAt(t, dir)
}

func TestWritesThroughAMapping(t *testing.T) {
	t.Run("made before the scan", func(t *testing.T) {
		h := newHost(t)
		var fs unix.Statfs_t
		if expect.OK(t, unix.Statfs(h.dir, &fs)); fs.Type == unix.OVERLAYFS_SUPER_MAGIC {
			h = inMemory(t) // an overlay hides the mapping: a stated limit
		}
		h.write("db", "one")
		mapped := h.mapFile("db")
		copy(mapped, "two")
		settle()
		h.scan()
		copy(mapped, "six")
		h.requireSaved(h.scan(), "db", "six")
	})
	for name, h := range map[string]func(*testing.T) *host{
		"made after the scan":           func(t *testing.T) *host { return newHost(t) },
		"made after the scan, on tmpfs": inMemory,
	} {
		t.Run(name, func(t *testing.T) {
			h := h(t)
			h.write("db", "one")
			settle()
			h.scan()
			mapped := h.mapFile("db")
			copy(mapped, bytes.ToUpper(mapped)) // reading first spares tmpfs the write fault
			h.requireSaved(h.scan(), "db", "ONE")
		})
	}
}

func TestGroupsFollowTheNames(t *testing.T) {
	h := newHost(t)
	h.write("a/file", "text")
	h.link("a/file", "a.b/file")
	h.link("a/file", "z/file")
	for _, c := range []struct {
		edit func()
		want string
	}{
		{func() {}, "a.b/file"}, // '.' sorts before '/'
		{func() { h.rename("a.b", "m") }, "a/file"},
		{func() { h.params.Exclude = []string{"a"} }, "m/file"},
		{func() { expect.OK(t, os.Rename(h.abs("m"), t.TempDir()+"/outside")) }, ""},
	} {
		c.edit()
		settle()
		if got := h.entry(h.rescan(), "z/file").Group; got != c.want {
			t.Fatalf("group is %q, want %q", got, c.want)
		}
	}
}

func TestALargeCacheIsRenewedOnlyWhenThatPays(t *testing.T) {
	h := newHost(t)
	for i := range 3000 {
		h.write(fmt.Sprintf("many/%d/%s%d", i/30, strings.Repeat("n", 240), i), "")
	}
	h.write("file", "old")
	renewed := func() bool {
		settle()
		return h.rescan().newCache != nil
	}
	renewed()
	for _, text := range []string{"new", "old", "two"} {
		if h.write("file", text); renewed() {
			t.Fatal("renewed for one small edit")
		}
		h.requireSaved(h.scan(), "file", text)
	}
	if h.write("file", noise(0, len(h.cache))); !renewed() {
		t.Error("not renewed, though every later scan would read a large file")
	}
	for i := range 20 {
		h.write(fmt.Sprint("empty", i), "")
	}
	if !renewed() {
		t.Error("not renewed, though every later scan would open many files")
	}
	if expect.OK(t, os.RemoveAll(h.abs("many"))); !renewed() {
		t.Error("not renewed, though most of it is about folders that are gone")
	}
}

func appendChecksum(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func TestADamagedCacheIsIgnored(t *testing.T) {
	h := newHost(t)
	h.write("dir/file", "text")
	settle()
	want := h.scan()
	damaged := [][]byte{
		[]byte("garbage"),
		appendChecksum([]byte(cacheMagic + "\xff")),
		appendChecksum(bytes.Replace(h.cache[:len(h.cache)-4], []byte("1\n"), []byte("0\n"), 1)),
	}
	for i := range h.cache {
		flipped := bytes.Clone(h.cache)
		flipped[i] ^= 1
		damaged = append(damaged, flipped, h.cache[:i])
	}
	for _, cache := range damaged {
		got, err := h.tryScan(cache)
		expect.OK(t, err)
		if got.Root != want.Root || len(got.sent) != len(want.sent) || got.newCache == nil {
			t.Fatalf("cache %q was believed", cache)
		}
	}
}
