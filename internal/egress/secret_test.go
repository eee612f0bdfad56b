package egress

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress/secret"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const realKey = "dummy-0123456789/abcdefghij"

// realServers returns certificates for hosts, and the variable with which a host trusts them.
// A vault's authority makes them as well as any.
func realServers(t *testing.T, hosts ...string) (config func(string) *tls.Config, variable string) {
	var secrets []secret.Secret
	for _, host := range hosts {
		secrets = append(secrets, secret.Secret{Name: "UNUSED", Value: "unused", Host: host})
	}
	v := expect.Value(secret.New(secrets, []string{"SSL_CERT_FILE=" + os.DevNull}))
	file := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(file, v.Bundle(), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(host string) *tls.Config { return v.TLS(expect.Value(hostrule.ParseHost(host))) }, "SSL_CERT_FILE=" + file
}

func (r *rig) serveTLS(address string, config *tls.Config, handler http.HandlerFunc) {
	server := http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func(l net.Listener) { _ = server.Serve(tls.NewListener(l, config)) }(r.listener(address))
}

func (r *rig) httpClient(roots *x509.CertPool) *http.Client {
	return &http.Client{Timeout: patience, Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy"}), TLSClientConfig: &tls.Config{RootCAs: roots},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return r.host.Open(wire.Want{Purpose: wire.ToProxy})
		},
	}}
}

// keyRig has a secret for api.example.com, and allows other.example.com too.
type keyRig struct {
	*rig
	standIn string
	roots   *x509.CertPool
	seen    chan http.Header
}

func newKeyRig(t *testing.T, value string, handler http.HandlerFunc) *keyRig {
	config, trusted := realServers(t, "api.example.com", "other.example.com")
	environ := []string{trusted}
	vault := expect.Value(secret.New([]secret.Secret{{Name: "KEY", Value: value, Host: "api.example.com"}}, environ))
	r := &keyRig{
		newRig(t, "*.example.com", func(c *Config, _ *world) { c.Secrets, c.Environ = vault, environ }),
		strings.TrimPrefix(vault.Environ()[0], "KEY="), x509.NewCertPool(), make(chan http.Header, 100),
	}
	r.roots.AppendCertsFromPEM(vault.Bundle())
	record := func(w http.ResponseWriter, req *http.Request) {
		r.seen <- req.Header
		handler(w, req)
	}
	r.serveTLS(publicAddr+":443", config("api.example.com"), record)
	r.serveTLS(publicAddr+":444", config("other.example.com"), record)
	r.serveHTTP(publicAddr+":80", record)
	t.Cleanup(func() {
		for r.Close(); len(r.decisions) > 0; {
			if d := fmt.Sprint(r.next()); strings.Contains(d, value) {
				t.Errorf("a decision holds the secret: %s", d)
			}
		}
	})
	return r
}

func (r *keyRig) secure(via, host string, port uint16) *client {
	return expect.Value(r.tunnel(via, host, port).tls(&tls.Config{ServerName: host, RootCAs: r.roots, NextProtos: []string{"h2", "http/1.1"}}))
}

func TestASecretGoesOnlyInHeadersToItsHostOverTLS(t *testing.T) {
	bodies := make(chan string, 100)
	r := newKeyRig(t, realKey, func(_ http.ResponseWriter, req *http.Request) {
		bodies <- req.URL.RawQuery + string(expect.Value(io.ReadAll(req.Body)))
	})
	basic := func(key string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+key)) }
	ask := func(c *client, prefix, host, want string) {
		t.Helper()
		for range 2 {
			c.send(fmt.Sprintf("POST %s/?%s HTTP/1.1\r\nHost: %s\r\nX-Key: Bearer %[2]s\r\nAuthorization: %[4]s\r\nContent-Length: %d\r\n\r\n%[2]s",
				prefix, r.standIn, host, basic(r.standIn), len(r.standIn)))
			expect.Equal(t, c.response(), "200 ")
			seen := <-r.seen
			expect.Equal(t, seen.Get("X-Key")+seen.Get("Authorization"), "Bearer "+want+basic(want))
			expect.Equal(t, <-bodies, r.standIn+r.standIn)
		}
	}
	for _, via := range tunnels {
		ask(r.secure(via, "api.example.com", 443), "", "api.example.com", realKey)
		ask(r.tunnel(via, "api.example.com", 80), "", "api.example.com", r.standIn)
	}
	other := r.secure(ViaConnect, "other.example.com", 444)
	ask(other, "", "other.example.com", r.standIn)
	c := r.open(wire.ToProxy, "", 0)
	ask(c, "https://api.example.com", "api.example.com", realKey)
	ask(c, "http://api.example.com", "api.example.com", r.standIn)
	ask(c, "https://other.example.com:444", "other.example.com", r.standIn)

	for _, request := range []string{get("/", "other.example.com"), "CONNECT api.example.com:443 HTTP/1.1\r\n\r\n", "not HTTP\r\n\r\n"} {
		expect.Contains(t, r.secure(ViaDirect, "api.example.com", 443).send(request).response()[:2], "40")
		r.denial()
	}
	// The server at this port has another host's certificate.
	c = r.secure(ViaDirect, "api.example.com", 444).send(get("/", "api.example.com", "X-Key: "+r.standIn))
	expect.Contains(t, c.response(), "502 ", "certificate is valid for other.example.com")
	expect.Equal(t, len(r.seen), 0)
}

func TestAnEchoIsScrubbed(t *testing.T) {
	for _, value := range []string{realKey, "s3cr3t"} {
		r := newKeyRig(t, value, func(w http.ResponseWriter, req *http.Request) {
			key := req.Header.Get("Authorization")
			w.Header().Set("Echo", key)
			raw := func(text string) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				fmt.Fprint(conn, text)
			}
			switch req.URL.Path {
			case "/pieces":
				w.Header().Set("Trailer", "Late")
				for _, b := range key {
					fmt.Fprintf(w, "%c", b)
					w.(http.Flusher).Flush()
				}
				w.Header().Set("Late", key)
			case "/gzip":
				w.Header().Set("Content-Encoding", "gzip")
				z := gzip.NewWriter(w)
				fmt.Fprint(z, key)
				_ = z.Close()
			case "/old":
				raw("HTTP/1.0 200 " + key + "\r\nEcho: " + key + "\r\n\r\n" + key)
			case "/br":
				w.Header().Set("Content-Encoding", "br")
				fmt.Fprint(w, key)
			case "/broken":
				raw(key + "\r\n\r\n")
			case "/switch":
				raw("HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n" + key)
			default:
				http.ServeContent(w, req, "", time.Time{}, strings.NewReader(key))
			}
		})
		web := r.httpClient(r.roots)
		for _, key := range []string{"Bearer " + r.standIn, "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+r.standIn+"!!!!!!"[:3-len(r.standIn)%3]))} {
			for path, status := range map[string]int{"/": 200, "/pieces": 200, "/gzip": 200, "/old": 200, "/br": 502, "/broken": 502, "/switch": 502} {
				req := expect.Value(http.NewRequest(http.MethodGet, "https://api.example.com"+path, nil))
				req.Header = http.Header{"Authorization": {key}, "Range": {"bytes=0-9"}, "Connection": {"Upgrade"}, "Upgrade": {"h2c"}}
				res := expect.Value(web.Do(req))
				body := string(expect.Value(io.ReadAll(res.Body)))
				_ = res.Body.Close()
				sent := (<-r.seen).Get("Authorization")
				if all := fmt.Sprint(res.Status, res.Header, res.Trailer, body); sent == key || strings.Contains(all, sent) {
					t.Errorf("%s: the server got %s, and the client %s", path, sent, all)
				}
				if expect.Equal(t, res.StatusCode, status); status == 200 {
					expect.Equal(t, body+res.Header.Get("Echo"), key+key)
				}
			}
		}
		old := r.secure(ViaDirect, "api.example.com", 443).send("GET /gzip HTTP/1.0\r\nAuthorization: " + r.standIn + "\r\n\r\n")
		expect.Equal(t, old.response(), "200 "+r.standIn)
	}
}

func TestScrubbedStreamsAreNotDelayed(t *testing.T) {
	proceed := make(chan struct{})
	r := newKeyRig(t, realKey, func(w http.ResponseWriter, req *http.Request) {
		key := req.Header.Get("X-Key")
		if req.URL.Path == "/ws" {
			conn, rw, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nEcho: %s\r\n\r\n\x01\x05%s\x80%c%s", key, key[:5], len(key)-5, key[5:])
			_, _ = io.Copy(conn, rw)
			return
		}
		out, flush := io.Writer(w), func() error { return nil }
		if req.URL.Path == "/gzip" {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			defer z.Close()
			out, flush = z, z.Flush
		}
		for range 2 {
			fmt.Fprintf(out, "data: %s\n\n", key)
			_ = flush()
			w.(http.Flusher).Flush()
			<-proceed
		}
	})
	c := r.secure(ViaConnect, "api.example.com", 443)
	for _, path := range []string{"/", "/gzip"} {
		res := expect.Value(http.ReadResponse(c.send(get(path, "api.example.com", "X-Key: "+r.standIn)).r, nil))
		events := &client{t: t, r: bufio.NewReader(res.Body)}
		for range 2 {
			events.expect("data: " + r.standIn + "\n\n")
			proceed <- struct{}{}
		}
		expect.Equal(t, string(expect.Value(io.ReadAll(events))), "")
		<-r.seen
	}
	c.send(get("/ws", "api.example.com", "X-Key: "+r.standIn, "Upgrade: websocket", "Sec-WebSocket-Extensions: permessage-deflate"))
	c.expect(fmt.Sprintf("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nEcho: %s\r\n\r\n\x01\x00\x80%c%[1]s", r.standIn, len(realKey)))
	expect.Equal(t, (<-r.seen).Get("Sec-WebSocket-Extensions"), "")
	expect.Equal(t, c.send("\x81\x02hi").finish(), "\x81\x02hi")
}
