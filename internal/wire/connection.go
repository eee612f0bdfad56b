package wire

import (
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// How an HTTP connection to a gateway becomes one that carries frames.
const (
	ConnectionPath = "/api/v1/connection"
	// UpgradeName is for the Upgrade header. Another ProtocolVersion would have another.
	UpgradeName = "redoubt"
)

// The methods that only a gateway has.
var (
	CreateSandbox  = Primitive[CreateParams, SandboxRecord]{"sandbox.create", Runs}
	ListSandboxes  = Primitive[ListSandboxesParams, SandboxList]{"sandbox.list", Reads}
	GetSandbox     = Primitive[SandboxParams, SandboxRecord]{"sandbox.get", Reads}
	StartSandbox   = Primitive[SandboxParams, SandboxRecord]{"sandbox.start", Runs}
	StopSandbox    = Primitive[StopParams, SandboxRecord]{"sandbox.stop", Runs}
	DestroySandbox = Primitive[DestroyParams, Closed]{"sandbox.destroy", Runs}
	// ForkNamed is ForkSandbox as a gateway takes it.
	ForkNamed = Primitive[ForkNamedParams, Forked]{ForkSandbox.Name, Reads}
)

// CreateParams describes a sandbox, which ends with its client unless it has a name or is to be kept.
type CreateParams struct {
	Config SandboxConfig `json:"config"`
	Keep   bool          `json:"keep,omitempty"`
}

// ForkNamedParams describes a fork, of which the same holds.
type ForkNamedParams struct {
	ForkRequest
	Keep bool `json:"keep,omitempty"`
}

// ListSandboxesParams selects the sandboxes with all of these labels: each KEY=VALUE, or KEY.
type ListSandboxesParams struct {
	Labels []string `json:"labels,omitempty"`
}

// SandboxList is the result of ListSandboxes.
type SandboxList struct {
	Sandboxes []SandboxRecord `json:"sandboxes"`
}

// SandboxParams names a sandbox, by its id or its name.
type SandboxParams struct {
	Sandbox string `json:"sandbox"`
}

// Ref returns it.
func (p SandboxParams) Ref() string { return p.Sandbox }

// StopParams has the pickler's source, as SaveVariablesParams does.
type StopParams struct {
	SandboxParams
	Cloudpickle string `json:"cloudpickle,omitempty"`
}

// DestroyParams says whether the sandbox's checkpoints and events go too.
type DestroyParams struct {
	SandboxParams
	Purge bool `json:"purge,omitempty"`
}

// Place makes a config mean to a gateway what it would mean to its caller. Only the
// caller's own gateway is given all of its variables; any other gets those that are named.
func (c *SandboxConfig) Place(caller Caller, own bool) {
	if own {
		c.Caller = &caller
		return
	}
	absolute := func(name Text) Text {
		if name == "" || path.IsAbs(string(name)) {
			return name
		}
		return Text(path.Join(string(caller.Cwd), string(name)))
	}
	if c.Workspace = absolute(c.Workspace); c.Policy != nil {
		c.Policy = new(absolute(*c.Policy))
	}
	var secrets []string
	for _, text := range c.Secret {
		if secret, err := policy.ParseSecret(text); err == nil { // the gateway refuses the others
			secrets = append(secrets, secret.Name)
		}
	}
	c.Env = caller.Values(slices.Concat(secrets, c.Env))
}

// Values turns each NAME, or pattern of names, into the caller's NAME=VALUE pairs.
func (c Caller) Values(entries []string) (pairs []string) {
	for _, entry := range entries {
		if strings.Contains(entry, "=") {
			pairs = append(pairs, entry)
			continue
		}
		for _, pair := range c.Env {
			if name, _, _ := strings.Cut(pair, "="); (policy.Patterns{entry}).Names(name) {
				pairs = append(pairs, pair)
			}
		}
	}
	return pairs
}
