package confine

import (
	"fmt"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/seccomp"
)

// A guest is signalled whenever a process ends, and by its own runtime. The newest kernels bear that by themselves.
func TestASignalToTheTrapChangesNoAnswer(t *testing.T) {
	program, err := seccomp.Compile(runtime.GOARCH, seccomp.Options{TrapTCP: true})
	if err != nil {
		t.Fatal(err)
	}
	thread, listener, outcome := make(chan int), make(chan int), make(chan error)
	go func() {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		newTrap(<-listener, Setup{Contained: &Contained{}}, nil).serve()
	}()
	signalIn := alarmFor(t, <-thread)
	go func() {
		runtime.LockOSThread()
		outcome <- makeSockets(unix.SockFprog{Len: uint16(len(program)), Filter: (*unix.SockFilter)(unsafe.Pointer(&program[0]))}, listener, signalIn)
		select {} // as in a guest, the filter outlasts its trap
	}()
	select {
	case err := <-outcome:
		if err != nil {
			t.Fatal(err)
		}
	case <-time.After(time.Minute):
		t.Fatal("a call was never answered")
	}
}

// alarmFor returns a way to have the kernel signal a thread after a time.
func alarmFor(t *testing.T, thread int) func(time.Duration) {
	const byThread = 4
	var timer int32
	event := [16]int32{2: int32(unix.SIGCHLD), 3: byThread, 4: int32(thread)} // a struct sigevent
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		t.Fatal(errno)
	}
	t.Cleanup(func() { _, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0) })
	return func(delay time.Duration) {
		once := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay))}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&once)), 0, 0, 0) // it fails after the test
	}
}

func makeSockets(filter unix.SockFprog, listener chan<- int, signalIn func(time.Duration)) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return errno
	}
	listener <- int(fd)
	var took time.Duration
	for i := range 1000 {
		signalIn(took * time.Duration(i%50) / 50) // so at every point of a call
		started := time.Now()
		// Not unix.Socket, which the runtime takes for a call that cannot block.
		socket, _, errno := unix.Syscall(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if took = time.Since(started); errno != 0 || !isTCP(int(socket)) {
			return fmt.Errorf("call %d of socket gave descriptor %d, and %w", i, socket, errno)
		}
		closeFD(int(socket))
	}
	return nil
}
