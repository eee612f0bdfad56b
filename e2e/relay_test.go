//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// serveEach runs a server on the host until the test ends.
func (w *world) serveEach(network, address string, serve func(net.Conn)) net.Listener {
	l, err := net.Listen(network, address)
	expect.OK(w.t, err)
	w.t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { serve(conn); _ = conn.Close() }()
		}
	}()
	return l
}

// greeter sends a line, and once the client has finished, all that it said.
func greeter(line string) func(net.Conn) {
	return func(conn net.Conn) {
		fmt.Fprintln(conn, line)
		said, _ := io.ReadAll(conn)
		_, _ = conn.Write(said)
	}
}

// behindGreeter returns the same world, where the host's own proxy greets with the
// name that it is asked for. So no name is looked up, and nothing leaves the loopback.
func (w *world) behindGreeter() *world {
	l := w.serveEach("tcp", "127.0.0.1:0", func(conn net.Conn) {
		if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && !strings.HasSuffix(request.Host, ":81") {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			greeter(request.Host)(conn)
		}
	})
	return w.with("ALL_PROXY=http://" + l.Addr().String())
}

func portOf(l net.Listener) uint16 { return netip.MustParseAddrPort(l.Addr().String()).Port() }

// socketScript prepares a Python script, with helpers, and returns the command that runs it.
func (w *world) socketScript(text string) string {
	w.need("python3")
	w.write("script.py", `
import errno, os, select, signal, struct, sys
from socket import *

def fails(code, call, *args):
    try:
        call(*args)
    except OSError as e:
        assert e.errno in code, e
    else:
        raise AssertionError(f"{args} did not fail")

def talk(s):
    s.setblocking(True)
    with s, s.makefile() as f:
        greeting = f.readline().strip()
        s.sendall(b"ping")
        s.shutdown(SHUT_WR)
        assert f.read() == "ping"
    return greeting

def dial(address, family=AF_INET):
    s = socket(family)
    s.connect(address)
    return talk(s)
`+text)
	return "python3 -S script.py"
}

func TestClientsThatIgnoreTheProxyVariables(t *testing.T) {
	onEachKernel(t, func(w *world) {
		w.behindGreeter().sh("probe dial tcp db.test:5432\n"+w.socketScript(`
(family, _, _, _, db), = getaddrinfo("DB.test", 5432, 0, SOCK_STREAM, 0, AI_ADDRCONFIG)
assert getaddrinfo("db.test", 5432, AF_INET, SOCK_STREAM, 0, AI_ADDRCONFIG)[0][4] == db
assert dial(db) == dial(("::ffff:" + db[0], 5432), AF_INET6) == "db.test:5432"
fails([EAI_NONAME], getaddrinfo, "other.test", 5432)

# A refusal leaves the socket as it was.
s = socket()
fails([errno.EACCES], s.connect, (db[0], 22))
assert s.getsockopt(SOL_SOCKET, SO_ERROR) == 0
s.connect(db)
fails([errno.EISCONN], s.connect, db)
assert talk(s) == "db.test:5432"
fails([errno.EHOSTUNREACH, errno.ECONNRESET], dial, (db[0], 81))

# As an event loop connects, with signals arriving all the while.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(20):
    s, poller = socket(type=SOCK_STREAM | SOCK_NONBLOCK), select.epoll()
    assert s.connect_ex(db) in (0, errno.EINPROGRESS, errno.EISCONN)
    poller.register(s, select.EPOLLOUT | select.EPOLLET)
    assert poller.poll() and talk(s) == "db.test:5432"
signal.setitimer(signal.ITIMER_REAL, 0)

fails([errno.ENETUNREACH], socket(type=SOCK_DGRAM).sendto, b"x", db)
fails([errno.ENETUNREACH], socket(type=SOCK_DGRAM).connect, db)

stub = create_connection(("127.0.0.1", 53))
query = struct.pack(">6H", 1, 0x100, 1, 0, 0, 0) + b"\2db\4test\0\0\1\0\1"
stub.sendall(2 * (struct.pack(">H", len(query)) + query))
stub.shutdown(SHUT_WR)
assert stub.makefile("rb").read().count(inet_aton(db[0])) == 2

# The sandbox's own server may have the same port.
own = create_server(("", 5432))
create_connection(("localhost", 5432)).sendall(b"own")
assert own.accept()[0].recv(3) == b"own"
fails([errno.ECONNREFUSED], dial, ("127.0.0.1", 5433))
`), "--allow", "db.test:5432", "--allow", "db.test:81").ok().prints("ok\n").says("other.test", "db.test:22")
	})
}

func TestTheNetworkLeavesUnixSocketsAsTheyWere(t *testing.T) {
	onEachKernel(t, func(w *world) {
		for _, name := range []string{w.ws + "/allowed", w.ws + "/other", w.beyond + "/allowed"} {
			w.serveEach("unix", name, greeter(name))
		}
		expect.OK(w.t, os.Symlink("beyond", w.root+"/link"))
		w.write("~/policy.json", fmt.Sprintf(`{"network": {"allowUnixSockets": ["allowed", %q]}}`, w.root+"/link/allowed"))
		command := w.socketScript(`
for name in "allowed", sys.argv[1] + "/link/allowed", "../../beyond/allowed":
    assert dial(name, AF_UNIX) == os.path.realpath(name)
fails([errno.EACCES, errno.ECONNREFUSED], dial, "other", AF_UNIX)

own = socket(AF_UNIX)
own.bind("/tmp/own")
own.listen()
socket(AF_UNIX).connect("/tmp/own")
os.chmod("/tmp/own", 0)
fails([errno.EACCES], dial, "/tmp/own", AF_UNIX)
fails([errno.EPERM], socket(AF_NETLINK, SOCK_RAW).connect, (0, 1))

if sys.argv[2] == "Landlock":
    socket(AF_UNIX, SOCK_DGRAM)
    peer = own.accept()[0].getsockopt(SOL_SOCKET, SO_PEERCRED, 12)
    assert struct.unpack("3i", peer)[0] == os.getpid()
`) + " " + w.root + " '" + w.enforced().Sockets + "'"
		w.sh(command, "--policy", w.path("~/policy.json"), "--net", "allow").ok()
		w.sh(command, "--policy", w.path("~/policy.json")).ok()
	})
}

func TestWhatCannotBeAnAllowedSocket(t *testing.T) {
	w := newWorld(t)
	w.sh("true").ok()
	w.serveEach("unix", w.state+"/s", greeter("state"))
	w.serveEach("unix", w.beyond+"/s", greeter("beyond"))
	expect.OK(t, os.Symlink(w.beyond+"/s", w.path("planted")))
	for name, want := range map[string]string{w.state + "/s": "no sandbox can reach it", "planted": "leads out of it", w.beyond: "is not a socket"} {
		w.write("~/policy.json", fmt.Sprintf(`{"network": {"allowUnixSockets": [%q]}}`, name))
		w.sh("true", "--policy", w.path("~/policy.json")).refused(want)
	}
}

func TestAHostPortOpensThatPortAlone(t *testing.T) {
	w := newWorld(t)
	open, closed := portOf(w.serveEach("tcp", "127.0.0.1:0", greeter("open"))), portOf(w.serveEach("tcp", "127.0.0.1:0", greeter("closed")))
	w.sh(w.socketScript(fmt.Sprintf(`
assert dial(("127.0.0.1", %d)) == dial(("::1", %[1]d), AF_INET6) == "open"
fails([errno.ECONNREFUSED], dial, ("127.0.0.1", %d))
assert not any(name.lower().endswith("_proxy") for name in os.environ)
assert ":0050 00000000:0000 0A" in open("/proc/net/tcp").read()
`, open, closed)), "--host-port", fmt.Sprint(open), "--host-port", "80").ok()
	w.sh("true", "--net", "allow", "--host-port", "53").refused("host port 53")
}

func TestLocalBindingJoinsTheLoopbacks(t *testing.T) {
	onEachKernel(t, func(w *world) {
		outside := portOf(w.serveEach("tcp", "127.0.0.1:0", greeter("host")))
		// Another test's server may have taken a port that the sandbox picks, so it is given one that is free.
		spare := w.serveEach("tcp", "127.0.0.1:0", greeter("spare"))
		w.write("~/policy.json", `{"network": {"allowLocalBinding": true}}`)
		cmd := w.command("redoubt", script(w.socketScript(fmt.Sprintf(`
assert dial(("127.0.0.1", %d)) == dial(("::ffff:127.0.0.1", %[1]d), AF_INET6) == "host"
with create_server(("127.0.0.1", %[1]d)) as own:
    create_connection(("127.0.0.1", %[1]d)).sendall(b"own")
    assert own.accept()[0].recv(3) == b"own"
print("ready", flush=True)
input()
with create_server(("::1", %d), family=AF_INET6) as server:
    print("listening", flush=True)
    server.accept()[0].sendall(b"inside")
fails([errno.ECONNREFUSED], dial, ("127.0.0.1", %[2]d))
print("closed", flush=True)
input()
`, outside, portOf(spare))), []string{"--policy", w.path("~/policy.json")})...)
		stdin, err := cmd.StdinPipe()
		expect.OK(w.t, err)
		p := w.launch(cmd)
		await := func(word string) {
			expect.Eventually(w.t, word, func() bool {
				return strings.Contains(p.stdout.String(), word) || strings.Contains(p.stderr.String(), "Error")
			})
		}
		await("ready")
		expect.OK(w.t, spare.Close())
		fmt.Fprintln(stdin)
		await("listening")
		if conn, err := net.Dial("tcp", spare.Addr().String()); err != nil {
			w.t.Fatal(err, p.stderr.String())
		} else if got, err := io.ReadAll(conn); string(got) != "inside" || conn.Close() != nil {
			w.t.Fatalf("the server inside said %q, %v", got, err)
		}
		await("closed")
		expect.Eventually(w.t, "the host's port is free again", func() bool {
			l, err := net.Listen("tcp", spare.Addr().String())
			return err == nil && l.Close() == nil
		})
		fmt.Fprintln(stdin)
		p.wait().ok()
	})
}

func TestWhatACommandSentLastArrives(t *testing.T) {
	w := newWorld(t)
	const connections = 30
	arrived := make(chan string, connections)
	port := portOf(w.serveEach("tcp", "127.0.0.1:0", func(conn net.Conn) {
		said, err := io.ReadAll(conn)
		arrived <- fmt.Sprint(string(said), err)
	}))
	// It waits for no answer, and ends at once.
	w.sh(w.socketScript(fmt.Sprintf(`
for _ in range(%d):
    with socket() as s:
        s.connect(("127.0.0.1", %d))
        s.sendall(b"bye")
os._exit(0)
`, connections, port)), "--host-port", fmt.Sprint(port)).ok()
	expect.Eventually(w.t, "every connection arrives", func() bool { return len(arrived) == connections })
	for range connections {
		if got := <-arrived; got != "bye<nil>" {
			t.Fatalf("got %q", got)
		}
	}
}
