package egress

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestOneHostPortIsOpen(t *testing.T) {
	r := newRig(t, "public", func(c *Config, _ *world) { c.HostPorts = []int{5432, 5433} })
	r.serveTCP("[::1]:5432", echo)
	r.serveTCP("127.0.0.1:6379", echo)
	c := r.open(wire.ToLoopback, "", 5432)
	expect.Equal(t, c.verdict(), wire.Connected)
	expect.Equal(t, c.send("hi").finish(), "hi")
	expect.Equal(t, r.next(), Decision{Via: ViaLoopback, Target: "localhost:5432", Allowed: true, Rule: "--host-port 5432", Address: "[::1]:5432", Sent: 2, Received: 2})
	expect.Equal(t, r.open(wire.ToLoopback, "", 5433).verdict(), wire.Refused)
	expect.Equal(t, r.open(wire.ToLoopback, "", 6379).verdict(), wire.Denied)
	expect.Equal(t, r.denial().Fix, "--host-port 6379")
	expect.Equal(t, r.open(wire.Listening, "", 0).verdict(), wire.Denied)
}

func TestNothingLeadsToTheGateway(t *testing.T) {
	r := newRig(t, "localhost a.example.com 0.0.0.0 "+ownAddr+" "+publicAddr, func(c *Config, _ *world) { c.HostPorts, c.LocalBinding = []int{7000}, true })
	r.name("a.example.com", "127.0.0.1")
	for _, addr := range []string{"127.0.0.1", "0.0.0.0", ownAddr, publicAddr} {
		r.serveTCP(addr+":7000", echo)
	}
	hosts := []string{"localhost", "a.example.com", "0.0.0.0", ownAddr}
	reserved := expect.Value(Reserve(r.config.StateDir, 7000))
	for _, host := range hosts {
		r.try(ViaConnect, host, 7000)
		expect.Equal(t, r.denial().Reason, gatewayReason)
	}
	expect.Equal(t, r.open(wire.ToLoopback, "", 7000).verdict(), wire.Denied)
	_, err := r.Publish(7000, 80)
	expect.Contains(t, fmt.Sprint(err), gatewayReason)
	_, dialled := r.traffic()
	expect.Equal(t, len(dialled), 0)
	r.tunnel(ViaConnect, publicAddr, 7000)
	_, err = Reserve(r.config.StateDir, 7000)
	expect.Equal(t, fault.Is(err, fault.Conflict), true)

	_ = reserved.Close()
	for _, host := range hosts {
		r.tunnel(ViaConnect, host, 7000)
	}
	expect.Equal(t, r.open(wire.ToLoopback, "", 7000).verdict(), wire.Connected)
}

func TestOnlyListedSocketsAreReached(t *testing.T) {
	dir := expect.Value(filepath.EvalSymlinks(expect.Value(os.MkdirTemp("", "")))) // a socket's path must be short
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	_ = os.Mkdir(dir+"/state", 0o700)
	for _, name := range []string{"/listed", "/other", "/state/own"} {
		l := expect.Value(net.Listen("unix", dir+name))
		t.Cleanup(func() { _ = l.Close() })
		go serveEach(l, echo)
	}
	_ = os.Symlink("other", dir+"/swapped")
	r := newRig(t, "", func(c *Config, _ *world) {
		c.StateDir, c.UnixSockets = dir+"/state", []string{dir + "/listed", dir + "/swapped", dir + "/state/own"}
	})
	c := r.open(wire.ToSocket, dir+"/listed", 0)
	expect.Equal(t, c.verdict(), wire.Connected)
	expect.Equal(t, c.send("hi").finish(), "hi")
	for name, want := range map[string]wire.Verdict{"/other": wire.Denied, "/state/own": wire.Denied, "/swapped": wire.Unreachable} {
		expect.Equal(t, r.open(wire.ToSocket, dir+name, 0).verdict(), want)
	}
}

func TestPublishedPorts(t *testing.T) {
	r := newRig(t, "", func(c *Config, _ *world) { c.LocalBinding = true })
	address := expect.Value(r.Publish(0, 8000))
	expect.Equal(t, address.Addr().String(), "127.0.0.1")
	expect.Equal(t, expect.Value(r.Publish(0, 8000)), address)
	expect.Equal(t, newClient(t, expect.Value(net.Dial("tcp", address.String()))).send("hi").finish(), "port 8000 heard hi")
	r.serveTCP(address.String(), echo)
	expect.Equal(t, r.open(wire.ToLoopback, "", address.Port()).verdict(), wire.Refused)

	_, err := r.Publish(int(address.Port()), 8001)
	expect.Equal(t, fault.Is(err, fault.Conflict), true)
	_, err = r.Publish(0, 1<<16)
	expect.Equal(t, fault.Is(err, fault.Invalid), true)
	conn, err := net.Dial("tcp", expect.Value(r.Publish(0, 9999)).String())
	if err == nil {
		_, err = io.ReadAll(newClient(t, conn))
	}
	expect.Contains(t, fmt.Sprint(err), "reset")

	listener := r.published[address.Port()].listener
	r.Close()
	_, err = listener.Accept()
	expect.Contains(t, fmt.Sprint(err), "closed")
	_, err = r.Publish(0, 8000)
	expect.Equal(t, fault.Is(err, fault.Closed), true)
}

func TestLocalBindingMirrorsWhatListens(t *testing.T) {
	r := newRig(t, "", func(c *Config, _ *world) { c.LocalBinding = true })
	c := r.open(wire.Listening, "", 0)
	report := func(ports ...uint16) {
		_ = c.Conn.(*wire.Pipe).SendPorts(ports)
		expect.Equal(t, c.verdict(), wire.Allowed)
	}
	var port uint16
	for tries := 0; !r.publishes(port) && tries < 10; tries++ { // another process may take a free port first
		free := expect.Value(net.Listen("tcp", "127.0.0.1:0"))
		port = uint16(free.Addr().(*net.TCPAddr).Port)
		_ = free.Close()
		report(0, port)
	}
	if !r.publishes(port) {
		t.Fatal("no port is mirrored")
	}
	expect.Equal(t, newClient(t, expect.Value(net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)))).send("hi").finish(), fmt.Sprint("port ", port, " heard hi"))
	report()
	expect.Equal(t, len(r.published), 0)
}
