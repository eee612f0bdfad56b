package network

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// listener is what TCP's and Unix's have in common.
type listener interface {
	net.Listener
	syscall.Conn
	SetDeadline(time.Time) error
}

// add has each of a listener's connections served, from Serve on.
func (n *Network) add(l net.Listener, serve func(net.Conn)) {
	own := l.(listener) //nolint:forcetypeassert // it is of one of those two kinds
	n.accepting.Add(1)
	n.listeners, n.servers = append(n.listeners, own), append(n.servers, func() { n.accept(own, serve) })
}

func (n *Network) accept(l listener, serve func(net.Conn)) {
	defer n.accepting.Done()
	for {
		conn, err := l.Accept()
		if errors.Is(err, os.ErrDeadlineExceeded) { // set by drain
			if !backlogged(l) {
				return
			}
			_ = l.SetDeadline(time.Now().Add(time.Millisecond))
			continue
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, for now
			continue
		}
		select {
		case n.open <- struct{}{}:
			n.accepting.Go(func() {
				serve(conn)
				_ = conn.Close()
				<-n.open
			})
		default:
			reset(conn)
		}
	}
}

// backlogged reports whether a connection waits to be accepted.
func backlogged(l listener) (waits bool) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waits = ready != 0 // after an interruption, it is asked again
		})
	}
	return waits
}

func (n *Network) drain(none struct{}, _ *wire.Stream) (struct{}, error) {
	for _, l := range n.listeners {
		_ = l.SetDeadline(time.Now())
	}
	n.accepting.Wait()
	return none, nil
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
