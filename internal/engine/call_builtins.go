package engine

import (
	"context"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The built-in apps see only that a file is empty or a host is not there. This file says when the policy is why.

// querying declares a primitive of the app db.
func querying[In interface{ Database() wire.DBParams }, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, _ Streams) (out Out, err error) {
		if err := s.vetDatabase(ctx, in.Database()); err != nil {
			return out, err
		}
		began := time.Now()
		out, err = relay(ctx, s, p, in, Streams{}, false)
		return out, s.explainUnreachable(err, began)
	})
}

// vetDatabase refuses a file that is hidden, which SQLite would take for an empty database.
func (s *Sandbox) vetDatabase(ctx context.Context, p wire.DBParams) error {
	name := p.Connection.Path
	if name == "" {
		return nil
	} else if wire.LooksLikeDSN(name) {
		return fault.New(fault.Invalid, "the connection's path is a DSN").WithHint("give it as dsn")
	}
	entry, err := wire.StatFile.Do(ctx, s.box.Conn(), wire.StatParams{Path: wire.Text(name), Within: p.Within})
	if fault.Is(err, fault.NotFound) {
		return nil // it may be about to be made
	} else if err != nil || !entry.Denied {
		return err
	}
	denied := fault.New(fault.Denied, "open %s: it cannot be read", name)
	if !path.IsAbs(name) {
		name = path.Join(s.box.View().Workspace, name)
	}
	denied.Target = []byte(name)
	return denied
}

// browsing declares a primitive of the app browser.
func browsing[In, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, _ Streams) (out Out, err error) {
		began := time.Now()
		if out, err = relay(ctx, s, p, in, Streams{}, false); err != nil {
			return out, s.explainUnreachable(err, began)
		}
		denials := s.box.net.traffic.refused(began, time.Now())
		switch result := any(&out).(type) {
		case *wire.Clicked:
			result.Denials = denials
		case *wire.Page:
			// The proxy's refusal of plain HTTP is a page too.
			if u, malformed := url.Parse(result.URL); malformed == nil && result.Status == forbidden {
				err = denialOf(denials, u.Hostname())
			}
			result.Denials = denials
		}
		return out, err
	}).idle() // the browser holds no file of the workspace
}

const forbidden = 403

// explainUnreachable takes the Target of such an error for the host that was not reached.
func (s *Sandbox) explainUnreachable(err error, began time.Time) error {
	if !fault.Is(err, fault.Unreachable) {
		return err
	}
	failure := fault.From(err)
	host := string(failure.Target)
	failure.Target = nil
	if denial := denialOf(s.box.net.traffic.refused(began, time.Now()), host); denial != nil {
		return denial
	}
	address, _ := netip.ParseAddr(host)
	own := path.IsAbs(host) || address.IsLoopback() || strings.HasSuffix("."+host, ".localhost")
	if !own && s.box.policy.Network == policy.NetNone {
		return fault.New(fault.Denied, "%.255s was refused: the sandbox has no network", host).WithHint("to let it reach that host, add --allow %.255s", host)
	}
	return failure
}

// denialOf returns the refusal of a host as an error, if there is one.
func denialOf(denials []wire.Denial, host string) error {
	for _, d := range denials {
		if strings.EqualFold((&url.URL{Host: d.Target}).Hostname(), host) {
			return fault.New(fault.Denied, "%s", d.Reason).WithHint("%s", d.Remedy)
		}
	}
	return nil
}
