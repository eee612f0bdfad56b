package procfs

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// A command chooses its own name, and those of the files that it maps. The kernel puts both among what we parse.
func FuzzNames(f *testing.F) {
	f.Add(") Z 7 (\nTgid: 1")
	f.Add("a\\012 b\n (deleted)")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, name string) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		tid := syscall.Gettid()
		expect.OK(t, os.WriteFile("/proc/self/task/"+strconv.Itoa(tid)+"/comm", []byte(name), 0))
		if stats := Stats([]int{tid}); len(stats) != 1 || stats[0].Parent != os.Getppid() || stats[0].State != 'R' {
			t.Errorf("got %+v", stats)
		}
		expect.Equal(t, expect.Value(Leader(tid)), os.Getpid())

		if strings.Contains(name, "/") {
			return
		}
		file, err := os.Create(dir + "/" + name)
		if err != nil {
			return // no file can have that name
		}
		defer os.Remove(file.Name())
		mapped := expect.Value(syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_WRITE, syscall.MAP_SHARED))
		expect.OK(t, file.Close())
		found := Writers([]int{os.Getpid()}, dir).Mappable
		if expect.OK(t, syscall.Munmap(mapped)); !found[name] {
			t.Errorf("%q is mapped, and is not among %v", name, found)
		}
	})
}
