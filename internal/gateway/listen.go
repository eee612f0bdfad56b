package gateway

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/egress"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wholefile"
)

// maxSocketPath is the longest that an address holds, on any system.
const maxSocketPath = 103

// SocketPath is where the user's own gateway listens.
func SocketPath(stateDir string) string { return filepath.Join(stateDir, "gateway", "socket") }

// doors are a gateway's listeners, and what it holds for their sake.
type doors struct {
	listeners []net.Listener
	url       string // of the TCP one
	exposed   bool   // that is not on loopback
	// addressFile, if set, is to hold url.
	addressFile string
	undo        []func()
}

func (d *doors) hold(c io.Closer) { d.undo = append(d.undo, func() { _ = c.Close() }) }

func (d *doors) close() {
	for _, undo := range slices.Backward(d.undo) {
		undo()
	}
}

func listen(o Options) (_ *doors, err error) {
	d := &doors{}
	switch {
	case o.Socket == "" && o.Listen == "":
		return nil, fault.New(fault.Invalid, "the gateway would listen nowhere").WithHint("give it a socket or an address")
	case (o.TLSCert == "") != (o.TLSKey == "") || o.TLSCert != "" && o.Listen == "":
		return nil, fault.New(fault.Invalid, "TLS needs a certificate, its key and an address").WithHint("give --tls-cert, --tls-key and --listen")
	}
	if o.Socket != "" {
		err = d.listenUnix(o.Socket, o.Engine.StateDir)
	}
	if o.Listen != "" && err == nil {
		err = d.listenTCP(o)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *doors) listenUnix(path, stateDir string) error {
	dir, lock := filepath.Dir(path), path+".lock"
	if path == SocketPath(stateDir) {
		lock, d.addressFile = filepath.Join(dir, "lock"), filepath.Join(dir, "address")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fault.New(fault.Invalid, "cannot make the socket's folder: %w", err).WithHint("choose another with --socket")
	}
	if err := d.lock(lock, path); err != nil {
		return err
	}
	// With the lock, what is there was left by a gateway that died.
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // or else listening fails
	}
	if d.addressFile != "" {
		_ = os.Remove(d.addressFile)
	}
	address := path
	if len(address) > maxSocketPath {
		folder, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer folder.Close()
		address = fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path))
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
	if err != nil {
		return fault.New(fault.Invalid, "cannot listen on %s: %w", path, errors.Unwrap(err)).WithHint("choose another path with --socket")
	}
	listener.SetUnlinkOnClose(false)
	d.listeners, d.undo = append(d.listeners, listener), append(d.undo, func() { _ = os.Remove(path) })
	d.hold(listener)
	return os.Chmod(path, 0o600) // whoever came sooner is asked who they are, like anyone
}

// lock makes this the socket's one gateway, and leaves its process id for the next to name.
func (d *doors) lock(name, socket string) error {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return fault.New(fault.Invalid, "cannot lock the socket: %w", err).WithHint("choose another path with --socket")
	}
	d.hold(file)
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		pid, _ := io.ReadAll(io.LimitReader(file, 20))
		return fault.New(fault.Conflict, "a gateway already listens on %s", socket).
			WithHint("end it with kill %s, which its named sandboxes outlive; or run this one beside it with --socket none", cmp.Or(strings.TrimSpace(string(pid)), "PID"))
	} else if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, "%d\n", os.Getpid()), 0)
	return cmp.Or(err, file.Truncate(int64(len(strconv.Itoa(os.Getpid()))+1)))
}

func (d *doors) listenTCP(o Options) error {
	var secure *tls.Config
	if o.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(o.TLSCert, o.TLSKey)
		if err != nil {
			return fault.New(fault.Invalid, "cannot use the TLS certificate: %w", err).WithHint("give two PEM files: the certificate with its chain, and its key")
		}
		// HTTP/2 could not upgrade a connection.
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	}
	listener, err := net.Listen("tcp", o.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fault.New(fault.Conflict, "another program already listens on %s", o.Listen).WithHint("end it, or choose another port; 0 takes any that is free")
	} else if err != nil {
		return fault.New(fault.Invalid, "cannot listen on %q: %w", o.Listen, cmp.Or(errors.Unwrap(err), err)).WithHint("give one of this machine's addresses and a port, such as 127.0.0.1:8080")
	}
	d.hold(listener)
	address := listener.Addr().(*net.TCPAddr)
	reservation, err := egress.Reserve(o.Engine.StateDir, uint16(address.Port))
	if err != nil {
		return err
	}
	d.hold(reservation)
	if d.url, d.exposed = "http://"+address.String(), !address.IP.IsLoopback(); secure != nil {
		listener, d.url = tls.NewListener(listener, secure), "https://"+address.String()
	}
	d.listeners = append(d.listeners, listener)
	return nil
}

// announce tells clients the TCP address of the user's own gateway.
func (d *doors) announce() error {
	if d.addressFile == "" || d.url == "" {
		return nil
	}
	d.undo = append(d.undo, func() { _ = os.Remove(d.addressFile) })
	return wholefile.Replace(d.addressFile, []byte(d.url+"\n"))
}

// tellSystemd says that the gateway is ready, if it is a service of Type=notify: see sd_notify(3).
func tellSystemd() error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("READY=1"))
	return err
}
