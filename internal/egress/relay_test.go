package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func get(target, host string, headers ...string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n" + strings.Join(append(headers, "\r\n"), "\r\n")
}

func TestRequestsToTheProxy(t *testing.T) {
	r := newRig(t, "a.example.com b.example.com")
	r.serveHTTP(publicAddr+":80", describeRequest)
	c := r.open(wire.ToProxy, "", 0)
	c.send(get("http://a.example.com/1?q", "a.example.com", "Proxy-Authorization: mine") +
		"POST http://A.example.com:80 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\n\r\n" +
		get("http://b.example.com/3", "b.example.com") + get("http://c.example.com/", "c.example.com"))
	expect.Equal(t, c.response(), "200 GET a.example.com /1?q ")
	expect.Equal(t, c.response(), "200 POST A.example.com:80 / abc")
	expect.Equal(t, c.response(), "200 GET b.example.com /3 ")
	expect.Contains(t, c.finish(), "HTTP/1.1 403 Forbidden\r\nX-Proxy-Error: blocked-by-allowlist\r\n",
		"\r\n\r\nConnection blocked by network allowlist\n", "c.example.com:80 is denied: no rule allows it", "--allow c.example.com:80")
	expect.Equal(t, fmt.Sprint(r.traffic()), "[a.example.com b.example.com] [203.0.113.10:80 203.0.113.10:80]")

	c = r.open(wire.ToProxy, "", 0).send("PUT http://a.example.com/ HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	expect.Equal(t, c.response(), "100 ")
	expect.Equal(t, c.send("up").response(), "200 PUT a.example.com / up")

	long := strings.Repeat("0123456789", 100<<10)
	c.send(fmt.Sprintf("PUT http://a.example.com/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(long), long))
	expect.Equal(t, c.response() == "200 PUT a.example.com / "+long, true)

	for request, status := range map[string]string{
		get("http://a.example.com/", "b.example.com"):                                      "403 ",
		get("/", "a.example.com"):                                                          "400 ",
		get("ftp://a.example.com/", "a.example.com"):                                       "400 ",
		get("http://a.example.com/", "a.example.com", "X: "+strings.Repeat("x", 64<<10)):   "431 ",
		get("http://a.example.com/", "a.example.com", "X: "+strings.Repeat("x", 63<<10)):   "200 ",
		"CONNECT a.example.com:0 HTTP/1.1\r\n\r\n":                                         "400 ",
		"POST http://c.example.com/ HTTP/1.1\r\n\r\n" + strings.Repeat("unread ", 200<<10): "403 ",
	} {
		expect.Equal(t, r.open(wire.ToProxy, "", 0).send(request).response()[:4], status)
	}
}

func TestARedirectIsReportedByName(t *testing.T) {
	r := newRig(t, "a.example.com")
	r.serveHTTP(publicAddr+":80", func(w http.ResponseWriter, req *http.Request) {
		if req.Host == "a.example.com" {
			http.Redirect(w, req, "http://cdn.example.net/", http.StatusFound)
		}
	})
	for _, want := range []int{403, 200} {
		res := expect.Value(r.httpClient(nil).Get("http://a.example.com/"))
		_ = res.Body.Close()
		if expect.Equal(t, res.StatusCode, want); want == 403 {
			r.setRules("a.example.com " + strings.TrimPrefix(r.denial().Fix, "--allow "))
		}
	}
}

func TestEveryRequestInATunnelMustNameItsHost(t *testing.T) {
	r := newRig(t, "a.example.com b.example.com "+publicAddr+" !c.example.com")
	r.serveHTTP(publicAddr+":8080", func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/bad" {
			t.Errorf("the server got a request for %s", req.Host)
		}
		describeRequest(w, req)
	})
	good, bad := get("/", "A.example.com.:8080"), get("/bad", "b.example.com")
	for _, via := range tunnels {
		for _, before := range []string{"", good, get("/", "a.example.com", "Connection: Upgrade", "Upgrade: websocket")} {
			c := r.tunnel(via, "a.example.com", 8080).send(before + bad)
			if before != "" {
				expect.Contains(t, c.response(), "200 GET")
			}
			expect.Contains(t, c.response(), "403 ", `the Host header is "b.example.com", and must be a.example.com`)
			expect.Equal(t, r.denial().Via, via)
		}
	}
	r.serveTCP(publicAddr+":8081", func(conn net.Conn) { // the most lenient of servers
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "Host") {
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		}
	})
	for request, status := range map[string]string{
		"\r\n\r\n" + good: "200 ",
		fmt.Sprintf("POST / HTTP/1.1\r\nHost: a.example.com\r\nContent-Length: %d\r\n\r\n%s", len(bad), bad): "200 ",
		"\r\n\r\n" + bad: "403 ",
		get(`http://a.example.com\@b.example.com/bad`, "a.example.com"):                 "403 ",
		get("http://b.example.com/bad", "a.example.com"):                                "403 ",
		get("/bad", "a.example.com", "Host: b.example.com"):                             "400 ",
		get("/bad", "a.example.com", "Host : b.example.com"):                            "400 ",
		get("/bad", "a.example.com", "Content-Length: 1", "Transfer-Encoding: chunked"): "400 ",
		strings.Replace(bad, " ", "  ", 1):                                              "400 ",
		strings.Replace(bad, "HTTP", "http", 1):                                         "400 ",
		get("/bad?"+strings.Repeat("x", 40<<10), "b.example.com"):                       "403 ",
		strings.Repeat("\n", 40<<10) + bad:                                              "403 ",
	} {
		if got := r.tunnel(ViaDirect, "a.example.com", 8081).send(request).response(); got[:4] != status {
			t.Errorf("%.80q: %s", request, got)
		}
	}
	c := r.tunnel(ViaDirect, "a.example.com", 8080)
	for _, b := range good + bad {
		c.send(string(b))
	}
	expect.Equal(t, c.response()[:4]+c.response()[:4], "200 403 ")

	c = r.tunnel(ViaDirect, publicAddr, 8080).send(get("/", "any.example.org") + get("/bad", "c.example.com"))
	expect.Equal(t, c.response()[:4]+c.response()[:4], "200 403 ")
}

// clientHello returns the first record of a real client.
func clientHello(name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	b := make([]byte, 16<<10)
	return b[:expect.Value(far.Read(b))]
}

// fragment puts a record's content into records of size bytes.
func fragment(record []byte, size int) (records []byte) {
	for piece := range slices.Chunk(record[5:], size) {
		records = append(append(records, 22, 3, 1, byte(len(piece)>>8), byte(len(piece))), piece...)
	}
	return records
}

func TestAServerNameMustAgree(t *testing.T) {
	r := newRig(t, "a.example.com b.example.com")
	r.serveTCP(publicAddr+":443", echo)
	for _, via := range tunnels {
		for _, size := range []int{1, 100, 16 << 10} {
			for _, name := range []string{"A.example.com", ""} {
				hello := string(fragment(clientHello(name), size)) + "more"
				expect.Equal(t, r.tunnel(via, "a.example.com", 443).send(hello[:3]).send(hello[3:]).finish(), hello)
			}
			hello := string(fragment(clientHello("b.example.com"), size))
			for _, before := range []string{"", "\x15\x03\x01\x00\x02\x01\x5a", "\x16\x03\x01\x00\x00"} {
				expect.Equal(t, r.tunnel(via, "a.example.com", 443).send(before+hello[:1]).send(hello[1:]).finish(), accessDenied)
				if d := r.denial(); before == "" {
					expect.Equal(t, d.Reason, `the TLS server name is "b.example.com", and must be a.example.com`)
				}
			}
		}
	}
}

func TestOtherProtocolsPassUntouched(t *testing.T) {
	r := newRig(t, "a.example.com")
	r.serveTCP(publicAddr+":22", func(conn net.Conn) {
		fmt.Fprint(conn, "SSH-2.0-test\r\n")
		heard, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "heard %s", heard)
	})
	heard := make(chan string)
	r.serveTCP(publicAddr+":23", func(conn net.Conn) {
		_ = closeWrite(conn)
		heard <- string(expect.Value(io.ReadAll(conn)))
	})
	r.serveTCP(publicAddr+":7", echo)
	noise := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, via := range tunnels {
		expect.Equal(t, r.tunnel(via, "a.example.com", 22).expect("SSH-2.0-test\r\n").send("SSH-2.0-me\r\n").finish(), "heard SSH-2.0-me\r\n")

		c := r.tunnel(via, "a.example.com", 23)
		expect.Equal(t, string(expect.Value(io.ReadAll(c))), "")
		c.send("after the server's half close").finish()
		expect.Equal(t, <-heard, "after the server's half close")
	}
	for _, first := range []string{
		"GET", "GET key\r\n", "hello world", "\n", "\x16\x03\x00\x00\x07\x09mongo", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", strings.Repeat("a", 100<<10), string(noise),
	} {
		c := r.tunnel(ViaDirect, "a.example.com", 7)
		go func() { _, _ = io.WriteString(c, first) }()
		c.expect(first)
	}
}

func TestUpgradesAndStreamsSurvive(t *testing.T) {
	r := newRig(t, "a.example.com")
	r.serveTCP(publicAddr+":80", func(conn net.Conn) {
		in := bufio.NewReader(conn)
		switch expect.Value(http.ReadRequest(in)).URL.Path {
		case "/ws":
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\nwelcome")
			_, _ = io.Copy(conn, in)
			fmt.Fprint(conn, " and bye")
		case "/events":
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
			_, _ = in.ReadByte() // until the client has seen that, and half-closes
			fmt.Fprint(conn, "3\r\ntwo\r\n0\r\nSum: 3\r\n\r\n")
		case "/old":
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\nmiXed: case\r\n\r\nto the end")
		case "/short":
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut")
		case "/early":
			fmt.Fprint(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		}
	})
	for _, ask := range []func(path string, headers ...string) *client{
		func(path string, h ...string) *client {
			return r.open(wire.ToProxy, "", 0).send(get("http://a.example.com"+path, "a.example.com", h...))
		},
		func(path string, h ...string) *client {
			return r.tunnel(ViaDirect, "a.example.com", 80).send(get(path, "a.example.com", h...))
		},
	} {
		c := ask("/ws", "Upgrade: websocket").send("early")
		expect.Equal(t, c.response(), "101 ")
		expect.Equal(t, c.expect("welcomeearly").send("\x81\x00").finish(), "\x81\x00 and bye")
		c = ask("/events").expect("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
		expect.Equal(t, c.finish(), "3\r\ntwo\r\n0\r\nSum: 3\r\n\r\n")
		expect.Equal(t, string(expect.Value(io.ReadAll(ask("/old")))), "HTTP/1.0 200 OK\r\nmiXed: case\r\n\r\nto the end")
		_, err := io.ReadAll(ask("/short"))
		expect.Equal(t, err, wire.ErrReset)
		expect.Equal(t, ask("/early", "Content-Length: 1000000").response(), "413 no")
	}
}

func TestAClientThatGivesUpResetsItsServer(t *testing.T) {
	r := newRig(t, "a.example.com")
	ended := make(chan error)
	r.serveTCP(publicAddr+":7", func(conn net.Conn) {
		fmt.Fprint(conn, "hi")
		_, err := io.ReadAll(conn)
		ended <- err
	})
	r.tunnel(ViaDirect, "a.example.com", 7).expect("hi").send("\x00").Conn.(*wire.Pipe).Reset()
	expect.Contains(t, fmt.Sprint(<-ended), "reset")
}

func TestSOCKSRefusesUDP(t *testing.T) {
	r := newRig(t, "public")
	r.serveTCP("[2001:db8::1]:7", echo)
	r.serveTCP(publicAddr+":7", echo)
	v4, v6 := "\x01\xcb\x00\x71\x0a\x00\x07", "\x04\x20\x01\x0d\xb8"+strings.Repeat("\x00", 11)+"\x01\x00\x07"
	for request, want := range map[string]string{
		"\x01\x00" + v4 + "hi": string(socksReply(socksOK)) + "hi", "\x01\x00" + v6 + "hi": string(socksReply(socksOK)) + "hi",
		"\x03\x00" + v4: string(socksReply(socksBadCommand)), "\x01\x00\x09": string(socksReply(socksBadAddress)),
	} {
		expect.Equal(t, r.open(wire.ToProxy, "", 0).send("\x05\x01\x00\x05"+request).finish(), "\x05\x00"+want)
	}
}

func FuzzSOCKS(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x01a\x00\x50rest"))
	f.Add([]byte("\x05\x02\x02\x00\x05\x01\x00\x01\x01\x02\x03\x04\x01\xbb"))
	f.Fuzz(func(t *testing.T, data []byte) {
		in := bytes.NewReader(data)
		var out bytes.Buffer
		_, port, err := readSOCKS(in, &out)
		if used := data[:len(data)-in.Len()]; err == nil && (out.String() != "\x05\x00" || !bytes.HasSuffix(used, []byte{byte(port >> 8), byte(port)})) {
			t.Errorf("port %d after reading %q and answering %q", port, used, &out)
		}
	})
}

// FuzzSniff holds that what Go's servers take for HTTP/1 or TLS is never relayed unchecked.
func FuzzSniff(f *testing.F) {
	f.Add([]byte(get("/", "a")))
	f.Add([]byte("SSH-2.0-x\r\n"))
	f.Add(clientHello("a.example.com"))
	f.Add(fragment(clientHello("a.example.com"), 7))
	f.Fuzz(func(t *testing.T, data []byte) {
		var early bytes.Buffer
		kind, passed, _ := sniff(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(data))), &early)
		if !bytes.Equal(early.Bytes(), data[:passed]) || bytes.Contains(bytes.TrimSpace(data[:passed]), []byte("\n")) {
			t.Errorf("passed on %q", &early)
		}
		if req, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(data))); err == nil && req.ProtoMajor == 1 && kind != plainHTTP {
			t.Errorf("a request is taken for %d", kind)
		}
		_, raw, err := readHello(bytes.NewReader(data))
		if !bytes.HasPrefix(data, raw) || err == nil && kind != overTLS {
			t.Errorf("a ClientHello is taken for %d, or altered", kind)
		}
	})
}
