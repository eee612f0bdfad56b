package confine

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// The main thread is the one that /proc/self shows, so no test may move it.
func init() { runtime.LockOSThread() }

// An interpreter that has moved to a fork has other mounts and another network than the trap.
func TestTheTrapServesACallerInOtherNamespaces(t *testing.T) {
	const variable = "REDOUBT_TEST_FOLDER"
	dir := os.Getenv(variable)
	if dir == "" {
		cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.SysProcAttr = []string{variable + "=" + t.TempDir()}, &unix.SysProcAttr{
			Cloneflags: namespaces(policy.NetNone), AmbientCaps: guestCapabilities,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	listen := func(name string) error {
		fds, err := unixSockets(1)
		if err != nil {
			return err
		}
		return errors.Join(unix.Bind(fds[0], &unix.SockaddrUnix{Name: name}), unix.Listen(fds[0], 9))
	}
	must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Mount("proc", "/proc", "proc", 0, ""))
	must(os.Mkdir(dir+"/own", 0o755), listen(dir+"/foreign"))

	var tid int
	var sockets []int
	moved := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET)
		if tid = unix.Gettid(); err == nil {
			sockets, err = unixSockets(4)
			err = errors.Join(err, unix.Mount("tmpfs", dir+"/own", "tmpfs", 0, ""), unix.Chdir(dir+"/own"), listen("s"), unix.Symlink(dir+"/own/s", "link"))
		}
		moved <- err
		<-t.Context().Done()
	}()
	must(<-moved)
	trap := newTrap(-1, Setup{}, &Sandbox{idleThreads: make(chan func())})
	must(trap.connectPath(tid, sockets[0], dir+"/own/s"), trap.connectPath(tid, sockets[1], "s"), trap.connectPath(tid, sockets[2], "link"))
	if err := trap.connectPath(tid, sockets[3], "../foreign"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("a socket of another network: %v", err)
	}
}
