package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The program runs three times: as the supervisor; as its child, to mount the disk; and in that one's place, to work.
const (
	rootVariable    = "REDOUBT_SOAK_ROOT"
	mountedVariable = "REDOUBT_SOAK_MOUNTED"
)

// supervise runs the soak in a mount namespace. It adopts every orphan, so that
// all which the soak starts is below it, and it ends whatever is left.
func supervise(program string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%w: run make build", err)
	}
	root, err := os.MkdirTemp("", "redoubt-soak-")
	if err != nil {
		return err
	}
	defer os.Remove(root)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	// A group of its own keeps the terminal's signals from the gateway and the runs.
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, Setpgid: true}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	began := time.Now()
	child, err := os.StartProcess("/proc/self/exe", os.Args, &os.ProcAttr{
		Env: []string{rootVariable + "=" + root}, Files: []*os.File{nil, os.Stdout, os.Stderr}, Sys: attr,
	})
	if err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	go func() {
		for sig := range signals {
			_ = child.Signal(sig) // it may have ended
		}
	}()

	var status unix.WaitStatus
	for pid := 0; pid != child.Pid; {
		if pid, err = unix.Wait4(-1, &status, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	for err = nil; !errors.Is(err, unix.ECHILD); time.Sleep(10 * time.Millisecond) {
		for _, p := range descendants(os.Getpid()) {
			p.signal(unix.SIGKILL)
		}
		for pid := 1; pid > 0; {
			pid, err = unix.Wait4(-1, nil, unix.WNOHANG, nil)
		}
	}
	var used unix.Rusage
	if unix.Getrusage(unix.RUSAGE_CHILDREN, &used) == nil {
		fmt.Printf("It took %v, and %.2f cores.\n", time.Since(began).Round(time.Second), float64(used.Utime.Nano()+used.Stime.Nano())/float64(time.Since(began)))
	}
	if status != 0 {
		return errors.New("failed")
	}
	return nil
}

// mountDisk mounts the file system that is to be filled, and starts again without the capability that this took.
func mountDisk(root string, size int64) error {
	runtime.LockOSThread()
	if err := cmp.Or(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("soak", root, "tmpfs", 0, fmt.Sprintf("size=%d,mode=700", size)),
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
	); err != nil {
		return fmt.Errorf("mount a disk: %w", err)
	}
	return unix.Exec("/proc/self/exe", os.Args, append(os.Environ(), mountedVariable+"=1"))
}
