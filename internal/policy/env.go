package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Environ is a set of environment variables.
type Environ map[string]string

// ParseEnviron reads NAME=VALUE pairs, as os.Environ returns them.
func ParseEnviron(pairs []string) Environ {
	env := make(Environ, len(pairs))
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	return env
}

// Names returns the variables' names, sorted.
func (e Environ) Names() []string { return slices.Sorted(maps.Keys(e)) }

// Pairs returns NAME=VALUE pairs, sorted by name.
func (e Environ) Pairs() []string {
	pairs := e.Names()
	for i, name := range pairs {
		pairs[i] = name + "=" + e[name]
	}
	return pairs
}

// passesByDefault is the safe list: variables that describe the user's
// terminal, language and toolchains, and that nobody keeps a secret in.
func passesByDefault(name string) bool {
	switch name {
	case "PATH", "USER", "LOGNAME", "SHELL", "EDITOR", "VISUAL", "PAGER", "CI", "TZ",
		"TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "LANG", "LANGUAGE",
		"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
		"VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_ROOT", "PYENV_VERSION",
		"GOROOT", "GOTOOLCHAIN", "JAVA_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
		"LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME":
		return true
	}
	return false
}

// Environment returns a command's variables: the host's that are on the safe
// list, then those that the sandbox needs, then the policy's. A secret is never among them.
func (p Policy) Environment(host, sandbox Environ) Environ {
	env := Environ{"PATH": "/usr/local/bin:/usr/bin:/bin"}
	for name, value := range host {
		if passesByDefault(name) && p.Bare == nil {
			env[name] = value
		}
	}
	if p.Bare != nil {
		maps.Copy(env, p.Bare.Env)
	}
	maps.Copy(env, sandbox)
	for _, entry := range p.Env {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
			continue
		}
		for name, value := range host {
			if (Patterns{entry}).Names(name) {
				env[name] = value
			}
		}
	}
	for _, secret := range p.Secrets() {
		delete(env, secret.Name)
	}
	return env
}

// Redactor returns a replacer that turns the values of possibly secret
// variables, the host's and the policy's, into "${NAME}". A shell expands
// "$TOKEN" before Redoubt sees it, so arguments are logged through this.
func (p Policy) Redactor(host Environ) *strings.Replacer {
	var pairs []string
	for _, s := range p.redactions(host) {
		pairs = append(pairs, s[:]...)
	}
	return strings.NewReplacer(pairs...)
}

// Redacted returns the texts that Redactor replaces.
func (p Policy) Redacted(host Environ) (texts []string) {
	for _, s := range p.redactions(host) {
		texts = append(texts, s[0])
	}
	return texts
}

func (p Policy) redactions(host Environ) (secrets [][2]string) {
	declared := map[string]bool{}
	for _, secret := range p.Secrets() {
		declared[secret.Name] = true
	}
	for _, pair := range slices.Concat(host.Pairs(), p.Env) {
		if name, value, _ := strings.Cut(pair, "="); mayBeSecret(name, value) || declared[name] && value != "" {
			for _, spelling := range spellings(value) {
				secrets = append(secrets, [2]string{spelling, "${" + name + "}"})
			}
		}
	}
	// Longest first: one secret may begin with another.
	slices.SortFunc(secrets, func(a, b [2]string) int {
		return cmp.Or(len(b[0])-len(a[0]), strings.Compare(a[1], b[1]))
	})
	return secrets
}

// spellings returns a value, its forms inside a quoted string of Python's or
// JSON's, and each of its long lines, as a key in PEM has.
func spellings(value string) []string {
	const minLine = 16
	all := []string{value}
	if !strings.ContainsAny(value, "\\\n\r\t'\"") {
		return all
	}
	escaped := strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`).Replace(value)
	all = append(all, escaped, strings.ReplaceAll(escaped, `'`, `\'`), strings.ReplaceAll(escaped, `"`, `\"`))
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minLine {
			all = append(all, line)
		}
	}
	return all
}

// mayBeSecret spares short values and paths under ordinary names: replacing
// every "1" and every "/home/me" would make the log unreadable.
func mayBeSecret(name, value string) bool {
	if passesByDefault(name) {
		return false
	}
	switch strings.ToLower(value) {
	case "true", "false", "yes", "off", "none", "null": // as of TOKENIZERS_PARALLELISM
		return false
	}
	upper := strings.ToUpper(name)
	for _, word := range []string{"KEY", "TOKEN", "SECRET", "PASS", "CRED", "AUTH", "PIN", "_PWD"} {
		if strings.Contains(upper, word) {
			return len(value) >= 3
		}
	}
	return len(value) >= 8 && value[0] != '/' && name != "_" && !isCommonplace(value)
}

// isCommonplace is true of the loopback's names, with any scheme and port, and of a few usual settings.
func isCommonplace(value string) bool {
	value = strings.ToLower(value)
	for _, scheme := range []string{"http://", "https://"} {
		value = strings.TrimPrefix(value, scheme)
	}
	if host, port, found := strings.Cut(strings.TrimSuffix(value, "/"), ":"); !found || len(port) <= 5 && strings.Trim(port, "0123456789") == "" {
		value = host
	}
	switch value {
	case "localhost", "127.0.0.1", "0.0.0.0", "production", "development", "disabled", "noninteractive":
		return true
	}
	return false
}
