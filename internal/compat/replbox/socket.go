package replbox

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/peer"
)

const (
	// maxPath is the longest that a socket's address may be.
	maxPath = 107
	// hangUpInterval is how often the client of a request in progress is looked for.
	hangUpInterval = 200 * time.Millisecond

	otherPath = "choose another with REPL_BOX_SOCKET, or start(socket_path=...)"
)

// door is the listening socket.
type door struct {
	listener *net.UnixListener
	path     string
	file     fs.FileInfo
}

func listen(name string) (*door, error) {
	refuse := func(err error) error {
		return fault.New(fault.Invalid, "cannot listen on %s: %w", name, err).WithHint(otherPath)
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, refuse(err)
	}
	address := addressOf(name)
	if len(address) > maxPath {
		return nil, fault.New(fault.Invalid, "the socket's path has %d bytes; the limit is %d", len(address), maxPath).WithHint(otherPath)
	}
	if err := makeWay(name); err != nil {
		return nil, refuse(err)
	}
	// The file takes the socket's mode, and so is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	listener, err := config.Listen(context.Background(), "unix", address)
	if err != nil {
		return nil, refuse(errors.Unwrap(err))
	}
	d := &door{listener: listener.(*net.UnixListener), path: path}
	d.listener.SetUnlinkOnClose(false)
	if d.file, err = os.Lstat(path); err != nil {
		_ = listener.Close()
		return nil, refuse(err)
	}
	return d, nil
}

// addressOf keeps a name from being taken for an abstract address, which has no owner.
func addressOf(name string) string {
	if strings.HasPrefix(name, "@") {
		return "./" + name
	}
	return name
}

// makeWay removes what is at the socket's path, unless that looks like a mistake for someone's data.
func makeWay(name string) error {
	info, err := os.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return errors.Unwrap(err)
	case info.IsDir():
		return errors.New("it is a folder")
	case !isOurs(info):
		return errors.New("it belongs to another user")
	case info.Mode().IsRegular() && info.Size() > 0 && filepath.Ext(name) != ".sock":
		return errors.New("it is a file with data in it")
	}
	return syscall.Unlink(name)
}

func isOurs(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

// close leaves the path alone if another server has taken it.
func (d *door) close() {
	if now, err := os.Lstat(d.path); err == nil && os.SameFile(now, d.file) {
		_ = os.Remove(d.path)
	}
	_ = d.listener.Close()
}

// serve answers clients until ctx ends, and closes the sandbox.
func (d *door) serve(ctx context.Context, s *session) error {
	accepting, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	clients.Go(func() {
		select {
		case <-accepting.Done():
			_ = s.box.Close() // no cell is given time to end gently; a later Close has the same result
		case <-s.box.Done():
			stop()
		}
	})
	context.AfterFunc(accepting, func() { _ = d.listener.SetDeadline(time.Now()) })
	for {
		conn, err := d.listener.AcceptUnix()
		switch {
		case err == nil:
			clients.Go(func() { attend(accepting, conn, s) })
		case ctx.Err() != nil:
			return nil
		case accepting.Err() != nil:
			return fault.New(fault.Closed, "the sandbox has ended").WithHint("start repl-box again")
		case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
			time.Sleep(hangUpInterval) // until some client has left
		default:
			return err
		}
	}
}

// attend answers a connection's one request.
func attend(ctx context.Context, conn *net.UnixConn, s *session) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err := peer.Check(conn); err != nil {
		_ = failed("Refused: the socket is private, and the caller is not known to be yours: " + err.Error()).write(conn)
		return
	}
	input := bufio.NewReaderSize(conn, 64<<10)
	r, err := readRequest(input, maxRequest)
	if errors.Is(err, io.EOF) {
		return
	} else if err != nil {
		_ = failed("Bad request: " + err.Error()).write(conn)
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		ticker := time.NewTicker(hangUpInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if hungUp(conn) {
					return
				}
			}
		}
	}()
	_ = s.answer(ctx, r, input).write(conn) // only a client that has gone cannot be answered
}

// hungUp does not count a client that has shut down its sending half, and still reads.
func hungUp(conn *net.UnixConn) (gone bool) {
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		state := []unix.PollFd{{Fd: int32(fd)}}
		n, _ := unix.Poll(state, 0)
		gone = n > 0 && state[0].Revents&unix.POLLHUP != 0
	}) != nil || gone
}
