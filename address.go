package redoubt

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	dialPatience  = 30 * time.Second
	wakeTries     = 3
	maxAnswer     = 16 << 10
	maxSocketPath = 100
)

// address is where a gateway is.
type address struct {
	url    url.URL // without a token
	socket string  // if it is a Unix one
	state  string  // the state folder, if it is the per-user gateway
	tls    *tls.Config
	token  string
	binary string
}

// parseAddress never quotes the URL, which may hold a token.
func parseAddress(text string, o *ConnectOptions) (a *address, err error) {
	a = &address{url: url.URL{Scheme: "http", Host: "localhost"}, binary: o.Binary}
	text = strings.TrimSpace(cmp.Or(text, os.Getenv("REDOUBT_GATEWAY")))
	switch u, unread := url.Parse(text); {
	case text == "":
		a.state, err = stateFolder()
		a.socket = filepath.Join(a.state, "gateway", "socket")
	case unread != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "":
		err = badURL()
	case u.Scheme == "unix" && u.Host == "" && filepath.IsAbs(u.Path):
		a.socket = u.Path
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		err = badURL()
	default:
		a.url = url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimRight(u.Path, "/")}
		if above, last := filepath.Split(a.url.Path); strings.HasSuffix(above, "/t/") {
			a.url.Path, a.token = strings.TrimSuffix(above, "/t/"), last
		}
	}
	if text != "" { // the per-user gateway's socket knows its own user
		a.token = cmp.Or(a.token, os.Getenv("REDOUBT_TOKEN"))
	}
	a.token = strings.TrimSpace(cmp.Or(o.Token, a.token))
	switch {
	case err != nil:
	case strings.ContainsFunc(a.token, func(r rune) bool { return r <= ' ' || r > '~' }):
		err = withHint(failure(ErrInvalid, "that is not a token"), "give the one word in the gateway's token file")
	case a.url.Scheme == "https":
		a.tls, err = trusting(cmp.Or(o.CA, os.Getenv("REDOUBT_CA")), a.url.Hostname())
	case o.CA != "":
		err = withHint(failure(ErrInvalid, "a CA is for an https URL"), "use https, or leave it out")
	}
	return a, err
}

func badURL() error {
	return withHint(failure(ErrInvalid, "the gateway's URL cannot be read"), "write http://HOST:PORT, https://HOST:PORT or unix:///PATH")
}

func stateFolder() (string, error) {
	if chosen := os.Getenv("REDOUBT_HOME"); chosen != "" {
		chosen, err := filepath.Abs(chosen)
		return chosen, public(err)
	} else if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "redoubt"), nil
	} else if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".local/state/redoubt"), nil
	}
	return "", withHint(failure(ErrInvalid, "there is no folder to keep state in"), "set HOME or REDOUBT_HOME")
}

func trusting(ca, host string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	if ca == "" {
		return config, nil
	}
	pem, err := os.ReadFile(ca)
	if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, withHint(failure(ErrInvalid, "cannot read certificates from %s: %w", ca, cmp.Or(err, errors.New("it has none"))), "name a PEM file")
	}
	return config, nil
}

func (a *address) String() string {
	if a.socket != "" {
		return "unix://" + a.socket
	}
	return a.url.String()
}

// dial returns a connection that carries frames. It starts the per-user gateway if need be.
func (a *address) dial(ctx context.Context, query url.Values) (net.Conn, error) {
	for try := 0; ; try++ {
		conn, err := a.dialOnce(ctx, query)
		if ctx.Err() != nil && err != nil {
			return nil, cancelled(ctx)
		} else if a.state == "" || try == wakeTries || !errors.Is(err, ErrUnreachable) {
			return conn, err
		}
		if err := a.wake(ctx); err != nil && ctx.Err() == nil {
			return nil, err
		}
	}
}

func (a *address) dialOnce(ctx context.Context, query url.Values) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialPatience)
	defer cancel()
	conn, err := a.connect(ctx)
	if err == nil {
		undisturbed := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if err = a.upgrade(conn, query); !undisturbed() {
			err = ctx.Err()
		} else if err == nil {
			return conn, nil
		}
		_ = conn.Close()
	}
	if own, ok := errors.AsType[*Error](err); ok {
		return nil, own
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, withHint(failure(ErrDenied, "the certificate of %s is not trusted: %w", a.url.Hostname(), err), "name the file of the authority that signed it, as in $REDOUBT_CA")
	}
	return nil, withHint(failure(ErrUnreachable, "cannot reach the gateway at %s: %v", a, err), "check the URL, and that redoubt serve is running")
}

func (a *address) connect(ctx context.Context) (net.Conn, error) {
	var dialer net.Dialer
	switch {
	case a.tls != nil:
		return (&tls.Dialer{Config: a.tls}).DialContext(ctx, "tcp", net.JoinHostPort(a.url.Hostname(), cmp.Or(a.url.Port(), "443")))
	case a.socket == "":
		return dialer.DialContext(ctx, "tcp", net.JoinHostPort(a.url.Hostname(), cmp.Or(a.url.Port(), "80")))
	case len(a.socket) <= maxSocketPath:
		return dialer.DialContext(ctx, "unix", a.socket)
	}
	folder, err := os.Open(filepath.Dir(a.socket))
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return dialer.DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(a.socket)))
}

func (a *address) upgrade(conn net.Conn, query url.Values) error {
	target := a.url
	target.Path, target.RawQuery = target.Path+wire.ConnectionPath, query.Encode()
	request := http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {wire.UpgradeName}}}
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// Nothing follows the answer until a call is made, so this reader takes nothing of a frame.
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxAnswer)), &request)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusSwitchingProtocols && strings.EqualFold(answer.Header.Get("Upgrade"), wire.UpgradeName) {
		return nil
	}
	body, _ := io.ReadAll(answer.Body) // as much as there is
	code := ErrUnsupported
	switch coded := answer.Header.Get("Redoubt-Error"); {
	case coded != "":
		return spoken(Code(coded), string(body))
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		code = ErrDenied
	case answer.StatusCode >= http.StatusInternalServerError:
		code = ErrUnreachable
	}
	return withHint(failure(code, "%s answered %d, and not as a gateway does: %.200s", a, answer.StatusCode, strings.TrimSpace(string(body))),
		"check the URL; a proxy in between must pass on Upgrade")
}

// spoken reads a failure as the gateway and the command line write it.
func spoken(code Code, text string) *Error {
	message, hint, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(text), "redoubt: "), "\nhint: ")
	return &Error{Code: code, Message: message, Hint: hint}
}

func (a *address) wake(ctx context.Context) error {
	program, err := findProgram(a.binary)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, "sandbox", "wake")
	cmd.Env = append(os.Environ(), "REDOUBT_HOME="+a.state)
	if said, err := cmd.CombinedOutput(); err != nil {
		return spoken(ErrUnreachable, cmp.Or(string(said), "cannot start the gateway: "+err.Error()))
	}
	return nil
}
