package redoubt

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
)

// exitPatience is how long the program has to exit once it has been told to.
const exitPatience = 30 * time.Second

// bridge is the transport to a child: `redoubt bridge`.
type bridge struct {
	cmd     *exec.Cmd
	control *net.UnixConn
	closing atomic.Bool

	exited chan struct{} // once it is closed, the next two can be read
	status error
	stderr *capture.Buffer
}

func findProgram(given string) (string, error) {
	program, err := exec.LookPath(cmp.Or(given, os.Getenv("REDOUBT_BINARY"), "redoubt"))
	if err != nil {
		missing := failure(ErrNoCommand, "cannot find the redoubt program: %w", err)
		missing.Hint = "put it on PATH, or name it in Options.Binary or $REDOUBT_BINARY"
		return "", missing
	}
	return program, nil
}

func startBridge(given string, containers bool) (*bridge, error) {
	program, err := findProgram(given)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, public(err)
	}
	defer theirs.Close()
	b := &bridge{cmd: exec.Command(program, "bridge"), control: ours, exited: make(chan struct{}), stderr: capture.New(4 << 10)}
	if containers {
		b.cmd.Args = append(b.cmd.Args, "--containers")
	}
	// In a session of its own, a Ctrl-C is this process's to act on. It needs no
	// parent-death signal, which follows a thread: it exits when control closes.
	b.cmd.Stdin, b.cmd.Stderr, b.cmd.WaitDelay = theirs, b.stderr, time.Second
	b.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := b.cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, failure(ErrNotRunnable, "cannot start %s: %w", program, err)
	}
	go func() { b.status = b.cmd.Wait(); close(b.exited) }()
	return b, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	// Not every Unix can make sockets that close on exec in one step.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	if syscall.ForkLock.RUnlock(); err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "bridge"), os.NewFile(uintptr(fds[1]), "bridge")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), theirs, nil
}

func (b *bridge) connect(context.Context) (io.ReadWriteCloser, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, b.explain(err)
	}
	defer theirs.Close()
	if _, _, err := b.control.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(theirs.Fd())), nil); err != nil {
		_ = ours.Close()
		return nil, b.explain(err)
	}
	return ours, nil
}

// stale is never so: if the child has gone, the call finds that out.
func (*bridge) stale(io.Closer) bool { return false }

func (*bridge) isLocal() bool { return true }

func (b *bridge) explain(err error) error {
	if b.closing.Load() {
		return failure(ErrClosed, "the sandbox is closed")
	}
	select {
	case <-b.exited:
		return b.crash()
	case <-time.After(time.Second): // its sockets close a moment before it can be waited for
		return failure(ErrInternal, "cannot talk to %s: %w", b.cmd.Path, err)
	}
}

func (b *bridge) crash() error {
	err := failure(ErrClosed, "%s has ended: %w", b.cmd.Path, cmp.Or(b.status, errors.New("exit status 0")))
	if last := strings.TrimSpace(b.stderr.String()); last != "" {
		err.Message += ": " + last
	}
	return err
}

func (b *bridge) close() error {
	b.closing.Store(true)
	_ = b.control.Close()
	kill := time.AfterFunc(exitPatience, func() { _ = b.cmd.Process.Kill() })
	defer kill.Stop()
	if <-b.exited; b.status != nil {
		return b.crash()
	}
	return nil
}
