package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"time"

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

// story says when it left off running, and why.
func (r *row) story() string {
	return fmt.Sprintf("at %s, %s %s", time.Unix(r.UpdatedAt, 0).UTC().Format(time.RFC3339), r.title(), r.Reason)
}

func (r *row) gone(code fault.Code) error {
	return marked{fault.New(code, "%s", r.story()).WithHint("create another"), ErrNoSandbox}
}

func (r *row) notRunning() error {
	return marked{fault.New(fault.Closed, "%s", r.story()).
		WithHint("its files are kept: start it again, as with `redoubt sandbox start %s`", cmp.Or(r.Name, r.ID)), ErrNotRunning}
}
