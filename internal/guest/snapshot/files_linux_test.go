package snapshot

import (
	"crypto/md5"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// files edits and describes a folder, using nothing of the package under test.
type files struct {
	t   testing.TB
	dir string
}

func newFiles(t testing.TB, dir string) *files {
	t.Cleanup(func() { makeWritable(dir) })
	return &files{t, dir}
}

func makeWritable(dir string) {
	_ = os.Chmod(dir, 0o700)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if e.IsDir() {
			makeWritable(filepath.Join(dir, e.Name()))
		}
	}
}

func (f *files) abs(path string) string { return filepath.Join(f.dir, path) }

// make returns the absolute path, having made the folders above it.
func (f *files) make(path string) string {
	f.t.Helper()
	f.mkdir(filepath.Dir(path))
	return f.abs(path)
}

func (f *files) mkdir(path string) {
	f.t.Helper()
	expect.OK(f.t, os.MkdirAll(f.abs(path), 0o755))
}

func (f *files) write(path, content string) {
	f.t.Helper()
	expect.OK(f.t, os.WriteFile(f.make(path), []byte(content), 0o644))
}

func (f *files) writeAt(path, content string, offset int64) {
	f.t.Helper()
	file, err := os.OpenFile(f.make(path), os.O_WRONLY|os.O_CREATE, 0o644)
	expect.OK(f.t, err)
	_, err = file.WriteAt([]byte(content), offset)
	expect.OK(f.t, err)
	expect.OK(f.t, file.Close())
}

func (f *files) read(path string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.abs(path))
	expect.OK(f.t, err)
	return string(data)
}

func (f *files) remove(path string) {
	f.t.Helper()
	if info, err := os.Lstat(f.abs(path)); err == nil && info.IsDir() {
		makeWritable(f.abs(path))
	}
	expect.OK(f.t, os.RemoveAll(f.abs(path)))
}

func (f *files) rename(from, to string) {
	f.t.Helper()
	expect.OK(f.t, os.Rename(f.abs(from), f.make(to)))
}

func (f *files) link(from, to string) {
	f.t.Helper()
	expect.OK(f.t, os.Link(f.abs(from), f.make(to)))
}

func (f *files) symlink(target, path string) {
	f.t.Helper()
	expect.OK(f.t, os.Symlink(target, f.make(path)))
}

func (f *files) mknod(path string, format uint32) {
	f.t.Helper()
	expect.OK(f.t, unix.Mknod(f.make(path), format|0o640, 0))
}

func (f *files) chmod(path string, mode uint32) {
	f.t.Helper()
	expect.OK(f.t, unix.Chmod(f.abs(path), mode))
}

func (f *files) touch(path string, when time.Time) {
	f.t.Helper()
	ts, err := unix.TimeToTimespec(when)
	expect.OK(f.t, err)
	expect.OK(f.t, unix.UtimesNanoAt(unix.AT_FDCWD, f.abs(path), []unix.Timespec{ts, ts}, unix.AT_SYMLINK_NOFOLLOW))
}

func (f *files) stat(path string) *syscall.Stat_t {
	f.t.Helper()
	var st syscall.Stat_t
	expect.OK(f.t, syscall.Lstat(f.abs(path), &st))
	return &st
}

// each visits every path, folders before what is in them. Unlike fs.WalkDir over
// os.DirFS, it accepts names that are not UTF-8.
func (f *files) each(visit func(path string, info fs.FileInfo)) {
	f.t.Helper()
	expect.OK(f.t, filepath.Walk(f.dir, func(abs string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		path, err := filepath.Rel(f.dir, abs)
		visit(path, info)
		return err
	}))
}

// picture holds, by path, all that a restore has to bring back.
type picture map[string]string

func (f *files) picture() picture {
	f.t.Helper()
	p, firstName := picture{}, map[uint64]string{}
	f.each(func(path string, info fs.FileInfo) {
		p[path] = fmt.Sprint(info.Mode(), " ", info.ModTime().UTC())
		switch info.Mode().Type() {
		case 0:
			ino := f.stat(path).Ino
			if firstName[ino] == "" {
				firstName[ino] = path
			}
			p[path] += fmt.Sprintf(" %d bytes %x alias %q", info.Size(), md5.Sum([]byte(f.read(path))), firstName[ino])
		case fs.ModeSymlink:
			target, err := os.Readlink(f.abs(path))
			expect.OK(f.t, err)
			p[path] += " to " + target
		default:
		}
	})
	return p
}

func (f *files) requirePicture(want picture) {
	f.t.Helper()
	got := f.picture()
	if maps.Equal(got, want) {
		return
	}
	all := maps.Clone(want)
	maps.Copy(all, got)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			f.t.Errorf("%q\n   is %s\n want %s", path, got[path], want[path])
		}
	}
	f.t.FailNow()
}

// noise returns incompressible bytes that depend only on the seed.
func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}
