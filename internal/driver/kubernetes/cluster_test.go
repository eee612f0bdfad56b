package kubernetes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

var aPod = ref{"team", "p"}

// standIn returns a cluster whose API server does what a real one seldom does, and a way to rewrite its kubeconfig.
func standIn(t *testing.T, serve http.HandlerFunc) (c *cluster, login func(context, user string)) {
	server, path := httptest.NewTLSServer(serve), t.TempDir()+"/config"
	t.Cleanup(server.Close)
	login = func(context, user string) {
		if err := os.WriteFile(path, fmt.Appendf(nil, `current-context: %s
contexts: [{name: first, context: {cluster: k, user: u}}, {name: other, context: {cluster: other}}]
clusters: [{name: k, cluster: {server: %q, insecure-skip-tls-verify: true}}, {name: other, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: %s}]`, context, server.URL, user), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	login("first", "{token: old}")
	t.Setenv("KUBECONFIG", path)
	c, err := loadCluster()
	if err != nil {
		t.Fatal(err)
	}
	return c, login
}

func refuse(w http.ResponseWriter, code int, reason, metadata string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	fmt.Fprintf(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q,"metadata":{%s}}`, code, reason, metadata)
}

func TestANewLoginIsUsedAndANewContextIsNot(t *testing.T) {
	c, login := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"metadata":{"name":%q}}`, r.Header.Get("Authorization"))
	})
	const signed = "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30" // it expires in three centuries
	for _, step := range [][3]string{
		{"first", "{token: newer}", "newer"},
		{"other", "{token: newest}", "newest"},
		{"first", "{half written", "newest"},
		{"first", `{auth-provider: {name: oidc, config: {idp-issuer-url: "https://127.0.0.1:1", client-id: a, id-token: ` + signed + `}}}`, signed},
	} {
		login(step[0], step[1])
		if p, err := c.get(t.Context(), aPod); p.Name != "Bearer "+step[2] {
			t.Errorf("after %v it sent %q: %v", step, p.Name, err)
		}
	}
}

func TestOnlyTheAPIServerCanSayThatAPodHasGone(t *testing.T) {
	c, _ := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/deleted") {
			refuse(w, http.StatusNotFound, "NotFound", "")
		} else {
			http.NotFound(w, r) // as a proxy does that has lost its backend
		}
	})
	p := &pods{loaded: c}
	if ended, err := p.Inspect(t.Context(), "team/deleted"); ended != wasDeleted || err != nil {
		t.Errorf("got %q, %v", ended, err)
	}
	if ended, err := p.Inspect(t.Context(), "team/living"); ended != "" || !fault.Is(err, fault.Unreachable) {
		t.Errorf("got %q, %v", ended, err)
	}
}

func TestAStartOutlastsABusyAPIServer(t *testing.T) {
	var posts, gets atomic.Int64
	c, _ := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost && posts.Add(1) == 1: // and yet it makes the pod
			w.Header().Set("Retry-After", "0")
			refuse(w, http.StatusInternalServerError, "ServerTimeout", "")
		case r.Method == http.MethodPost:
			refuse(w, http.StatusConflict, "AlreadyExists", "")
		case r.URL.Query().Has("watch"):
			_, _ = io.WriteString(w, `{"type":"ERROR","object":{"kind":"Status","status":"Failure","code":410}}`)
		case strings.HasSuffix(r.URL.Path, "/p") && gets.Add(1) == 2:
			refuse(w, http.StatusServiceUnavailable, "ServiceUnavailable", "")
		default:
			fmt.Fprintf(w, `{"metadata":{"namespace":"team","name":"p"},"status":{"phase":"look %d"}}`, gets.Load())
		}
	})
	var wanted pod
	wanted.Namespace, wanted.Name = aPod.namespace, aPod.name
	if err := c.launch(t.Context(), wanted, nil, func(ctx context.Context, s *starting) error {
		s.looks = time.Tick(time.Millisecond)
		return s.until(ctx, func(p pod) bool { return p.Status.Phase == "look 3" })
	}); err != nil {
		t.Error(err)
	}
}

func TestAListGoesOnPastAnExpiredPage(t *testing.T) {
	c, _ := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("continue") {
		case "":
			_, _ = io.WriteString(w, `{"metadata":{"continue":"stale"},"items":[{}]}`)
		case "stale":
			refuse(w, http.StatusGone, "Expired", `"continue":"fresh"`)
		default:
			_, _ = io.WriteString(w, `{"items":[{}]}`)
		}
	})
	if all, err := c.list(t.Context(), "team", "a=b"); len(all) != 2 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestAClusterWithoutTheStreamsIsNamed(t *testing.T) {
	c, _ := standIn(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	if _, err := c.dial(t.Context(), aPod); err == nil || !strings.Contains(fault.From(err).Hint, "1.30") {
		t.Errorf("got %v", err)
	}
}

// The server is the API server's own, which gives an idle stream four hours.
func TestAnIdleStreamIsNotCut(t *testing.T) {
	const idle = time.Second
	c, _ := standIn(t, func(w http.ResponseWriter, r *http.Request) {
		conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{
			execProtocol: {Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel}},
		})
		conn.SetIdleTimeout(idle)
		if _, channels, err := conn.Open(w, r); err == nil {
			_, _ = io.Copy(channels[stdoutChannel], channels[stdinChannel])
		}
	})
	s, err := c.dial(t.Context(), aPod)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	go s.ping(idle / 100)
	time.Sleep(3 * idle / 2)
	_, _ = io.WriteString(s, "still here")
	if echo, err := io.ReadAll(io.LimitReader(s, 10)); string(echo) != "still here" {
		t.Errorf("got %q, %v", echo, err)
	}
}
