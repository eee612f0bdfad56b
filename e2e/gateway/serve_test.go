//go:build linux

package gateway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestASandboxsRoutes(t *testing.T) {
	owner := sharedGateway(t)
	c := owner.create(obj{"name": "routes", "labels": obj{"suite": "routes"}, "env": obj{"A": "b"}})
	short, long := "/sandboxes/"+c.id, "/api/v1/sandboxes/routes"
	for _, path := range []string{short, long} {
		c.get(path).want(http.StatusOK).json().want("id", c.id, "status", "running", "rpc_endpoint", c.URL+short)
	}
	c.get("/api/v1/sandboxes?label=suite=routes").want(http.StatusOK).json().want("sandboxes.0.id", c.id, "sandboxes.1", nil)
	c.get("/sandboxes?label=suite=none").want(http.StatusOK, `{"sandboxes":[]}`)
	owner.do(http.MethodPost, "/sandboxes", obj{"name": "routes"}).want(http.StatusConflict)
	c.sh("echo $A > kept")

	each := func(status int) {
		t.Helper()
		c.get(short + "/health").want(status)
		c.get(short + "/primitives").want(status)
		c.do(http.MethodPost, short+"/rpc", request("fs.list", nil)).want(status)
		c.do(http.MethodPost, short+"/rpc/stream", request("fs.list", nil)).want(status)
	}
	each(http.StatusOK)
	c.do(http.MethodPost, long+"/stop", nil).want(http.StatusOK).json().want("status", "stopped")
	each(http.StatusConflict)
	c.do(http.MethodPost, long+"/start", nil).want(http.StatusOK).json().want("status", "running")
	c.do(http.MethodPost, long+"/fork", obj{"name": "routes-fork"}).want(http.StatusOK)
	c.on("routes-fork").call("fs.read", obj{"path": "kept"}).want("content", "b\n")
	c.do(http.MethodDelete, "/sandboxes/routes-fork?purge=true", nil).want(http.StatusNoContent)

	c.do(http.MethodDelete, short, nil).want(http.StatusNoContent)
	each(http.StatusNotFound)
	c.get(short).want(http.StatusNotFound)
	if r := c.do(http.MethodDelete, "/sandboxes/sb-00000000", nil).want(http.StatusInternalServerError); r.header.Get("Redoubt-Error") != "not_found" {
		t.Errorf("the headers are %v", r.header)
	}
}

func TestMetricsHoldNothingThatAClientChose(t *testing.T) {
	c := sharedGateway(t)
	c.call("fs.list", nil)
	c.rpc("chosen.method", nil)
	c.get("/chosen/path")
	c.get("/sandboxes/chosen")
	r := c.get("/metrics").want(http.StatusOK,
		`redoubt_calls_total{method="fs.list",outcome="ok"}`, `redoubt_calls_total{method="other",outcome="not_found"}`,
		`redoubt_call_duration_seconds_count{method="fs.list"}`, `redoubt_http_requests_total{route="/sandboxes/{id}",status="404"}`,
		`redoubt_sandboxes{status="running"}`, "process_resident_memory_bytes")
	if strings.Contains(r.body, "chosen") {
		t.Error(r.body)
	}
}

func TestStartingSaysWhatIsInTheWay(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t)
	if address, _ := os.ReadFile(m.state + "/gateway/address"); string(address) != c.URL+"\n" {
		t.Errorf("the address file holds %q", address)
	}
	expect.OK(t, os.WriteFile(m.root+"/short", []byte("1234\n"), 0o600))
	for flags, want := range map[string]string{
		"--listen none": fmt.Sprint("kill ", c.Cmd.Process.Pid),
		"--socket none --listen " + strings.TrimPrefix(c.URL, "http://"):       "another program already listens",
		"--socket none --listen none":                                          "nowhere",
		"--socket none --listen 127.0.0.1":                                     "such as 127.0.0.1:8080",
		"--socket none --listen 127.0.0.1:0 --tls-key key.pem":                 "--tls-cert",
		"--socket none --listen 127.0.0.1:0 --workspace none":                  "none",
		"--socket none --listen 127.0.0.1:0 --token-file " + m.root + "/short": "16 to 1024",
	} {
		if out, status := m.redoubt(t, append([]string{"serve"}, strings.Fields(flags)...)...); status != 125 || !strings.Contains(out, want) {
			t.Errorf("%s: status %d, and %q is not in %s", flags, status, want, out)
		}
	}
	c.bySocket().get("/sandboxes").want(http.StatusOK)

	// What a killed one leaves is no obstacle, nor is a path that is too long for an address.
	expect.OK(t, c.End(syscall.SIGKILL))
	if next := m.serve(t); next.token != c.token {
		t.Error("the token changed")
	}
	m.serve(t, "--socket", m.root+"/"+strings.Repeat("long", 40)+"/socket")
}

// certify writes cert.pem for an address, and its key as tls, in the project.
func (m *machine) certify(t *testing.T, address string) (certificate []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.OK(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.ParseIP(address)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	expect.OK(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	expect.OK(t, err)
	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	expect.OK(t, os.WriteFile(m.ws+"/cert.pem", certificate, 0o600))
	expect.OK(t, os.WriteFile(m.ws+"/tls", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return certificate
}

func TestADeploymentBringsItsTokenAndCertificate(t *testing.T) {
	m := newMachine(t)
	const inFile, inVariable = "dummy-token-from-a-file", "dummy-token-from-a-variable"
	certificate := m.certify(t, "127.0.0.1")
	expect.OK(t, os.WriteFile(m.ws+"/word", []byte("\ufeff"+inFile+"\r\n"), 0o600))
	m.env = append(m.env, "REDOUBT_TOKEN="+inVariable)

	c := m.serve(t, "--tls-cert", "cert.pem", "--tls-key", "tls", "--token-file", "word", "--server-name", "redoubt.example.com").as(inFile)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	c.http.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	c.with("Host", "redoubt.example.com").get("/sandboxes").want(http.StatusOK)
	c.as(inVariable).get("/sandboxes").want(http.StatusUnauthorized)
	if got := c.sh("cat word tls cert.pem"); !strings.HasPrefix(c.URL, "https://") || got != string(certificate) {
		t.Errorf("at %s, a sandbox over the folder with the secrets read %q", c.URL, got)
	}

	plain := m.serve(t, "--socket", "none").as(inVariable)
	if got := plain.create(obj{"env": []string{"REDOUBT_TOKEN", "LANG"}}).sh("echo $REDOUBT_TOKEN$LANG"); got != "C.UTF-8\n" {
		t.Errorf("a sandbox that asked for the variable has %q", got)
	}
}

func TestShuttingDown(t *testing.T) {
	m := newMachine(t)
	for grace, want := range map[string]string{"2m": `"stdout":"finished\n"`, "10ms": `"interrupted":true`} {
		c := m.serve(t, "--grace", grace)
		ended := make(chan reply)
		go func() {
			command := fmt.Sprintf("touch began%s; until [ -e go%[1]s ]; do sleep 0.05; done; echo finished", grace)
			r, _ := c.try(t.Context(), http.MethodPost, "/rpc", request("shell.exec", obj{"command": command}))
			ended <- r
		}()
		expect.Eventually(t, "the call has begun", func() bool { _, err := os.Stat(m.ws + "/began" + grace); return err == nil })
		expect.OK(t, c.Cmd.Process.Signal(syscall.SIGTERM))
		expect.Eventually(t, "it is shutting down", func() bool { return strings.Contains(c.Log.String(), "shutting down") })
		if grace == "2m" {
			expect.Eventually(t, "it accepts no more", func() bool {
				_, err := c.bySocket().try(t.Context(), http.MethodGet, "/health", nil)
				return err != nil
			})
			expect.OK(t, os.WriteFile(m.ws+"/go"+grace, nil, 0o644))
		}
		(<-ended).want(http.StatusOK, want)
		<-c.Ended
		if _, err := os.Stat(m.state + "/gateway/socket"); !c.Cmd.ProcessState.Success() || err == nil {
			t.Errorf("it ended with %v, and for its socket there is the error %v: %s", c.Cmd.ProcessState, err, c.Log.String())
		}
	}
}
