package confine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// A host reaches a contained guest by having the runtime start a door in the container: this
// program, which hands its stdin and stdout to the guest and waits. So no byte is relayed
// inside, and none is in the container's log. Builds meet each other here, so none of this may change.

// porchName is abstract, so that no command can put another socket in its place.
const porchName = "@redoubt-guest"

// SealDoor makes the program unreadable, and so its processes undumpable from their start. Without Landlock, a command could otherwise
// take a door over before it has shielded itself. gVisor runs nothing that it cannot read, and there the guest does not hold the network anyway.
func SealDoor(program string) error {
	if !canTrap() {
		return nil
	}
	return os.Chmod(program, 0o111)
}

// HandOver is the door. It returns when the guest has done with the connection.
func HandOver() error {
	if err := shieldSelf(); err != nil {
		return err
	}
	var conn *net.UnixConn
	var err error
	for deadline := time.Now().Add(knockPatience); conn == nil; time.Sleep(time.Millisecond) { // the guest may be starting
		if conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: porchName}); err != nil && time.Now().After(deadline) {
			return fmt.Errorf("the guest does not answer: %w", err)
		}
	}
	self := &unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, append(unix.UnixCredentials(self), unix.UnixRights(unix.Stdin, unix.Stdout)...), nil); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, conn)
	return nil
}

// OpenPorch returns the connections that doors bring, and before those, if it is attached, the guest's own stdio.
func OpenPorch(attached bool) (<-chan io.ReadWriteCloser, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: porchName})
	if err != nil {
		return nil, err
	}
	arrivals := make(chan io.ReadWriteCloser, 1)
	if attached {
		in, inErr := unix.FcntlInt(uintptr(unix.Stdin), unix.F_DUPFD_CLOEXEC, 3)
		out, outErr := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, 3)
		if err := cmp.Or(inErr, outErr); err != nil {
			return nil, err
		}
		arrivals <- &handed{in: polled(in, "host"), out: polled(out, "host")}
	}
	go func() {
		for {
			door, err := listener.AcceptUnix()
			if err != nil {
				time.Sleep(10 * time.Millisecond) // we are out of descriptors
				continue
			}
			go func() {
				if conn := admitDoor(door); conn != nil {
					arrivals <- conn
				} else {
					_ = door.Close()
				}
			}()
		}
	}()
	return arrivals, nil
}

// admitDoor returns nil unless the kernel says that the caller is no command.
func admitDoor(door *net.UnixConn) *handed {
	raw, err := door.SyscallConn()
	if err != nil || door.SetReadDeadline(time.Now().Add(knockPatience)) != nil {
		return nil
	}
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) }) // without it, no credentials come
	beside := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(2*4))
	_, n, _, _, _ := door.ReadMsgUnix(make([]byte, 1), beside)
	messages, _ := unix.ParseSocketControlMessage(beside[:max(n, 0)])
	var fds []int
	outsider := false
	for _, message := range messages {
		if sender, err := unix.ParseUnixCredentials(&message); err == nil {
			// A command may have ended since it wrote, and one of our threads, which have no tag either, have got its number.
			outsider = procfs.Outsider(int(sender.Pid)) && unix.Tgkill(1, int(sender.Pid), 0) != nil
		} else if rights, err := unix.ParseUnixRights(&message); err == nil {
			fds = append(fds, rights...)
		}
	}
	if !outsider || len(fds) != 2 {
		CloseAll(fds)
		return nil
	}
	return &handed{in: polled(fds[0], "host"), out: polled(fds[1], "host"), door: door}
}

// handed is a connection that a door has brought.
type handed struct {
	in, out *os.File
	door    *net.UnixConn // or nil
}

func (h *handed) Read(b []byte) (int, error)  { return h.in.Read(b) }
func (h *handed) Write(b []byte) (int, error) { return h.out.Write(b) }

func (h *handed) Close() error {
	if h.door != nil {
		defer h.door.Close()
	}
	if err := cmp.Or(h.in.Close(), h.out.Close()); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}
