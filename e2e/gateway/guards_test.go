//go:build linux

package gateway

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// raw sends some bytes and no more, and returns the status of the reply.
func (c *client) raw(request string) int {
	c.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
	expect.OK(c.t, err)
	defer conn.Close()
	expect.OK(c.t, conn.SetDeadline(time.Now().Add(expect.Patience)))
	_, _ = io.WriteString(conn, request) // it may be refused half-way
	_ = conn.(*net.TCPConn).CloseWrite()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	expect.OK(c.t, err)
	return response.StatusCode
}

// bySocket returns a client that uses the Unix socket, and no token.
func (c *client) bySocket() *client {
	other := c.with("Authorization", "")
	other.http = &http.Client{Timeout: expect.Patience, Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.state+"/gateway/socket")
	}}}
	return other
}

func TestATokenIsNeeded(t *testing.T) {
	c := sharedGateway(t)
	nobody := c.with("Authorization", "")
	for _, path := range []string{"/sandboxes", "/primitives", "/metrics", "/openapi.json", "/api/v1/tokens"} {
		if r := nobody.get(path).want(http.StatusUnauthorized, "needs a token", "hint: "); r.header.Get("Redoubt-Error") != "denied" || r.header.Get("WWW-Authenticate") == "" {
			t.Errorf("the headers are %v", r.header)
		}
		c.as(c.token+"x").get(path).want(http.StatusUnauthorized, "wrong")
		nobody.get("/t/" + c.token[1:] + path).want(http.StatusUnauthorized)
		c.get(path).want(http.StatusOK)
		nobody.get("/t/" + c.token + path).want(http.StatusOK)
		c.bySocket().get(path).want(http.StatusOK)
	}
	nobody.do(http.MethodPost, "/rpc", request("fs.list", nil)).want(http.StatusUnauthorized)
	nobody.get("/health").want(http.StatusOK).json().want("status", "ok")
	c.as("wrong").get("/health").want(http.StatusUnauthorized)
	c.bySocket().as("wrong").get("/sandboxes").want(http.StatusUnauthorized)

	for _, name := range []string{"token", "socket"} {
		if info, err := os.Stat(c.state + "/gateway/" + name); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	if log := c.Log.String(); strings.Contains(log, c.token[1:]) || !strings.Contains(log, `"status":401`) {
		t.Errorf("the log is %s", log)
	}
}

func TestAWebPageCannotDriveIt(t *testing.T) {
	c := sharedGateway(t)
	port := c.URL[strings.LastIndex(c.URL, ":"):]
	for _, page := range []*client{
		c.with("Origin", "https://example.com"), c.with("Origin", "null"), c.with("Origin", "http://127.0.0.1:1"),
		c.with("Sec-Fetch-Site", "cross-site"), c.with("Sec-Fetch-Site", "same-site"),
		c.with("Host", "rebound.example.com"+port), c.with("Host", "localhost.example.com"),
	} {
		page.get("/sandboxes").want(http.StatusForbidden)
		page.do(http.MethodOptions, "/rpc", nil).want(http.StatusForbidden)
	}
	for _, own := range []*client{c.with("Origin", c.URL).with("Sec-Fetch-Site", "same-origin"), c.with("Host", "localhost"+port), c.with("Host", "[::1]"+port)} {
		own.get("/sandboxes").want(http.StatusOK)
	}
	if r := c.do(http.MethodOptions, "/rpc", nil).want(http.StatusNoContent); r.header.Get("Access-Control-Allow-Origin") != "" {
		t.Errorf("the headers are %v", r.header)
	}
	for _, media := range []string{"", "text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"} {
		c.with("Content-Type", media).do(http.MethodPost, "/rpc", request("fs.list", nil)).want(http.StatusUnsupportedMediaType, "application/json")
	}
	c.with("Content-Type", "Application/JSON; charset=utf-8").call("fs.list", nil)
}

func TestBadRequestsGetClearErrors(t *testing.T) {
	c := sharedGateway(t)
	c.get("/rpc").want(http.StatusMethodNotAllowed)
	c.get("/nowhere").want(http.StatusNotFound)

	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	call := func(params string) string {
		return `{"jsonrpc":"2.0","method":"fs.list","params":{"x":` + params + `}}`
	}
	c.do(http.MethodPost, "/rpc", call(nested(90))).want(http.StatusOK, `"result"`)
	c.do(http.MethodPost, "/rpc", call(nested(1_000_000))).want(http.StatusOK, "-32700", "nested more than 100 levels")
	c.do(http.MethodPost, "/sandboxes", `{"labels":`+nested(1_000_000)+`}`).want(http.StatusBadRequest, "nested more than 100 levels")

	head := "POST /rpc HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + c.token + "\r\nContent-Type: application/json\r\n"
	for request, want := range map[string]int{
		head + "Content-Length: 33554433\r\n\r\n": http.StatusRequestEntityTooLarge, // before any of it has come
		head + "Transfer-Encoding: chunked\r\n\r\n2000001\r\n" + strings.Repeat(" ", 32<<20+1) + "\r\n0\r\n\r\n": http.StatusRequestEntityTooLarge,
		head + "Content-Length: 10\r\n\r\n{":                    http.StatusBadRequest,
		head + "X: " + strings.Repeat("x", 80<<10) + "\r\n\r\n": http.StatusRequestHeaderFieldsTooLarge,
		"not HTTP\r\n\r\n":                                      http.StatusBadRequest,
	} {
		if got := c.raw(request); got != want {
			t.Errorf("got %d, want %d, for %.200q", got, want, strings.TrimPrefix(request, head))
		}
	}
	c.do(http.MethodPost, "/sandboxes", `{`).want(http.StatusBadRequest)
	c.do(http.MethodPost, "/sandboxes", obj{"hyde": []string{"x"}}).want(http.StatusBadRequest, "did you mean hide?")
}

func TestHeadersThatNeverEndAreGivenUpOn(t *testing.T) {
	c := sharedGateway(t)
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
	expect.OK(t, err)
	defer conn.Close()
	expect.OK(t, conn.SetDeadline(time.Now().Add(expect.Patience)))
	_, err = io.WriteString(conn, "GET /health HTTP/1.1\r\n")
	expect.OK(t, err)
	c.get("/health").want(http.StatusOK)
	_, err = io.ReadAll(conn)
	expect.OK(t, err)
}

func TestATokenForOneSandbox(t *testing.T) {
	owner := sharedGateway(t)
	mine, other := owner.create(obj{"name": "token-mine", "net": "allow"}), owner.create(obj{"name": "token-other"})
	made := owner.do(http.MethodPost, "/api/v1/tokens", obj{"sandbox_id": "token-mine", "label": "agent"}).want(http.StatusOK).json().want("sandbox_id", mine.id)
	c := mine.as(made.text("token"))

	c.call("fs.list", nil)
	c.on("token-mine").call("fs.list", nil)
	c.get("/sandboxes").want(http.StatusOK).json().want("sandboxes.0.id", mine.id, "sandboxes.1", nil)
	for _, route := range []string{
		"POST /rpc", "POST /rpc/stream", "GET /api/v1/files?path=a", "POST /sandboxes", "GET /metrics", "GET /api/v1/tokens", "POST /api/v1/tokens",
		"GET /sandboxes/" + other.id, "POST /sandboxes/token-other/rpc", "DELETE /sandboxes/token-other", "GET /sandboxes/token-none",
		"POST /api/v1/sandboxes/token-mine/fork", "DELETE /sandboxes/token-mine?purge=true",
	} {
		method, path, _ := strings.Cut(route, " ")
		c.do(method, path, request("fs.list", nil)).want(http.StatusForbidden, "only for using the sandbox "+mine.id)
	}
	for method, params := range map[string]obj{"sandbox.fork": nil, "sandbox.merge": {"fork": other.id}, "network.allow": {"hosts": []string{"example.com"}}} {
		c.rpc(method, params).want("error.data.code", "denied")
	}
	mine.call("network.allow", obj{"hosts": []string{"example.com"}})

	listed := owner.get("/api/v1/tokens?sandbox_id=token-mine").want(http.StatusOK).json()
	listed.want("tokens.0.id", made.text("id"), "tokens.0.label", "agent", "tokens.0.token", nil)
	ended := make(chan reply)
	go func() {
		r, _ := c.try(t.Context(), http.MethodPost, c.rpcPath(), request("shell.exec", obj{"command": "touch began; sleep 600", "timeout_s": 0}))
		ended <- r
	}()
	mine.awaitFile("began")
	owner.do(http.MethodDelete, "/api/v1/tokens/"+made.text("id"), nil).want(http.StatusNoContent)
	(<-ended).want(http.StatusOK, `"interrupted":true`)
	c.get("/sandboxes").want(http.StatusUnauthorized)
	owner.do(http.MethodDelete, "/api/v1/tokens/"+made.text("id"), nil).want(http.StatusNotFound)
}

// curl returns a command line that prints the status of a request without a token.
func curl(t *testing.T, args string) string {
	if _, err := os.Stat("/usr/bin/curl"); err != nil {
		testmain.Missing(t, "curl is not installed")
	}
	return "/usr/bin/curl -s -o /dev/null -w '%{http_code}' " + args
}

func TestNoSandboxAndNoOtherUserCanDriveIt(t *testing.T) {
	t.Parallel()
	m, elsewhere := scratchMachine(t), scratchMachine(t)
	c := m.serveTrusting(t)
	port, list := c.URL[strings.LastIndex(c.URL, ":")+1:], curl(t, c.URL+"/sandboxes")
	outside := func(as *syscall.Credential, command string) string {
		cmd := exec.Command("sh", "-c", command)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", m.env, &syscall.SysProcAttr{Credential: as}
		out, _ := cmd.Output()
		return string(out)
	}
	inside := func(on *machine, command string, flags ...string) string {
		out, _ := on.command(t.Context(), append(append([]string{"run", "--no-checkpoint"}, flags...), "--", "sh", "-c", command)...).Output()
		return string(out)
	}
	want := func(who, got, status string) {
		t.Helper()
		if got != status {
			t.Errorf("%s got %q, want %s", who, got, status)
		}
	}
	want("the user", outside(nil, list), "200")
	want("the gateway's own sandbox with --net host", c.create(obj{"net": "host"}).sh(list), "401")
	want("a run with --net host", inside(m, list, "--net", "host"), "401")
	want("another state folder's", inside(elsewhere, list, "--net", "host"), "401")
	want("one that was given the token", inside(elsewhere, curl(t, c.URL+"/t/"+c.token+"/sandboxes"), "--net", "host"), "200")
	// Here it is Redoubt's own process that connects.
	want("another state folder's, by a host port", inside(elsewhere, list, "--host-port", port), "401")
	if got := inside(m, curl(t, c.URL+"/health"), "--host-port", port); got == "200" {
		t.Error("a sandbox reached its own state folder's gateway by a host port")
	}
	if out := inside(m, "cat "+m.state+"/gateway/token", "--rw", m.root); strings.Contains(out, c.token) {
		t.Error("a sandbox read the token")
	}
	if os.Geteuid() == 0 { // nobody else can become another user
		want("another user", outside(&syscall.Credential{Uid: 61235, Gid: 61235}, list), "401")
	}
}

func TestTheSocketAsksWhoItsPeerIs(t *testing.T) {
	m := newMachine(t)
	socket := m.root + "/socket"
	m.serve(t, "--socket", socket)
	request := curl(t, "--unix-socket "+socket+" http://localhost/sandboxes")
	users := map[*syscall.Credential]string{nil: "200"}
	if os.Geteuid() == 0 {
		expect.OK(t, os.Chmod(m.root, 0o755))
		expect.OK(t, os.Chmod(socket, 0o666)) // as a careless operator might
		users[&syscall.Credential{Uid: 61235, Gid: 61235}] = "401"
	}
	for as, want := range users {
		cmd := exec.Command("sh", "-c", request)
		cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", m.env, &syscall.SysProcAttr{Credential: as}
		if got, err := cmd.Output(); string(got) != want {
			t.Errorf("%s got %s (%v), want %s", fmt.Sprint(as), got, err, want)
		}
	}
}
