// Package secret lets a sandbox use keys that it cannot read.
//
// The sandbox holds a stand-in for each. For a secret's host alone, the proxy ends TLS
// with a certificate from the vault's own authority, swaps the real value into request
// headers, and scrubs it from all that comes back.
//
// Scrubbing finds the value in any case, in the usual JSON, URL and HTML escapes, and in the
// Basic credentials that were sent. A server that gives it back in another form, in
// pieces, or by another way gives it away.
package secret

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/redoubt-sandbox/redoubt/internal/egress/trust"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

const (
	minStandIn = 12 // a shorter one might turn up in a header by chance
	maxValue   = 16 << 10
)

// Secret is a variable's value and one host that may be sent it.
type Secret struct {
	Name, Value string
	Host        string // HOST[:PORT]
}

type entry struct {
	name, value, standIn string
	rule                 hostrule.Rule
}

// Vault holds one sandbox's secrets. A nil Vault holds none.
type Vault struct {
	entries   []entry
	patterns  patterns
	authority *authority
}

// New returns nil if there are no secrets. environ is the host's, for its authorities.
func New(secrets []Secret, environ []string) (*Vault, error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	v := new(Vault)
	var hosts []hostrule.Host
	for _, s := range secrets {
		rule, err := hostrule.ParseDeny(s.Host)
		if err != nil {
			return nil, err
		}
		host, single := rule.Host()
		if !single {
			return nil, fault.New(fault.Invalid, "the secret %s is for %s, which is not one host", s.Name, rule).
				WithHint("give --secret %s@HOST once for each host", s.Name)
		}
		if strings.TrimSpace(s.Value) == "" || len(s.Value) > maxValue || !httpguts.ValidHeaderFieldValue(s.Value) {
			return nil, fault.New(fault.Invalid, "the value of %s cannot be sent in a header", s.Name).
				WithHint("it must be one line of 1 to %d bytes", maxValue)
		}
		if slices.ContainsFunc(v.entries, func(e entry) bool { return e.name == s.Name && e.value != s.Value }) {
			return nil, fault.New(fault.Invalid, "the secret %s has two values", s.Name)
		}
		e := entry{s.Name, s.Value, standIn(s.Name, s.Value), rule}
		v.entries, hosts = append(v.entries, e), append(hosts, host)
		for _, form := range forms(e.value) {
			padding := max(0, len(form)-len(e.standIn))
			v.patterns = v.patterns.with(form, e.standIn+strings.Repeat("_", padding))
		}
	}
	var err error
	if v.authority, err = newAuthority(hosts, trust.Bundle(environ)); err != nil {
		return nil, fmt.Errorf("make the sandbox's certificate authority: %w", err)
	}
	return v, nil
}

// standIn is the same in every run, because agents save their keys and ask about new ones. It
// tells only the value's length and a well-known prefix, both of which some clients check.
func standIn(name, value string) string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
	var text []byte
	for _, prefix := range []string{"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-", "sk-", "github_pat_", "ghp_", "hf_"} {
		if strings.HasPrefix(value, prefix) && len(value) >= len(prefix)+minStandIn {
			text = append(text, prefix...)
			break
		}
	}
	if len(value) >= len(text)+len("redoubt")+minStandIn {
		text = append(text, "redoubt"...)
	}
	for stream := rand.NewChaCha8(sha256.Sum256([]byte(name))); len(text) < max(len(value), minStandIn); {
		text = append(text, alphabet[stream.Uint64()%uint64(len(alphabet))])
	}
	return string(text)
}

// forms returns the ways in which a server is likely to quote a value.
func forms(value string) []string {
	value = strings.Trim(value, " \t") // as a server does with a header
	encoded, _ := json.Marshal(value)
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\t", `\t`).Replace(value)
	query := url.QueryEscape(value)
	return []string{
		value, string(encoded[1 : len(encoded)-1]), quoted, strings.ReplaceAll(quoted, "/", `\/`),
		query, strings.ReplaceAll(query, "%2F", "/"), url.PathEscape(value),
		strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace(value),
	}
}

// Environ returns NAME=stand-in for each secret.
func (v *Vault) Environ() (environ []string) {
	if v == nil {
		return nil
	}
	for _, e := range v.entries {
		if variable := e.name + "=" + e.standIn; !slices.Contains(environ, variable) {
			environ = append(environ, variable)
		}
	}
	return environ
}

// Bundle returns, as PEM, the authorities that the sandbox must trust: the vault's, and then the host's.
func (v *Vault) Bundle() []byte {
	if v == nil {
		return nil
	}
	return v.authority.bundle
}

// Guards reports whether a secret is for the target.
func (v *Vault) Guards(t hostrule.Target) bool {
	return v != nil && slices.ContainsFunc(v.entries, func(e entry) bool { return e.rule.Matches(t) })
}

// Scrub replaces every real value in a text by its stand-in.
func (v *Vault) Scrub(text string) string {
	if v == nil {
		return text
	}
	return string(v.patterns.scrub([]byte(text)))
}
