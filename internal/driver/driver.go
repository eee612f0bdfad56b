// Package driver is what the engine needs of a place where sandboxes run.
package driver

import (
	"context"
	"errors"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// ErrNoNesting is wrapped by the error of a Fork that could succeed if it were not nested.
var ErrNoNesting = errors.New("no interpreter can move into the fork")

// Driver starts guests.
type Driver interface {
	// Start returns a guest that enforces the whole policy, or an error. A failed
	// Start leaves no process behind.
	Start(ctx context.Context, spec Spec) (Guest, error)
}

// Spec describes a sandbox.
type Spec struct {
	Policy policy.Policy
	Host   view.Host
}

// Guest is a running sandbox.
type Guest interface {
	Conn() *wire.Conn
	View() *view.View
	Enforced() Enforced
	// Usage says which limits the commands have met, as far as the host can see.
	Usage() Usage
	// Explain adds what the guest said as it died to an error from its connection.
	Explain(err error) error
	// Fork starts a guest with the same rules and limits around other folders. If it is
	// nested, processes can move there from this one, and it dies if this one is killed.
	// It calls folders at most once, while the guest starts up.
	Fork(ctx context.Context, nested bool, folders func() (view.Fork, error)) (Guest, error)
	// Retire is Close, except that it spares the forks that are nested in the sandbox.
	Retire() error
	// Close kills everything in the sandbox.
	Close() error
}

// Enforced says what is in force in a sandbox, and by what means.
type Enforced struct {
	Driver     string   `json:"driver"`
	Namespaces []string `json:"namespaces"`
	Seccomp    bool     `json:"seccomp"`
	// Landlock is the version in use, or 0.
	Landlock int `json:"landlock"`
	// Sockets says what keeps commands from the host's Unix sockets.
	Sockets string `json:"sockets"`
	// Memory, CPUs and Pids are empty where there is no limit.
	Memory Mechanism `json:"memory,omitzero"`
	CPUs   Mechanism `json:"cpus,omitzero"`
	Pids   Mechanism `json:"pids,omitzero"`
	// NoCgroup says why a limit is not enforced by a cgroup.
	NoCgroup string `json:"no_cgroup,omitempty"`
}

// Mechanism is the means by which a limit is enforced.
type Mechanism struct {
	By string `json:"by"`
	// Weakness, if set, says how it falls short of a cgroup.
	Weakness string `json:"weakness,omitempty"`
}

// Usage counts the times that a limit was met.
type Usage struct{ OOMKills, ForksRefused int64 }
