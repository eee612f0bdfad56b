package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/egress/trust"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// parents are the host's own proxies.
type parents struct {
	plain, tunnel string
	applies       func(*url.URL) (*url.URL, error) // not nil unless NO_PROXY or loopback exempts it
}

func newParents(environ []string) parents {
	all := trust.Getenv(environ, "all_proxy", "ALL_PROXY")
	// The library would ignore a proxy that it cannot parse, and go direct. So it only judges NO_PROXY.
	exemptions := httpproxy.Config{HTTPProxy: "parent", NoProxy: trust.Getenv(environ, "no_proxy", "NO_PROXY")}
	return parents{
		plain:   cmp.Or(trust.Getenv(environ, "http_proxy", "HTTP_PROXY"), all),
		tunnel:  cmp.Or(trust.Getenv(environ, "https_proxy", "HTTPS_PROXY"), all),
		applies: exemptions.ProxyFunc(),
	}
}

// choose returns the proxy for a target, with its port, or nil.
func (ps parents) choose(t hostrule.Target, plain bool) (*url.URL, error) {
	text := ps.tunnel
	if plain {
		text = ps.plain
	}
	if known := knownAddrs(t.Host); text == "" || known != nil && hostrule.IsLocal(known[0], nil) {
		return nil, nil
	}
	if applies, err := ps.applies(&url.URL{Scheme: "http", Host: t.String()}); applies == nil {
		return nil, err
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	ports := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
	parent, err := url.Parse(text)
	if err != nil || ports[parent.Scheme] == "" || parent.Hostname() == "" {
		// The value is not quoted: it may hold a password.
		return nil, errors.New("the host's proxy variable is not an http, https or socks5 URL")
	}
	parent.Host = net.JoinHostPort(parent.Hostname(), cmp.Or(parent.Port(), ports[parent.Scheme]))
	return parent, nil
}

// authorize adds the parent's credentials, if it has any.
func authorize(h *http1.Header, parent *url.URL) {
	if parent.User != nil {
		password, _ := parent.User.Password()
		h.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(parent.User.Username()+":"+password)))
	}
}

// dialParent gives the parent the target's name and not its address: proxies filter by name.
func (p *Proxy) dialParent(ctx context.Context, r *route) (net.Conn, error) {
	raw, err := p.world.dial(ctx, "tcp", r.parent.Host)
	if err == nil {
		conn, stop := raw, context.AfterFunc(ctx, func() { _ = raw.Close() })
		if r.parent.Scheme == "https" {
			layered := tls.Client(raw, &tls.Config{ServerName: r.parent.Hostname(), RootCAs: p.roots()})
			conn, err = layered, layered.Handshake()
		}
		if err == nil && !r.forward {
			err = askForTunnel(conn, r)
		}
		if stop() && err == nil {
			return conn, nil
		}
		_ = raw.Close()
	}
	return nil, fmt.Errorf("the host's proxy: %w", cmp.Or(ctx.Err(), err))
}

func askForTunnel(conn net.Conn, r *route) error {
	if strings.HasPrefix(r.parent.Scheme, "socks") {
		socks, err := proxy.FromURL(r.parent, dialled{conn})
		if err == nil {
			_, err = socks.Dial("tcp", r.target.String())
		}
		return err
	}
	req := http1.Request{Method: http1.Connect, Target: r.target.String(), Version: "HTTP/1.1"}
	req.Header.Set("Host", req.Target)
	authorize(&req.Header, r.parent)
	if _, err := conn.Write(req.Bytes()); err != nil {
		return err
	}
	res, err := http1.ReadResponse(bufio.NewReader(bytewise{conn}), req.Method)
	if err == nil && res.Status/100 != 2 {
		err = fmt.Errorf("it answers %d", res.Status)
	}
	return err
}

// dialled is a dialer whose connection is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(string, string) (net.Conn, error) { return d.conn, nil }

// bytewise keeps a buffer from reading ahead, into what the server behind a tunnel says first.
type bytewise struct{ io.Reader }

func (r bytewise) Read(b []byte) (int, error) { return r.Reader.Read(b[:1]) }
