package policy

import (
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// Secret is a variable that a sandbox may use with one host, and never read.
type Secret struct {
	Name string
	Host hostrule.Rule
	// Optional lets the variable be unset. The secret then has no effect.
	Optional bool
}

// ParseSecret reads NAME@HOST[:PORT], or NAME?@HOST[:PORT] for an optional one. Its
// errors never quote what stands before the @, which by mistake may be the value.
func ParseSecret(s string) (Secret, error) {
	const (
		form    = "write NAME@HOST, as in API_KEY@api.example.com, with the variable's name and not its value"
		letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
	)
	at := strings.LastIndexByte(s, '@')
	if at < 0 {
		return Secret{}, fault.New(fault.Invalid, "a secret names no host").WithHint(form)
	}
	name, optional := strings.CutSuffix(s[:at], "?")
	if name == "" || strings.Trim(name, letters) != "" {
		return Secret{}, fault.New(fault.Invalid, "a secret does not start with a variable's name").WithHint(form)
	}
	rule, err := hostrule.ParseAllow(s[at+1:])
	if _, single := rule.Host(); err == nil && !single {
		err = fault.New(fault.Invalid, "a secret is for one host, and %s stands for many", rule).WithHint("give it once for each host")
	}
	return Secret{name, rule, optional}, err
}

func checkSecret(s string) error {
	_, err := ParseSecret(s)
	return err
}

// Secrets returns those of a valid policy.
func (p Policy) Secrets() (secrets []Secret) {
	for _, s := range p.Reach.Secrets {
		if secret, err := ParseSecret(s); err == nil {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// SecretValue returns a secret's real value: the one that the policy sets, or else the host's.
func (p Policy) SecretValue(name string, host Environ) string {
	if value, ok := ParseEnviron(p.Env)[name]; ok {
		return value
	}
	return host[name]
}
