// Probe tries things that a shell cannot, and prints how the kernel answered.
// Every attempt is harmless even if it succeeds.
package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func main() {
	verb, args := os.Args[1], os.Args[2:]
	number := func() int { n, _ := strconv.Atoi(args[0]); return n }
	switch verb {
	case "try":
		for _, name := range args {
			fmt.Println(name, outcome(attempts[name]()))
		}
	case "dial":
		_, err := net.Dial(args[0], args[1])
		fmt.Println(outcome(err))
	case "send":
		fmt.Println(outcome(sendDatagram(args[0])))
	case "echo":
		fmt.Println(outcome(echo(args[0], args[1])))
	case "eat":
		memory := make([]byte, number()<<20)
		for i := 0; i < len(memory); i += 4096 {
			memory[i] = 1
		}
		if len(args) > 1 {
			time.Sleep(time.Minute)
		}
		fmt.Println("ate", len(memory)>>20)
	case "spawn":
		spawn(number())
	case "cpus":
		fmt.Println(runtime.NumCPU())
	default:
		os.Exit(2)
	}
}

func outcome(err error) string {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return unix.ErrnoName(errno)
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

func call(number uintptr, args ...uintptr) func() error {
	return func() error {
		var a [6]uintptr
		copy(a[:], args)
		if _, _, errno := unix.Syscall6(number, a[0], a[1], a[2], a[3], a[4], a[5]); errno != 0 {
			return errno
		}
		return nil
	}
}

// Calls with null arguments fail either way, but with another error if they reach the kernel.
var attempts = map[string]func() error{
	"getpid":    call(unix.SYS_GETPID),
	"userns":    call(unix.SYS_UNSHARE, unix.CLONE_NEWUSER),
	"clone-ns":  call(unix.SYS_CLONE, unix.CLONE_NEWUSER|unix.CLONE_FS),
	"clone3":    call(unix.SYS_CLONE3),
	"mount":     call(unix.SYS_MOUNT),
	"open_tree": call(unix.SYS_OPEN_TREE),
	"io_uring":  call(unix.SYS_IO_URING_SETUP),
	"keyctl":    call(unix.SYS_KEYCTL, 9999),
	"bpf":       call(unix.SYS_BPF, 9999),
	"setns":     call(unix.SYS_SETNS, 9999),
	"inet":      call(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM),
	"route":     call(unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE),
	"netfilter": call(unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER),
	"packet":    call(unix.SYS_SOCKET, unix.AF_PACKET, unix.SOCK_RAW),
	"vsock":     call(unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM),
	"type": func() error {
		key := byte('x')
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, 0, unix.TIOCSTI, uintptr(unsafe.Pointer(&key)))
		if errno != 0 {
			return errno
		}
		return nil
	},
	"trace-child": func() error {
		child := exec.Command("sleep", "60")
		if err := child.Start(); err != nil {
			return err
		}
		defer child.Process.Kill()
		return call(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(child.Process.Pid))()
	},
	"trace-guest": func() error {
		return eachGuestThread(func(tid uintptr) error { return call(unix.SYS_PTRACE, unix.PTRACE_SEIZE, tid)() })
	},
	"limit-guest": func() error {
		return eachGuestThread(func(tid uintptr) error { return unix.Prlimit(int(tid), unix.RLIMIT_CORE, &unix.Rlimit{}, nil) })
	},
	"widen-cpus": func() error {
		var all unix.CPUSet
		all.Fill()
		return unix.SchedSetaffinity(0, &all)
	},
}

// eachGuestThread succeeds if the attempt does on any thread of process 1.
func eachGuestThread(attempt func(tid uintptr) error) error {
	if os.Getenv("REDOUBT_SANDBOX") == "" || os.Getpid() > 100 {
		return errors.New("not in a sandbox")
	}
	first := attempt(1)
	for tid := uintptr(2); tid < uintptr(os.Getpid()); tid++ {
		if _, err := os.Stat("/proc/" + strconv.Itoa(int(tid))); err != nil && attempt(tid) == nil {
			return nil
		}
	}
	return first
}

func sendDatagram(path string) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	return unix.Sendto(pair[0], []byte("hello"), 0, &unix.SockaddrUnix{Name: path})
}

// echo listens, and talks to itself over many connections at once.
func echo(network, address string) error {
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Write([]byte{1})
			}
		}
	}()
	errs := make([]error, 20)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			var conn net.Conn
			if conn, errs[i] = net.Dial(network, listener.Addr().String()); errs[i] == nil {
				_, errs[i] = conn.Read(make([]byte, 1))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// spawn starts up to n sleepers, and leaves them running.
func spawn(n int) {
	started := 0
	for ; started < n; started++ {
		if _, err := os.StartProcess("/bin/sleep", []string{"sleep", "60"}, &os.ProcAttr{}); err != nil {
			break
		}
	}
	fmt.Println(started)
}
