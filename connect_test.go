//go:build linux

package redoubt_test

import (
	"bufio"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// server is redoubt serve, on the per-user socket and on loopback.
type server struct {
	*testmain.Gateway
	token string
}

func (s *server) start(url string) (err error) {
	home := os.Getenv("HOME")
	cmd := exec.Command("redoubt", "serve", "--listen", strings.TrimPrefix(url, "http://"), "--grace", "0s", "--workspace", home)
	if s.Gateway, err = testmain.StartGateway(cmd); err != nil {
		return err
	}
	token, err := os.ReadFile(home + "/.local/state/redoubt/gateway/token")
	s.token = strings.TrimSpace(string(token))
	return err
}

func connect(t *testing.T, url string, o *redoubt.ConnectOptions) *redoubt.Client {
	t.Helper()
	c, err := redoubt.Connect(t.Context(), url, o)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, c.Close()) })
	return c
}

// TestGateway has what only a gateway's sandboxes can do. The other tests run on those too.
func TestGateway(t *testing.T) {
	if gateway == nil {
		_, err := open(t, redoubt.Options{}).Stop(t.Context())
		wantError(t, err, redoubt.ErrUnsupported, "Connect")
		return
	}
	t.Run("lifecycle", testLifecycle)
	t.Run("addresses", testAddresses)
	t.Run("call ids", testCallIDsArePrivate)
}

func testLifecycle(t *testing.T) {
	ctx, c, ws := t.Context(), connect(t, gateway.URL+"/t/"+gateway.token, nil), t.TempDir()
	t.Setenv("PASSED", "ours")
	t.Chdir(ws)
	o := redoubt.CreateOptions{Name: "dev", Labels: map[string]string{"team": "data"}, TTL: time.Hour, Options: redoubt.Options{Workspace: ".", Env: []string{"PASSED"}}}
	first, err := c.GetOrCreate(ctx, o)
	expect.OK(t, err)
	expect.OK(t, first.Close())
	_, err = first.Run(ctx, redoubt.Shell("true"))
	wantError(t, err, redoubt.ErrClosed)
	_, err = c.Create(ctx, o)
	wantError(t, err, redoubt.ErrConflict, "dev")
	sb, err := c.Get(ctx, "dev")
	expect.OK(t, err)
	defer sb.Close()
	defer func() {
		expect.OK(t, sb.Destroy(ctx, true))
		_, err = c.Get(ctx, "dev")
		wantError(t, err, redoubt.ErrNotFound, "dev")
	}()

	cutOff := redoubt.Shell("echo $PASSED >> ran; echo now; sleep 600")
	cutOff.Stdout = writerFunc(func([]byte) error { sh(t, sb, "true"); return gateway.End(syscall.SIGKILL) })
	_, err = sb.Run(ctx, cutOff)
	expect.OK(t, gateway.start(gateway.URL))
	wantError(t, err, redoubt.ErrUnreachable, "not repeated")
	sh(t, sb, "echo again >> ran")
	wantFile(t, ws, "ran", "ours\nagain\n")

	_, err = sb.Stop(ctx)
	expect.OK(t, err)
	listed, err := c.List(ctx, "team=data")
	if expect.OK(t, err); len(listed) != 1 || listed[0].Name != "dev" || listed[0].State != "stopped" {
		t.Fatalf("%+v", listed)
	}
	stopped, err := c.Get(ctx, sb.Info().ID)
	expect.OK(t, err)
	defer stopped.Close()
	status, err := stopped.Resume(ctx)
	if expect.OK(t, err); status.State != "running" || !status.Expires.After(status.Created) || stopped.Info().Workspace != sb.Info().Workspace {
		t.Errorf("%+v, %+v", status, stopped.Info())
	}
}

func testAddresses(t *testing.T) {
	behind, err := url.Parse(gateway.URL)
	expect.OK(t, err)
	proxy := httptest.NewTLSServer(http.StripPrefix("/below", httputil.NewSingleHostReverseProxy(behind)))
	defer proxy.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	expect.OK(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600))
	sb, err := connect(t, proxy.URL+"/below/", &redoubt.ConnectOptions{Token: gateway.token, CA: ca}).Create(t.Context(), redoubt.CreateOptions{})
	expect.OK(t, err)
	sh(t, sb, "true")
	expect.OK(t, sb.Close())
	connect(t, "unix://"+os.Getenv("HOME")+"/.local/state/redoubt/gateway/socket", nil)

	for address, want := range map[string]error{
		proxy.URL:                        redoubt.ErrDenied,
		gateway.URL + "/t/dummy-token":   redoubt.ErrDenied,
		gateway.URL + "/elsewhere":       redoubt.ErrUnsupported,
		"unix://" + ca:                   redoubt.ErrUnreachable,
		"localhost:1":                    redoubt.ErrInvalid,
		"http://a:port/t/dummy-token":    redoubt.ErrInvalid,
		gateway.URL + "/t/dummy%0Atoken": redoubt.ErrInvalid,
	} {
		_, err := redoubt.Connect(t.Context(), address, nil)
		if wantError(t, err, want); strings.Contains(err.Error(), "dummy") {
			t.Errorf("%q shows the token", err)
		}
	}
}

func testCallIDsArePrivate(t *testing.T) {
	dial := func(client string) *wire.Stream {
		conn, err := net.Dial("tcp", strings.TrimPrefix(gateway.URL, "http://"))
		expect.OK(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "GET /t/%s%s?client=%s HTTP/1.1\r\nHost: localhost\r\nUpgrade: redoubt\r\n\r\n", gateway.token, wire.ConnectionPath, strings.Repeat(client, 16))
		expect.OK(t, err)
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		expect.OK(t, errors.Join(err, answer.Body.Close()))
		return wire.NewStream(conn)
	}
	sb := open(t, redoubt.Options{})
	for canceller, interrupted := range map[string]bool{"a": true, "b": false} {
		running, other := dial("a"), dial(canceller)
		command := `{"command": "echo; until rm go; do sleep 0.01; done 2>/dev/null", "stream": true}`
		expect.OK(t, running.SendJSON(wire.Request, wire.ClientRequest{Method: "shell.exec", Sandbox: sb.Info().ID, ID: canceller, Params: []byte(command)}))
		var outcome wire.Outcome
		expect.OK(t, running.Await(&outcome, func(wire.Kind, []byte) error {
			expect.OK(t, other.SendJSON(wire.Request, wire.ClientRequest{Method: "call.cancel", Params: fmt.Appendf(nil, `{"id": %q}`, canceller)}))
			if expect.OK(t, other.Await(new(struct{}), nil)); !interrupted {
				sh(t, sb, "touch go")
			}
			return nil
		}))
		if outcome.Interrupted != interrupted {
			t.Errorf("after a cancellation by %s: %+v", canceller, outcome)
		}
	}
}

func TestARunningCommandIsSignalledAndAnyPrimitiveIsCalled(t *testing.T) {
	ctx, sb := t.Context(), open(t, redoubt.Options{})
	var process *redoubt.Process
	sleeper := redoubt.Exec("sleep", "600")
	sleeper.OnStart = func(p *redoubt.Process) {
		process = p
		wantError(t, p.Signal(ctx, 99), redoubt.ErrInvalid, "99")
		expect.OK(t, p.Signal(ctx, syscall.SIGUSR1))
	}
	result, err := sb.Run(ctx, sleeper)
	if expect.OK(t, err); result.Signal != int(syscall.SIGUSR1) {
		t.Errorf("%+v", result)
	}
	wantError(t, process.Signal(ctx, syscall.SIGUSR1), redoubt.ErrNotFound)

	var outcome struct{ Stdout string }
	if expect.OK(t, sb.Call(ctx, "shell.exec", map[string]any{"command": "cat; echo hi", "stdin": true}, &outcome)); outcome.Stdout != "hi\n" {
		t.Errorf("%+v", outcome)
	}
	expect.OK(t, sb.Call(ctx, "shell.jobs", nil, nil))
	wantError(t, sb.Call(ctx, "shell.exce", nil, nil), redoubt.ErrNotFound, "shell.exec")
}
