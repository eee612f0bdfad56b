package egress

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// How a connection was asked for.
const (
	ViaHTTP     = "http" // a request to the proxy for a URL
	ViaConnect  = "connect"
	ViaSOCKS    = "socks5"
	ViaDirect   = "direct" // by a client that knows of no proxy
	ViaDNS      = "dns"    // only a lookup; reported if it is denied
	ViaLoopback = "loopback"
	ViaSocket   = "socket"
)

// Decision is one verdict, and for an allowed connection what came of it. Its texts are
// bounded and hold no secret, but they may come from the sandbox.
type Decision struct {
	Via     string `json:"via"`
	Target  string `json:"target"` // HOST:PORT, a name that was looked up, or a socket's path
	Allowed bool   `json:"allowed"`
	Rule    string `json:"rule,omitempty"`   // the rule that decided, if one did
	Reason  string `json:"reason,omitempty"` // why it was denied
	Fix     string `json:"fix,omitempty"`    // the flag that would allow it, if one would

	Address  string `json:"address,omitempty"` // what was dialled: the target's address, or the host's proxy
	Error    string `json:"error,omitempty"`   // why an allowed connection failed
	Sent     int64  `json:"sent"`
	Received int64  `json:"received"`
}

func decision(via string, t hostrule.Target, v hostrule.Verdict) Decision {
	d := Decision{Via: via, Target: t.String(), Allowed: v.Allowed, Rule: v.Rule, Reason: v.Reason}
	if v.Fix != "" {
		d.Fix = "--allow " + v.Fix
	}
	return d
}

// clip bounds a text from outside.
func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), 300)], "?") }

// refusal is why a client gets no connection, in a form for each protocol.
type refusal struct {
	verdict wire.Verdict
	status  int
	text    string
}

func (r *refusal) Error() string { return r.text }

// response has the header and first line by which tools written for srt know a denial.
func (r *refusal) response() []byte {
	res := http1.Response{Line: fmt.Sprintf("HTTP/1.1 %d %s", r.status, statusText(r.status))}
	body := "redoubt: " + r.text + "\n"
	if r.status == 403 {
		res.Header.Set("X-Proxy-Error", "blocked-by-allowlist")
		body = "Connection blocked by network allowlist\n" + body
	}
	res.Header.Set("Content-Type", "text/plain; charset=utf-8")
	res.Header.Set("Content-Length", fmt.Sprint(len(body)))
	res.Header.Set("Connection", "close")
	return append(res.Bytes(), body...)
}

func statusText(status int) string {
	return map[int]string{
		400: "Bad Request", 403: "Forbidden", 431: "Request Header Fields Too Large", 502: "Bad Gateway", 503: "Service Unavailable",
	}[status]
}

// deny reports a denial.
func (p *Proxy) deny(d Decision) *refusal {
	p.config.Report(d)
	text := fmt.Sprintf("%s is denied: %s", d.Target, d.Reason)
	if d.Fix != "" {
		text += "\nhint: the sandbox's owner can allow it with " + d.Fix
	}
	return &refusal{wire.Denied, 403, text}
}

// fail reports an allowed connection that could not be made.
func (p *Proxy) fail(d Decision, err error) *refusal {
	d.Error = p.describe(err)
	p.config.Report(d)
	r := unreachable(d.Target, d.Error)
	if errors.Is(err, syscall.ECONNREFUSED) {
		r.verdict = wire.Refused
	}
	return r
}

func unreachable(target, why string) *refusal {
	return &refusal{wire.Unreachable, 502, fmt.Sprintf("cannot reach %s: %s", target, why)}
}

// describe scrubs before it clips, or the cut could leave half a secret.
func (p *Proxy) describe(err error) string { return clip(p.config.Secrets.Scrub(err.Error())) }
