package engine

import (
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/egress/secret"
	"github.com/redoubt-sandbox/redoubt/internal/egress/trust"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// minConcealed is the shortest value that is looked for in other text, where a shorter one may stand by chance.
const minConcealed = 8

// keys are a policy's secrets, with their values. The zero value has none.
type keys struct {
	vault *secret.Vault
	hosts []string // the rules that let them be used
	swap  *strings.Replacer
}

// loadKeys reads the secrets' values, and tells host what the sandbox gets in their place.
// Without a network they are of no use, and need not be set, but are kept from it all the same.
func loadKeys(p policy.Policy, host *view.Host) (k keys, err error) {
	var all []secret.Secret
	for _, s := range p.Secrets() {
		value := p.SecretValue(s.Name, host.Env)
		if value == "" && !s.Optional && p.Network.Proxied() {
			return k, fault.New(fault.Invalid, "--secret: the variable %s is not set, or is empty", shownName(s.Name)).
				WithHint("export it first; write its name without a $")
		} else if value != "" {
			all, k.hosts = append(all, secret.Secret{Name: s.Name, Value: value, Host: s.Host.String()}), append(k.hosts, s.Host.String())
		}
	}
	environ := host.Env.Pairs()
	if len(all) == 0 {
		if p.Network.Proxied() && trust.Custom(environ) {
			host.Authority = string(trust.Bundle(environ))
		}
		return k, nil
	}
	if k.vault, err = secret.New(all, environ); err != nil {
		return k, err
	}
	host.Authority, host.StandIns = string(k.vault.Bundle()), policy.ParseEnviron(k.vault.Environ())
	// Longest first: one value may begin with another.
	slices.SortStableFunc(all, func(a, b secret.Secret) int { return len(b.Value) - len(a.Value) })
	var pairs []string
	for _, s := range all {
		if len(s.Value) >= minConcealed {
			pairs = append(pairs, s.Value, host.StandIns[s.Name])
		}
	}
	k.swap = strings.NewReplacer(pairs...)
	return k, nil
}

// shownName cuts short what may be a value: a shell makes one of $KEY@HOST.
func shownName(name string) string {
	if name == strings.ToUpper(name) && strings.Contains(name, "_") || len(name) < 2*minConcealed {
		return name
	}
	return name[:4] + "…"
}

// conceal puts stand-ins in place of real values. A shell expands "$KEY" in an
// argument before Redoubt sees it, and another variable may hold the same key.
func (k keys) conceal(text string) string {
	if k.swap == nil {
		return text
	}
	return k.swap.Replace(text)
}

func (k keys) concealAll(texts []string) []string {
	texts = slices.Clone(texts)
	for i, text := range texts {
		texts[i] = k.conceal(text)
	}
	return texts
}

func (k keys) concealCommand(c wire.Command) wire.Command {
	if k.swap == nil {
		return c
	}
	env := make(map[string]wire.Text, len(c.Env))
	for name, value := range c.Env {
		env[name] = wire.Text(k.conceal(string(value)))
	}
	c.Command, c.Argv, c.Env = wire.Text(k.conceal(string(c.Command))), k.concealAll(c.Argv), env
	return c
}
