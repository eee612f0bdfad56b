package snapshot

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
)

// editor makes random changes. It draws on few names and contents, so that paths
// often change their kind and unrelated files are often equal.
type editor struct {
	*files
	*rand.Rand
	unlinked bool // it makes no hard links
}

func pick[T any](e *editor, choices ...T) T { return choices[e.IntN(len(choices))] }

func (e *editor) edit(times int) {
	for range times {
		var dirs, regular, all []string
		modes := map[string]uint32{}
		e.each(func(path string, info fs.FileInfo) {
			all = append(all, path)
			if info.IsDir() {
				dirs, modes[path] = append(dirs, path), e.stat(path).Mode&0o7777
			} else if info.Mode().IsRegular() {
				regular = append(regular, path)
			}
		})
		dir := pick(e, dirs...)
		path := filepath.Join(dir, pick(e, "a", "b", "a.b", "a b", "\xff\xfe", "new\nline"))
		switch choice := e.IntN(10); {
		case choice < 6:
			e.chmod(dir, 0o700)
			e.remove(path)
			e.create(path, regular)
			e.chmod(dir, modes[dir])
		case choice == 6 && len(regular) > 0:
			e.overwrite(pick(e, regular...))
		case choice == 7:
			e.touch(pick(e, all...), pick(e, time.Unix(0, 0), time.Unix(-1e6, 5), time.Unix(1e9, 123456789), time.Unix(2e9, 0)))
		case choice == 8 && len(regular) > 0:
			e.chmod(pick(e, regular...), pick[uint32](e, 0o400, 0o644, 0o755, 0o4755, 0o2750))
		default:
			e.chmod(dir, pick[uint32](e, 0o500, 0o555, 0o700, 0o755, 0o1777, 0o2775))
		}
	}
}

// create puts something at a free path, or nothing.
func (e *editor) create(path string, regular []string) {
	switch e.IntN(12) {
	case 0, 1, 2:
		e.mkdir(path)
	case 3, 4:
		e.write(path, pick(e, "", "one", "two", noise(1, 5000)))
	case 5:
		e.writeAt(path, pick(e, "\x00", "end"), minChunk+e.Int64N(3*blockSize))
	case 6:
		e.symlink(pick(e, "a", "..", "/nowhere", "\xff"), path)
	case 7:
		e.mknod(path, unix.S_IFIFO)
	case 8, 9, 10:
		if len(regular) > 0 {
			// The source may have gone with what was at path, or be in a read-only folder.
			put := pick(e, os.Link, os.Link, os.Link, os.Rename)
			if e.unlinked {
				put = os.Rename
			}
			_ = put(e.abs(pick(e, regular...)), e.abs(path))
		}
	}
}

// overwrite edits a file in place, and half of the time covers its tracks.
func (e *editor) overwrite(path string) {
	st := e.stat(path)
	e.chmod(path, 0o600)
	e.writeAt(path, pick(e, "x", "y", "\x00"), e.Int64N(st.Size+1))
	e.chmod(path, st.Mode&0o7777)
	if e.IntN(2) == 0 {
		e.touch(path, time.Unix(st.Mtim.Unix()))
	}
}

func eachSeed(t *testing.T, seeds uint64, test func(h *host, e *editor)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			if seed%4 == 3 {
				h.guest.openUnnamed = withoutTmpfile
			}
			test(h, &editor{files: h.files, Rand: rand.New(rand.NewPCG(seed, 0))})
		})
	}
}

func withoutTmpfile(int) (int, error) { return -1, unix.EOPNOTSUPP }

func TestAnyCheckpointIsRestoredExactly(t *testing.T) {
	eachSeed(t, 12, func(h *host, e *editor) {
		var checkpoints []*saved
		var pictures []picture
		e.edit(40)
		for round := range 6 {
			if round%2 == 0 {
				settle()
			}
			checkpoints, pictures = append(checkpoints, h.rescan()), append(pictures, h.picture())
			e.edit(1 + e.IntN(15))
		}
		for _, i := range e.Perm(len(checkpoints)) {
			h.restore(checkpoints[i])
			h.requirePicture(pictures[i])
			if h.rescan().Root != checkpoints[i].Root {
				h.t.Fatalf("checkpoint %d was restored, yet scans differently", i)
			}
		}
	})
}

func TestARestoreCutOffAfterAnyStepIsResumed(t *testing.T) {
	eachSeed(t, 8, func(h *host, e *editor) {
		e.edit(30)
		target, want := h.scan(), h.picture()
		e.edit(12)
		base := h.scan()
		steps := h.plan(base, target, base, rewind.Options{}).Steps
		for cut := range steps {
			expect.OK(h.t, h.apply(steps[:cut]))
			rest := h.plan(base, target, h.scan(), rewind.Options{Resume: true})
			if len(rest.Conflicts) > 0 {
				h.t.Fatalf("cut off after %d steps: conflicts %q", cut, rest.Conflicts)
			}
			expect.OK(h.t, h.apply(rest.Steps))
			h.requirePicture(want)
			h.restore(base)
		}
	})
}
