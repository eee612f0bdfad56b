// Package testnet gives tests and benchmarks a network of their own, on which real
// names and ports lead to the caller's servers and nothing leads anywhere else.
//
// A copy of the calling program keeps the namespaces, so that program must call Keep first.
package testnet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const keeperVariable = "REDOUBT_TEST_KEEPER"

// Outward is an address that a Network has beside loopback's.
const Outward = "198.51.100.7"

// Network is a user, a mount and a network namespace. It needs the programs unshare and nsenter.
type Network struct {
	// Listeners are on its 127.0.0.1, by port. They are the caller's to close.
	Listeners map[int]net.Listener
	keeper    *exec.Cmd
	link      *os.File
}

// New makes a network for a user, or for the caller if as is nil. There, the files
// in the folder etc, such as hosts, take the place of those in /etc.
func New(as *syscall.Credential, etc string, ports ...int) (*Network, error) {
	self, err := os.Open("/proc/self/exe") // its folder may be closed to that user
	if err != nil {
		return nil, err
	}
	defer self.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "link")
	n := &Network{Listeners: map[int]net.Listener{}, link: os.NewFile(uintptr(pair[0]), "link")}
	// The user keeps its id, so that an ordinary one is still tested as such.
	n.keeper = exec.Command("unshare", "--map-current-user", "--keep-caps", "--mount", "--net", "/proc/self/fd/3")
	for _, port := range ports {
		n.keeper.Args = append(n.keeper.Args, strconv.Itoa(port))
	}
	var complaint bytes.Buffer
	n.keeper.Stdin, n.keeper.Stderr, n.keeper.ExtraFiles = theirs, &complaint, []*os.File{self}
	n.keeper.Env, n.keeper.SysProcAttr = []string{keeperVariable + "=" + etc}, &syscall.SysProcAttr{Credential: as}
	err = cmp.Or(n.keeper.Start(), theirs.Close())
	for _, port := range ports {
		if err == nil {
			n.Listeners[port], err = receive(pair[0])
		}
	}
	if err != nil {
		_ = n.Close()
		return nil, fmt.Errorf("make a network: %w\n%s", err, &complaint)
	}
	return n, nil
}

func receive(link int) (net.Listener, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(link, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil || size == 0 {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fds[0]), "listener")
	defer f.Close()
	return net.FileListener(f)
}

// Enter returns the start of a command line that runs a program on the network, in dir.
func (n *Network) Enter(dir string) []string {
	return []string{"nsenter", "--target", strconv.Itoa(n.keeper.Process.Pid), "--user", "--mount", "--net", "--preserve-credentials", "env", "-C", dir}
}

// Close lets the namespaces go.
func (n *Network) Close() error { return errors.Join(n.link.Close(), n.keeper.Wait()) }

// Keep returns at once, unless New started this process.
func Keep() {
	etc := os.Getenv(keeperVariable)
	if etc == "" {
		return
	}
	if err := cmp.Or(cover(etc), raiseLoopback(), addOutward(), listen(os.Args[1:])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func cover(etc string) error {
	files, err := os.ReadDir(etc)
	for _, f := range files {
		err = cmp.Or(err, unix.Mount(filepath.Join(etc, f.Name()), "/etc/"+f.Name(), "", unix.MS_BIND, ""))
	}
	return os.NewSyscallError("cover /etc", err)
}

func raiseLoopback() error {
	fd, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	request, err := unix.NewIfreq("lo")
	if err := cmp.Or(socketErr, err); err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("raise lo", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}

func addOutward() error {
	fd, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	request, err := unix.NewIfreq("lo:1")
	if err := cmp.Or(socketErr, err); err != nil {
		return err
	}
	return os.NewSyscallError("add an address", cmp.Or(request.SetInet4Addr(net.ParseIP(Outward).To4()), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, request)))
}

// listen sends a listener for each port to New, which is at the other end of stdin.
func listen(ports []string) error {
	for _, port := range ports {
		l, err := net.Listen("tcp4", "127.0.0.1:"+port)
		if err != nil {
			return err
		}
		f, err := l.(*net.TCPListener).File() //nolint:forcetypeassert // it is TCP
		if err != nil {
			return err
		}
		if err := cmp.Or(unix.Sendmsg(0, []byte{0}, unix.UnixRights(int(f.Fd())), nil, 0), f.Close(), l.Close()); err != nil {
			return err
		}
	}
	return nil
}
