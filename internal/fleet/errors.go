package fleet

import (
	"errors"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// These tell an error about the sandbox itself from one of a call's, which may have the same code.
var (
	// ErrNoSandbox means that there never was such a sandbox, or that it was destroyed.
	ErrNoSandbox = errors.New("no such sandbox")
	// ErrNotRunning means that it exists, and takes no calls here and now.
	ErrNotRunning = errors.New("the sandbox is not running")
)

// marked is an error that also is one of those, without saying so.
type marked struct {
	err  *fault.Error
	kind error
}

func (m marked) Error() string   { return m.err.Error() }
func (m marked) Unwrap() []error { return []error{m.err, m.kind} }
