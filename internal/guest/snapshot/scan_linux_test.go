package snapshot

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func requireEqual[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func requireFault(t testing.TB, err error, code fault.Code, mentions ...string) {
	t.Helper()
	if !fault.Is(err, code) {
		t.Fatalf("got error %v, want one with code %s", err, code)
	}
	for _, text := range mentions {
		if said := err.Error() + "\n" + fault.From(err).Hint; !strings.Contains(said, text) {
			t.Errorf("%q does not mention %q", said, text)
		}
	}
}

func (h *host) paths(s *saved) (paths []string) {
	changes, err := h.load().Diff(nil, s.root)
	expect.OK(h.t, err)
	for _, c := range changes[1:] {
		paths = append(paths, c.Path)
	}
	return paths
}

func TestScanChangesNothing(t *testing.T) {
	h := newHost(t)
	h.write("dir/file", "text")
	h.touch("dir/file", time.Unix(1e9, 0))
	h.touch("dir", time.Unix(1e9, 0))
	dir, file := *h.stat("dir"), *h.stat("dir/file")
	if s := h.scan(); s.Files != 1 || s.Bytes != 4 {
		t.Errorf("counted %d files and %d bytes, want 1 and 4", s.Files, s.Bytes)
	}
	if dir != *h.stat("dir") || file != *h.stat("dir/file") {
		t.Error("the scan left a trace, if only an access time")
	}
}

func TestScanFollowsNoSymlink(t *testing.T) {
	h, outside := newHost(t), newFiles(t, t.TempDir())
	outside.write("secret", "secret")
	h.symlink(outside.dir, "dir")
	h.symlink(outside.abs("secret"), "file")
	h.symlink("loop", "loop")
	requireEqual(t, "paths", h.paths(h.scan()), "dir", "file", "loop")
	h.params.Only = wire.Texts{"dir/secret"}
	requireEqual(t, "paths", h.paths(h.scan()))
	if _, sent := h.objects[tree.Sum([]byte("secret"))]; sent {
		t.Error("a file outside the workspace was read")
	}
}

func TestWhatIsNotSavedIsListed(t *testing.T) {
	h := newHost(t)
	for _, path := range []string{"kept", ".env", "sub/.env", "build/out", "sub/debug.log"} {
		h.write(path, path)
	}
	h.mknod("sub/socket", unix.S_IFSOCK)
	h.params = wire.ScanParams{Hidden: wire.Texts{".env", "absent"}, Exclude: wire.Texts{"build", "**/*.log"}}
	want := []wire.Skipped{
		{Path: ".env", Why: tree.WhyHidden},
		{Path: "build", Why: tree.WhyExcluded},
		{Path: "sub/debug.log", Why: tree.WhyExcluded},
		{Path: "sub/socket", Why: tree.WhySocket},
	}
	// Anyone may make device 0:0, since Linux 5.8 and except on an overlay.
	if unix.Mknod(h.abs("tty"), unix.S_IFCHR|0o600, 0) == nil {
		want = append(want, wire.Skipped{Path: "tty", Why: tree.WhyDevice})
	}
	settle()
	for range 2 {
		s := h.rescan()
		requireEqual(t, "skipped", s.Skipped, want...)
		requireEqual(t, "paths", h.paths(s), "kept", "sub", "sub/.env")
		if !h.entry(s, "build").Is(tree.Omitted) || h.entry(s, "sub/socket") != nil {
			t.Error("an excluded path must be in the tree as omitted, and a socket must not be in it")
		}
	}

	h.params = wire.ScanParams{Hidden: wire.Texts{"sub/.env"}, Exclude: wire.Texts{"kept"}}
	requireEqual(t, "paths under other rules", h.paths(h.rescan()), ".env", "build", "build/out", "sub", "sub/debug.log")
}

func TestSkippedIsBounded(t *testing.T) {
	h := newHost(t)
	h.write("0.log", "")
	for i := range wire.MaxSkipped {
		h.link("0.log", fmt.Sprint(i+1, ".log"))
	}
	h.params.Exclude = wire.Texts{"*.log"}
	if s := h.scan(); len(s.Skipped) != wire.MaxSkipped || s.SkippedTotal != wire.MaxSkipped+1 {
		t.Errorf("listed %d of %d", len(s.Skipped), s.SkippedTotal)
	}
}

func TestUnreadablePaths(t *testing.T) {
	h := newHost(t)
	h.write("file", "text")
	h.write("shut/file", "text")
	h.write("unsearchable/file", "text")
	h.chmod("file", 0)
	h.chmod("shut", 0)
	h.chmod("unsearchable", 0o400)
	var want []wire.Skipped
	if _, err := os.ReadFile(h.abs("file")); err != nil { // with the guest's capabilities, all of it is saved
		for _, path := range []wire.Text{"file", "shut", "unsearchable"} {
			want = append(want, wire.Skipped{Path: path, Why: tree.WhyUnreadable})
		}
	}
	settle()
	for range 2 {
		requireEqual(t, "skipped", h.rescan().Skipped, want...)
	}
	h.chmod("file", 0o600)
	h.chmod("shut", 0o700)
	h.chmod("unsearchable", 0o700)
	requireEqual(t, "skipped", h.rescan().Skipped)
}

func TestOverlongPathsAreOmitted(t *testing.T) {
	h := newHost(t)
	root, err := os.OpenRoot(h.dir)
	expect.OK(t, err)
	t.Cleanup(func() { _ = root.Close() })
	deep := strings.Repeat(strings.Repeat("d", 199)+"/", 19)
	longest := deep + strings.Repeat("f", tree.MaxPath-len(deep))
	expect.OK(t, root.MkdirAll(deep, 0o755))
	expect.OK(t, root.WriteFile(longest, []byte("fits"), 0o644))
	expect.OK(t, root.WriteFile(longest+"f", nil, 0o644))
	s := h.rescan()
	requireEqual(t, "skipped", s.Skipped, wire.Skipped{Path: wire.Text(longest + "f"), Why: tree.WhyTooLong})

	expect.OK(t, root.Remove(longest))
	h.restore(s)
	_, err = root.Stat(longest)
	expect.OK(t, err)
}

func TestOnly(t *testing.T) {
	h := newHost(t)
	for _, path := range []string{"a/b/c/deep", "a/b/file", "a/other", "a/x/file", "top", "z"} {
		h.write(path, path)
	}
	settle()
	h.scan()
	h.params.Only = wire.Texts{"a/b/c", "a/b", "top", "a/missing", "z/not-a-folder"}
	s := h.scan()
	requireEqual(t, "paths", h.paths(s), "a", "a/b", "a/b/c", "a/b/c/deep", "a/b/file", "top")
	if _, sent := s.sent[tree.Sum([]byte("top"))]; !sent || s.newCache != nil {
		t.Error("a partial scan must neither use nor replace the cache")
	}
}

func TestLimits(t *testing.T) {
	h := newHost(t)
	for i := range 30 {
		h.write(fmt.Sprintf("web/node_modules/pkg%d/%d.js", i%3, i), "")
	}
	h.write("data/model.bin", noise(1, 1<<20))
	h.writeAt("sparse", "end", 1<<36)

	for name, c := range map[string]struct {
		params   wire.ScanParams
		mentions []string
	}{
		"at the limits":  {wire.ScanParams{MaxFiles: 32, MaxSize: 2 << 20}, nil},
		"excluded":       {wire.ScanParams{MaxFiles: 2, MaxSize: 1 << 19, Exclude: wire.Texts{"web", "data"}}, nil},
		"too many files": {wire.ScanParams{MaxFiles: 31}, []string{"more than 31 files", `"web/node_modules" (30 files)`, "--exclude", "checkpoints.maxFiles"}},
		"too many bytes": {wire.ScanParams{MaxSize: 1 << 19}, []string{"more than 512 KiB", `"data/model.bin" (1 MiB)`, "checkpoints.maxSize"}},
	} {
		t.Run(name, func(t *testing.T) {
			h.params = c.params
			s, err := h.tryScan(nil)
			if c.mentions == nil {
				expect.OK(t, err)
				return
			}
			requireFault(t, err, fault.TooLarge, c.mentions...)
			if len(s.sent) > 0 {
				t.Error("files were read before the refusal")
			}
		})
	}
}

func TestEmptyFoldersCountTowardsTheLimit(t *testing.T) {
	h := newHost(t)
	h.mkdir("a/b/c/d")
	h.params.MaxFiles = 3
	_, err := h.tryScan(nil)
	requireFault(t, err, fault.TooLarge, "more than 3 folders")
}

func TestScanOfAMissingWorkspaceFails(t *testing.T) {
	h := newHostAt(t, t.TempDir()+"/absent")
	_, err := h.tryScan(nil)
	requireFault(t, err, fault.Internal, "absent")
}

func TestOnlyAbsenceAndRefusalAreExcused(t *testing.T) {
	for _, cause := range []unix.Errno{unix.EIO, unix.EMFILE, unix.ENOMEM, unix.ESTALE} {
		if _, err := lost("dir", "file", cause); err == nil || !strings.Contains(err.Error(), "dir/file") {
			t.Errorf("%v gave %v, want an error that names the path", cause, err)
		}
	}
}

func TestScanSurvivesABusyWorkspace(t *testing.T) {
	h := newHost(t)
	h.write("steady", "steady")
	quit := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-quit:
				return
			default:
			}
			path := h.abs(fmt.Sprint(i % 3))
			_ = os.WriteFile(h.abs("log"), []byte(fmt.Sprint(i)), 0o644)
			_ = os.RemoveAll(path)
			switch i % 4 {
			case 0:
				_ = os.WriteFile(path, []byte("text"), 0o644)
			case 1:
				_ = os.MkdirAll(path+"/sub", 0o755)
			case 2:
				_ = unix.Mkfifo(path, 0o644)
			case 3:
				_ = os.Symlink("steady", path)
			}
		}
	})
	stop := sync.OnceFunc(func() { close(quit); writer.Wait() })
	defer stop()
	for range 300 {
		h.requireStored(h.scan().root)
	}
	stop()
	h.rescan()
}

func TestScanReturnsWhenTheHostHangsUp(t *testing.T) {
	h := newHost(t)
	h.write("more than the connection buffers", noise(1, 8<<20))
	returned := make(chan error)
	handlers := wire.Handlers{}
	wire.Scan.Handle(handlers, func(p wire.ScanParams, s *wire.Stream) (wire.ScanResult, error) {
		result, err := h.guest.Scan(p, s)
		returned <- err
		return result, err
	})
	call, err := wire.Scan.Start(t.Context(), connect(t, handlers), wire.ScanParams{})
	expect.OK(t, err)
	expect.OK(t, call.Send(wire.End, nil))
	_, _, err = call.Stream.Receive()
	expect.OK(t, err)
	call.Close()
	if <-returned == nil {
		t.Error("an abandoned scan succeeded")
	}
}

func TestOpenStepwiseAgreesWithOpenat2(t *testing.T) {
	h := newHost(t)
	h.write("dir/file", "")
	h.symlink("dir", "link")
	root, err := h.guest.open()
	expect.OK(t, err)
	defer release(root)
	opens := map[string]bool{".": true, "dir/file": true, "link": false, "link/file": false, "..": false, "dir/../..": false, "/etc": false}
	for _, path := range slices.Sorted(maps.Keys(opens)) {
		for name, open := range map[string]func(int, string, int) (int, error){"openat2": openBeneath, "stepwise": openStepwise} {
			fd, err := open(root, path, unix.O_RDONLY)
			if err == nil {
				release(fd)
			}
			if (err == nil) != opens[path] {
				t.Errorf("%s of %q: %v", name, path, err)
			}
		}
	}
}
