package snapshot

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (h *host) answer(s *wire.Stream, question []byte) error {
	var asked wire.Asked
	expect.OK(h.t, json.Unmarshal(question, &asked))
	for _, path := range asked.Folders {
		e, encoded := h.base.root, []byte(nil)
		if path != "." {
			e = h.entry(h.base, path)
		}
		if h.asked++; e.Is(tree.Dir) {
			encoded = h.objects[e.Listing]
		}
		expect.OK(h.t, s.Queue(wire.Object, encoded))
	}
	if asked.Cache {
		expect.OK(h.t, s.SendPieces(wire.Cache, h.cache))
	}
	return s.Send(wire.End, nil)
}

// tryFollow scans by the journal, and commits nothing.
func (h *host) tryFollow() (*saved, error) {
	p := h.params
	if p.Journal = true; h.base != nil {
		p.Base = &wire.Baseline{ScanResult: h.base.ScanResult, Hidden: h.base.params.Hidden, Exclude: h.base.params.Exclude}
	}
	return h.tryScanWith(p, nil)
}

// follow scans by the journal, and checks that against a scan that knows nothing.
func (h *host) follow() *saved {
	h.t.Helper()
	clean := h.base != nil && !h.guest.Differs(h.base.Root) && fmt.Sprint(h.params.Hidden, h.params.Exclude) == fmt.Sprint(h.base.params.Hidden, h.base.params.Exclude)
	got, err := h.tryFollow()
	expect.OK(h.t, err)
	h.requireStored(got.root)
	want, err := h.tryScan(nil)
	expect.OK(h.t, err)
	if want.Full = got.Full; fmt.Sprint(got.ScanResult) != fmt.Sprint(want.ScanResult) {
		changes, _ := h.load().Diff(got.root, want.root)
		for _, c := range changes {
			h.t.Logf("%q is %+v, want %+v", c.Path, c.Old, c.New)
		}
		h.t.Fatalf("by the journal: %v\nby a full scan: %v", got.ScanResult, want.ScanResult)
	}
	if clean && got.Root != h.base.Root {
		h.t.Fatalf("the journal knew of no change, yet %q differ", h.changed(h.base, got))
	}
	if h.base = got; got.newCache != nil {
		h.cache = got.newCache
	}
	return got
}

// followBy is follow, for a scan that is full for that reason, or with "" is not.
func (h *host) followBy(full string) *saved {
	h.t.Helper()
	s := h.follow()
	if s.Full != full {
		h.t.Fatalf("the reason for a full scan is %q, want %q", s.Full, full)
	}
	return s
}

func (h *host) requireDiffers(want bool) {
	h.t.Helper()
	if got := h.guest.Differs(h.base.Root); got != want {
		h.t.Fatalf("the journal says that there may be changes: %t, want %t", got, want)
	}
}

func TestTheJournalLooksOnlyAtWhatChanged(t *testing.T) {
	h := newHost(t)
	h.params.Exclude = wire.Texts{"build"}
	for i := range 30 {
		h.write(fmt.Sprintf("%d/sub/%d", i%10, i), fmt.Sprint(i))
	}
	h.write("build/out", "1")
	h.follow()
	h.read("1/sub/1")
	h.write("build/out", "2")
	h.requireDiffers(false)

	h.write("3/sub/3", "edited")
	h.requireDiffers(true)
	if s := h.followBy(""); len(s.sent) != 5 || h.asked != 3 || s.newCache != nil {
		t.Errorf("it asked for %d listings, and sent %d objects and %d bytes of cache", h.asked, len(s.sent), len(s.newCache))
	}
	h.requireDiffers(false)

	// Links that are all new can be grouped without a search.
	h.write("new/a", "twin")
	h.link("new/a", "b")
	h.followBy("")

	outside := t.TempDir() + "/moved"
	expect.OK(t, os.Rename(h.abs("5"), outside))
	h.followBy("")
	expect.OK(t, os.WriteFile(outside+"/sub/5", nil, 0o644))
	h.requireDiffers(false)
}

func TestWhenTheJournalGivesUp(t *testing.T) {
	for name, c := range map[string]struct {
		disturb    func(*host)
		full, next string
	}{
		"a link to an old file": {func(h *host) { h.link("d/f", "a") }, wire.FullLinks, ""},
		"another scope":         {func(h *host) { h.params.Exclude = wire.Texts{"d"} }, wire.FullScope, ""},
		"a scan that was not committed": {func(h *host) {
			h.write("d/f", "lost?")
			_, err := h.tryFollow()
			expect.OK(h.t, err)
			h.requireDiffers(true)
		}, wire.FullNoBase, ""},
		"too few watches": {func(h *host) {
			h.guest.journal.mu.Lock()
			defer h.guest.journal.mu.Unlock()
			h.guest.journal.notifier.addWatch = func(int, string, uint32) (int, error) { return -1, unix.ENOSPC }
			h.write("new/f", "1")
		}, "", wire.FullNoWatches},
		"a full queue": {func(h *host) {
			text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
			expect.OK(h.t, err)
			limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
			if limit > 1<<17 {
				testmain.Missing(h.t, "this machine's queue is too long to fill")
			}
			h.guest.journal.mu.Lock()
			defer h.guest.journal.mu.Unlock()
			for i := range limit {
				h.chmod([]string{"d", "d/f"}[i%2], 0o755)
			}
			h.write("unheard", "1")
		}, wire.FullOverflow, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.write("d/f", "1")
			h.follow()
			c.disturb(h)
			h.followBy(c.full)
			h.requireDiffers(c.next != "")
			h.write("new/g", "2")
			h.followBy(c.next)
		})
	}
}

func TestTheJournalKeepsToTheLimits(t *testing.T) {
	for name, grow := range map[string]func(*host){
		"files":   func(h *host) { h.write("d/fourth", "") },
		"folders": func(h *host) { h.mkdir("d/2/3/4") },
		"bytes":   func(h *host) { h.write("a", noise(2, 60_000)) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.params.MaxFiles, h.params.MaxSize = 3, 100_000
			h.write("a", "")
			h.write("d/b", noise(1, 60_000))
			h.follow()
			h.write("d/b", noise(3, 60_000))
			h.write("d/third", "")
			h.followBy("")
			grow(h)
			_, err := h.tryFollow()
			if _, want := h.tryScan(nil); !fault.Is(err, fault.TooLarge) || err.Error() != want.Error() {
				t.Errorf("got %v, want %v", err, want)
			}
		})
	}
}

func (h *host) mapOpen(file *os.File) []byte {
	data, err := unix.Mmap(int(file.Fd()), 0, 4, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	expect.OK(h.t, err)
	return data
}

// requireMappedWritesSeen writes through mappings in each way that leaves no event.
func (h *host) requireMappedWritesSeen() {
	const path = "d/new\nline"
	h.guest.Processes = func() []int { return []int{os.Getpid()} }
	h.write(path, "data")
	rest := func() {
		h.t.Helper()
		h.follow()
		settle()
		h.followBy("")
	}
	write := func(data []byte) {
		h.t.Helper()
		data[0]++
		h.requireDiffers(true)
		rest()
	}
	rest()
	open := func() *os.File {
		file, err := os.OpenFile(h.abs(path), os.O_RDWR, 0)
		expect.OK(h.t, err)
		return file
	}
	file := open()
	data := h.mapOpen(file)
	expect.OK(h.t, file.Close())
	write(data)
	write(data)
	var fs unix.Statfs_t
	if expect.OK(h.t, unix.Statfs(os.TempDir(), &fs)); fs.Type == unix.EXT4_SUPER_MAGIC && !strings.HasPrefix(h.dir, "/dev/shm") {
		h.requireDiffers(false) // a mapping alone costs nothing
	}
	data[0]++
	expect.OK(h.t, unix.Munmap(data))
	rest()

	file = open()
	defer file.Close()
	rest()
	data = h.mapOpen(file)
	data[1] = data[0] + 1
	expect.OK(h.t, unix.Munmap(data))
	h.requireDiffers(true)
	rest()
}

func TestTheJournalSeesWritesThroughMappings(t *testing.T) {
	t.Run("disk", func(t *testing.T) { newHost(t).requireMappedWritesSeen() })
	t.Run("tmpfs", func(t *testing.T) { inMemory(t).requireMappedWritesSeen() })
}

func TestAFullScanCatchesWhatTheJournalCannotSee(t *testing.T) {
	h := newHost(t)
	h.write("linked", "data")
	h.write("mapped", "data")
	outside := t.TempDir() + "/link"
	expect.OK(t, os.Link(h.abs("linked"), outside))
	data := h.mapFile("mapped") // by a process that is not the sandbox's
	data[0]++
	settle()
	before := h.follow()
	data[0]++
	expect.OK(t, os.WriteFile(outside, []byte("else"), 0o644))
	h.requireDiffers(false)

	p := h.params
	p.Journal, p.Full = true, true
	after, err := h.tryScanWith(p, h.cache)
	expect.OK(t, err)
	requireEqual(t, "changed", h.changed(before, after), "linked", "mapped")
}

func TestARestoreDoesNotGoByTheJournal(t *testing.T) {
	h := newHost(t)
	h.write("f", "one")
	outside := t.TempDir() + "/link"
	expect.OK(t, os.Link(h.abs("f"), outside))
	target := h.follow()
	h.write("f", "two")
	present := h.follow()
	expect.OK(t, os.WriteFile(outside, []byte("new"), 0o644))
	if err := h.apply(h.plan(present, target, present, rewind.Options{}).Steps); !fault.Is(err, fault.Conflict) || h.read("f") != "new" {
		t.Fatalf("got %v, and the file holds %q", err, h.read("f"))
	}
	present = h.followBy(wire.FullConflict)
	expect.OK(t, h.apply(h.plan(present, target, present, rewind.Options{}).Steps))
}

func TestAGuardedCallAndSettle(t *testing.T) {
	h := newHost(t)
	settleCall := func() error {
		method, in := wire.IfSaved(h.base.Root, wire.Settle.Name, wire.SettleParams{Root: h.base.Root})
		_, err := wire.Primitive[any, any]{Name: method}.Do(t.Context(), h.conn, in)
		return err
	}
	h.follow()
	if err := settleCall(); !fault.Is(err, fault.Invalid) { // which only its handler says
		t.Errorf("with no change, got %v", err)
	}
	settled := make(chan error)
	go func() {
		_, err := wire.Settle.Do(t.Context(), h.conn, wire.SettleParams{Root: h.base.Root, Quiet: 2 * time.Millisecond, Most: time.Hour})
		settled <- err
	}()
	select {
	case err := <-settled:
		t.Fatalf("it settled with no change (%v)", err)
	case <-time.After(20 * time.Millisecond):
	}
	h.write("f", "1")
	expect.OK(t, <-settled)
	if err := settleCall(); !fault.Is(err, wire.Unsaved) {
		t.Errorf("after a change, got %v", err)
	}
}
