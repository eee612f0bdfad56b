package egress

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func withEnviron(environ ...string) func(*Config, *world) {
	return func(c *Config, _ *world) { c.Environ = environ }
}

// corporate is a proxy whose every server first says what was asked for, and then echoes.
func corporate(conn net.Conn) {
	for in := bufio.NewReader(conn); ; {
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		asked := req.RequestURI + " " + req.Header.Get("Proxy-Authorization") + req.Header.Get("Max-Forwards") + ";"
		switch {
		case req.Host == "blocked.example.com:443":
			fmt.Fprint(conn, "HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
		case req.Method == http.MethodConnect:
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n"+asked)
			_, _ = io.Copy(conn, in)
			return
		default:
			fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(asked), asked)
		}
	}
}

func TestTheHostsProxyIsUsed(t *testing.T) {
	r := newRig(t, "a.example.com *.example.com *.example.org localhost", withEnviron(
		"HTTPS_PROXY=http://me:pw@proxy.corp:3128", "http_proxy=proxy.corp:3128", "NO_PROXY=.example.org"))
	r.serveTCP("proxy.corp:3128", corporate)
	for _, via := range tunnels {
		expect.Equal(t, r.tunnel(via, "a.example.com", 22).expect("a.example.com:22 Basic bWU6cHc=;").send("hi").finish(), "hi")
		expect.Equal(t, r.next().Address, "http://proxy.corp:3128")
		expect.Equal(t, fmt.Sprint(r.traffic()), "[] [proxy.corp:3128]")
	}
	r.try(ViaConnect, "blocked.example.com", 443)
	expect.Equal(t, r.next().Error, "the host's proxy: it answers 407")

	r.name("unknown.example.com")
	r.tunnel(ViaDirect, "unknown.example.com", 443).expect("unknown.example.com:443 ")
	r.name("inward.example.com", publicAddr, "10.0.0.1")
	r.try(ViaDirect, "inward.example.com", 443)
	expect.Contains(t, r.denial().Reason, "10.0.0.1 is a private address")

	r.serveTCP(publicAddr+":7", echo)
	r.serveTCP("127.0.0.1:7", echo)
	for _, exempt := range []string{"a.example.org", "localhost"} {
		expect.Equal(t, r.tunnel(ViaDirect, exempt, 7).send("direct").finish(), "direct")
	}

	expect.Equal(t, r.open(wire.ToProxy, "", 0).send(get("http://a.example.com:81/x", "a.example.com", "Max-Forwards: 0")).response(), "200 http://a.example.com:81/x ;")
	// This connection is to the parent itself, which would go anywhere.
	for _, request := range []string{get("http://evil.test/", "a.example.com"), "CONNECT a.example.com:25 HTTP/1.1\r\n\r\n", "\x00\r\n\r\n"} {
		c := r.tunnel(ViaDirect, "a.example.com", 80)
		expect.Equal(t, c.send(get("/y", "a.example.com")).response(), "200 http://a.example.com/y ;")
		expect.Equal(t, c.send(request).response()[:2], "40")
	}
}

func TestOtherKindsOfParent(t *testing.T) {
	r := newRig(t, "a.example.com", withEnviron("ALL_PROXY=socks5h://proxy.corp"))
	r.serveTCP("proxy.corp:1080", func(conn net.Conn) {
		host, port, _ := readSOCKS(conn, conn)
		fmt.Fprintf(conn, "%s%s %d;", socksReply(socksOK), host, port)
		echo(conn)
	})
	expect.Equal(t, r.tunnel(ViaDirect, "a.example.com", 80).expect("a.example.com 80;").send("hi").finish(), "hi")

	config, trusted := realServers(t, "proxy.corp")
	for variable, failure := range map[string]string{
		trusted: "", "SSL_CERT_FILE=/dev/null": "unknown authority", "HTTPS_PROXY=ftp://me:pw@proxy.corp": "not an http, https or socks5 URL",
	} {
		r = newRig(t, "a.example.com", withEnviron("HTTPS_PROXY=https://proxy.corp", variable))
		go serveEach(tls.NewListener(r.listener("proxy.corp:443"), config("proxy.corp")), corporate)
		r.serveTCP(publicAddr+":7", echo)
		if c, _ := r.try(ViaDirect, "a.example.com", 7); failure == "" {
			expect.Equal(t, c.expect("a.example.com:7 ;").send("hi").finish(), "hi")
		} else if c != nil {
			t.Errorf("connected with %s", variable)
		} else {
			expect.Contains(t, r.next().Error, failure)
		}
	}
}
