//go:build box

package kubernetes

import (
	"net"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestAPodsSocketsStayOnItsLoopback(t *testing.T) {
	w := newWorld(t)
	client, _ := w.serve(python)
	sb := w.create(client, redoubt.CreateOptions{Options: redoubt.Options{Allow: []string{w.listen()}}})
	w.py(sb, `
import errno, socket
from socket import socket as new
def outcome(action):
    try: action()
    except OSError as e: return errno.errorcode[e.errno]
    return "fine"
free = new(); free.bind(("", 8000)); free.close()
server = new(); server.bind(("", 8000)); server.listen()`)
	for action, want := range map[string]string{
		`new().connect(("127.0.0.1", 8000))`: "fine",
		`new(type=socket.SOCK_DGRAM)`:        "EPROTONOSUPPORT",
		`new(proto=262)`:                     "EPROTONOSUPPORT", // multipath TCP
		`new(socket.AF_INET6)`:               "EAFNOSUPPORT",
		`socket.create_connection(("localhost", 8000)).close() or server.accept()`: "fine",
		`new().setsockopt(socket.SOL_IP, 42, bytes(136))`:                          "EPERM", // MCAST_JOIN_GROUP
		`new().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")`:     "EPERM",
		`new().setsockopt(socket.SOL_IP, 15, 1)`:                                   "EPERM", // IP_FREEBIND
	} {
		expect.Contains(w, action+w.py(sb, "outcome(lambda: "+action+")"), "'"+want+"'")
	}
	// The guest's copy of a socket must not keep its connection open.
	expect.Contains(w, w.py(sb, `server.accept(); c = new(); c.connect(("127.0.0.1", 8000)); peer = server.accept()[0]; c.close(); peer.settimeout(60); peer.recv(1)`), "b''")
	if conn, err := net.DialTimeout("tcp", w.pods(`{{.status.podIP}}`)[0]+":8000", time.Minute); err == nil {
		_ = conn.Close()
		t.Error("the node reached a command's server")
	} else {
		expect.Contains(w, err.Error(), "refused")
	}
}
