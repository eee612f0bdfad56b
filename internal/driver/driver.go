// Package driver is what the engine needs of a place where sandboxes run.
package driver

import (
	"context"
	"errors"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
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
	// Attach connects anew to a guest that was started with that Spec.Kept, by any process,
	// and whose last connection has ended. A failed Attach leaves the guest as it was.
	Attach(ctx context.Context, kept string, recall Recall) (Guest, error)
	// Alive reports whether such a guest's sandbox has yet to end. In doubt it says yes.
	Alive(kept string) bool
}

// Recall is given a new connection, and returns what its guest was started with. That
// holds secrets, so a driver writes none of it down.
type Recall func(*wire.Conn) (Spec, *view.View, error)

// ErrEnded means that there is no guest left to attach to.
var ErrEnded error = &fault.Error{Code: fault.NotFound, Message: "it is no longer running"}

// OtherRelease is the error for a guest that this build cannot serve.
func OtherRelease(why error) error {
	return fault.New(fault.Unsupported, "another release of Redoubt started it, and it is left running: %w", why).
		WithHint("stop it with that release, and then start it with this one")
}

// Spec describes a sandbox.
type Spec struct {
	Policy policy.Policy
	Host   view.Host
	// Kept, if set, is a folder that no sandbox reaches, in which the driver notes
	// how to find the guest again. Once that has been sent wire.Keep, it outlives its connection.
	Kept string
	// Early lets Start return once the guest's plan is sent, so that the caller can work meanwhile.
	// Conn then waits for the guest. If that could not confine itself, every call fails, and Explain says why.
	Early bool

	// The rest is for Containers.
	Mark Mark
	// StateDir is where a driver may keep folders of its own.
	StateDir string
	// Apart, if set, is the workspace's path in a container that has none of the host's folders there. It is the
	// image's own folder if that is the policy's Workdir, and else an empty one. Policy.Workspace means nothing then.
	Apart string
	// Fork says that it may write to no folder of the host's, and has a home of its own. It comes with Apart.
	Fork bool
	// Notify, which may be nil, is told what a slow start is waiting for, such as a pull.
	Notify func(text string)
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
	// It calls folders at most once, while the guest starts up. kept is as in Spec.
	Fork(ctx context.Context, nested bool, kept string, folders func() (view.Fork, error)) (Guest, error)
	// Outdated reports whether a kept guest is of another build than a new one would be.
	Outdated() bool
	// Detach ends the connection to a kept guest, and leaves it running.
	Detach()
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

	// Container is Docker's id, or a pod's NAMESPACE/NAME.
	Container string `json:"container,omitempty"`
	Image     string `json:"image,omitempty"`
	Runtime   string `json:"runtime,omitempty"`
	// Network says what keeps a container's commands from going round the proxy.
	Network string `json:"network,omitempty"`
	// Downgrades are those of the policy's Accept that are in force.
	Downgrades []string `json:"downgrades,omitempty"`
}

// Mechanism is the means by which a limit is enforced.
type Mechanism struct {
	By string `json:"by"`
	// Weakness, if set, says how it falls short of a cgroup.
	Weakness string `json:"weakness,omitempty"`
}

// Usage counts the times that a limit was met.
type Usage struct{ OOMKills, ForksRefused int64 }
