//go:build linux

package redoubt_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

func TestTheOwnerChangesTheNetwork(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testmain.Missing(t, "curl is not installed")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }))
	defer server.Close()
	address := server.Listener.Addr().(*net.TCPAddr)
	host, fetch := address.String(), "curl -sf --noproxy '' "+server.URL
	sb := open(t, redoubt.Options{
		Allow: []string{host}, Deny: []string{host}, Publish: []string{"8000"}, Env: []string{"KEY=dummy-value"}, Secrets: []string{"KEY@" + host},
	})
	refused := func() {
		t.Helper()
		r, err := sb.Run(t.Context(), redoubt.Shell(fetch))
		if expect.OK(t, err); r.ExitCode == 0 || len(r.Denials) != 1 || r.Denials[0].Target != host || r.Denials[0].Guess {
			t.Fatalf("%+v", r)
		}
	}
	refused()
	expect.OK(t, sb.Allow(t.Context(), host))
	if got := sh(t, sb, fetch+"; echo $KEY"); !strings.HasPrefix(got, host) || strings.Contains(got, "dummy") {
		t.Errorf("got %q", got)
	}
	expect.OK(t, sb.Deny(t.Context(), "127.0.0.1"))
	refused()
	wantError(t, sb.Allow(t.Context(), host), redoubt.ErrDenied, "127.0.0.1 is denied")

	published, err := sb.Publish(t.Context(), 8000, 0)
	expect.OK(t, err)
	// Nothing listens inside, so the connection is taken and reset, which Dial may be the one to see.
	conn, err := net.Dial("tcp", published)
	if err == nil {
		defer conn.Close()
		_, err = io.ReadAll(conn)
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the published port answered %v, want a reset", err)
	}
	_, err = sb.Publish(t.Context(), 8000, address.Port)
	wantError(t, err, redoubt.ErrConflict)

	offline := open(t, redoubt.Options{HostPorts: []int{address.Port}})
	sh(t, offline, "curl -sf "+server.URL)
	wantError(t, offline.Allow(t.Context(), host), redoubt.ErrDenied, `net="allow"`)
}
