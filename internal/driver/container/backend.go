// Package container is all that the Docker and Kubernetes drivers share: the
// view, the handshake with a contained guest, downgrades, and finding a guest again.
//
//	d := &container.Driver{Name: policy.Docker, Backend: backend, HostFolders: true, Grace: grace}
//	guest, err := d.Start(ctx, spec)
//
// A Backend only creates, dials, inspects, lists and removes.
package container

import (
	"context"
	"io"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// What every container has.
const (
	// OwnDir is writable.
	OwnDir = view.OwnDir
	// ProgramDir is read-only, and has redoubt and perhaps redoubtd.
	ProgramDir = view.ProgramDir
	// OwnerLabel and NameLabel hold its driver.Mark.
	OwnerLabel = "redoubt.owner"
	NameLabel  = "redoubt.name"
)

// GuestCommand is a container's first process.
func GuestCommand() []string {
	return []string{ProgramDir + "/" + programs.Small, confine.ContainedFlag}
}

// AttachedCommand is a first process whose own stdin and stdout are the first connection. They must not be logged.
func AttachedCommand() []string {
	return []string{ProgramDir + "/" + programs.Small, confine.AttachedFlag}
}

// DoorCommand is run in the container with no terminal, and makes its stdin and stdout a connection to the guest.
func DoorCommand() []string { return []string{ProgramDir + "/" + programs.Small, confine.DoorFlag} }

// Backend is a place where containers run. Its methods may be called side by side.
type Backend interface {
	// Create returns once the container runs. If it fails it leaves nothing behind.
	Create(ctx context.Context, order Order) (Made, error)
	// Dial runs DoorCommand, unless the first connection is at hand. The connection outlasts ctx, and to close it ends any read.
	Dial(ctx context.Context, id string) (io.ReadWriteCloser, error)
	// Inspect returns "" for a container that runs, and otherwise why it does not, as a clause: "it was removed".
	Inspect(ctx context.Context, id string) (ended string, err error)
	// Remove succeeds for a container that has gone already.
	Remove(ctx context.Context, id string) error
	// List returns the Mark.Name of each of an owner's containers, by its id.
	List(ctx context.Context, place policy.Container, owner string) (map[string]string, error)
}

// Order describes a container to create.
type Order struct {
	Spec driver.Spec
	// Plan has the host's folders to mount. The Source of a workspace that is apart is empty.
	Plan view.Plan
}

// Made describes a container that runs.
type Made struct {
	ID string
	// Folder, if set, is one of the host's that is to go with it.
	Folder string
	// Memory, CPUs and Pids say what enforces those limits, if the policy has them. For an empty one the guest does its best.
	Memory, CPUs, Pids driver.Mechanism
	// Runtime is the one in use, if it is known better than the policy says.
	Runtime string
	// OwnKernel says that the runtime has one, so that the host's files look different inside.
	OwnKernel bool
}
