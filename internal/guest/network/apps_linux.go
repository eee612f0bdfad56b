package network

import (
	"errors"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// ListenForApps has the connections on which apps register served, from Serve on.
func (n *Network) ListenForApps(setup confine.Setup, box *confine.Sandbox, lines, http func(net.Conn)) error {
	i := slices.IndexFunc(setup.Plan.Sockets, func(s view.Socket) bool { return s.Path == view.AppSocket })
	if i < 0 {
		return nil
	}
	l, err := listenOn(box.Sockets[i])
	if err != nil {
		return err
	}
	if n.add(l, lines); setup.Network == policy.NetHost || n.own[wire.AppPort] {
		return nil
	}
	// Not by package net, whose first listener probes the kernel: most sandboxes have no other.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	n.own[wire.AppPort] = true
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: wire.AppPort, Addr: loopbacks()[0].As4()}), unix.Listen(fd, unix.SOMAXCONN)); err != nil {
		return err
	}
	if l, err = listenOn(fd); err == nil {
		n.add(l, http)
	}
	return err
}
