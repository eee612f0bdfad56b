package gateway

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/peer"
)

// Caller is who made a request. The zero one is the gateway's owner.
type Caller struct {
	// Sandbox is the id of the one sandbox that its token is for, and Token that token's own id.
	Sandbox, Token string
}

type callerKey struct{}

// caller returns who made a request, on any route that is not for anyone.
func caller(r *http.Request) Caller { return r.Context().Value(callerKey{}).(Caller) }

// mustOwn refuses a token that is for one sandbox.
func (c Caller) mustOwn() error {
	if c.Sandbox == "" {
		return nil
	}
	return fault.New(fault.Denied, "this token is only for using the sandbox %s", c.Sandbox).WithHint("use the gateway's own token")
}

// resolve returns the ref to use for a sandbox, or refuses: the same whether or not it exists.
func (c Caller) resolve(g *gateway, ref string) (string, error) {
	if c.Sandbox == "" || ref == c.Sandbox {
		return ref, nil
	}
	if record, err := g.fleet.Get(c.Sandbox); err == nil && record.Name == ref && ref != "" {
		return c.Sandbox, nil
	}
	return "", c.mustOwn()
}

// origin is what is known of the connection that a request came on.
type origin struct {
	socket, loopback bool
	// vouch returns nil if its other end is this user's, outside every sandbox.
	vouch func() error
}

type originKey struct{}

func withOrigin(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	local, isTCP := conn.LocalAddr().(*net.TCPAddr)
	return context.WithValue(ctx, originKey{}, origin{
		socket: !isTCP, loopback: isTCP && local.IP.IsLoopback(), vouch: sync.OnceValue(func() error { return peer.Check(conn) }),
	})
}

func originOf(r *http.Request) origin { return r.Context().Value(originKey{}).(origin) }

// authenticate identifies a caller. A wrong token is refused even from one who needs none.
func (g *gateway) authenticate(r *http.Request) (Caller, error) {
	problem := "this needs a token"
	if header := r.Header.Get("Authorization"); header != "" {
		scheme, token, _ := strings.Cut(header, " ")
		if strings.EqualFold(scheme, "Bearer") {
			hash := sha256.Sum256([]byte(strings.TrimSpace(token)))
			if subtle.ConstantTimeCompare(hash[:], g.token[:]) == 1 {
				return Caller{}, nil
			} else if who, err := g.findToken(hash); err != nil || who.Sandbox != "" {
				return who, err
			}
		}
		problem = "the token is wrong, or was revoked, or its sandbox was destroyed"
	} else if from := originOf(r); from.socket || from.loopback && g.TrustPeers {
		err := from.vouch()
		if err == nil {
			return Caller{}, nil
		}
		problem = "this client needs a token, as " + err.Error()
	}
	return Caller{}, withStatus(http.StatusUnauthorized, fault.New(fault.Denied, "%s", problem).
		WithHint("send Authorization: Bearer TOKEN, or start the path with /t/TOKEN; by default it is in the file gateway/token of the state folder"))
}

// checkOrigin keeps web pages out: those of another site, and those that have pointed their own name at this machine.
func (g *gateway) checkOrigin(r *http.Request) error {
	if !g.answersTo(r) {
		return fault.New(fault.Denied, "this gateway does not answer to the name in the Host header").
			WithHint("use localhost or its address, or start it with --server-name")
	}
	page, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	scheme, host, _ := strings.Cut(page, "://")
	if page != "" && (scheme != "http" && scheme != "https" || !strings.EqualFold(host, r.Host)) || site != "" && site != "same-origin" && site != "none" {
		return fault.New(fault.Denied, "a page of another origin cannot use this gateway").WithHint("call it from a program, which sends no Origin")
	}
	return nil
}

func (g *gateway) answersTo(r *http.Request) bool {
	name, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		name = strings.Trim(r.Host, "[]")
	}
	name, from := strings.TrimSuffix(name, "."), originOf(r)
	if from.socket || strings.EqualFold(name, "localhost") || slices.ContainsFunc(g.ServerNames, func(known string) bool { return strings.EqualFold(known, name) }) {
		return true
	}
	address, err := netip.ParseAddr(name)
	if from.loopback {
		return err == nil && (address.Unmap().IsLoopback() || address.IsUnspecified())
	}
	// Elsewhere a token is always needed, and no page has one.
	return err == nil || len(g.ServerNames) == 0
}

// checkContentType refuses the types that any page can post without asking.
func checkContentType(rt *route, r *http.Request) error {
	given := r.Header.Get("Content-Type")
	if rt.method != http.MethodPost || given == mediaJSON || given == "" && r.ContentLength == 0 {
		return nil
	} else if media, _, _ := mime.ParseMediaType(given); media == mediaJSON {
		return nil
	}
	return withStatus(http.StatusUnsupportedMediaType, fault.New(fault.Invalid, "the body must be JSON, and say so").
		WithHint("send Content-Type: application/json, as curl --json does"))
}
