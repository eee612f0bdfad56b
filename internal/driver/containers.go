package driver

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Containers is a Driver whose guests are in containers. Those are Redialers, and
// are never asked to Fork: a fork is another Start, with Spec.Apart.
type Containers interface {
	Driver
	// Sweep removes, in whatever state, the containers that were started for that owner in the
	// place's namespace and whose Mark.Name is not known. It returns the names of those.
	Sweep(ctx context.Context, place policy.Container, owner string, known func(name string) bool) (removed []string, err error)
}

// Mark is what a container is labelled with. Both are fit for a label's value.
type Mark struct {
	// Owner stands for the state folder, and Name for one Start.
	Owner, Name string
}

// Redialer is a Guest that can outlast its connection.
type Redialer interface {
	// Redial follows the loss of Conn, which from then on is a new one, to the same guest. As for a new host, that
	// has abandoned the calls and resumed what was paused. It is one try. The error wraps ErrEnded if there is no guest left.
	Redial(ctx context.Context) error
}

// Warmer is a driver that can start containers ahead of need.
type Warmer interface {
	// Warm keeps that many ready for a Start with a spec like this one. When ctx ends it removes them, and returns.
	Warm(ctx context.Context, like Spec, count int) error
}
