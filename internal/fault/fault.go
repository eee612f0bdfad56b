// Package fault is the one error type that reaches users: a cause, a way out,
// and a code for callers to branch on. It survives the trip from the guest.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// Code classifies an error.
type Code string

// The codes.
const (
	Internal    Code = "internal"     // nothing more specific applies
	Invalid     Code = "invalid"      // the request is wrong
	Unsupported Code = "unsupported"  // this machine cannot enforce what was asked
	NotFound    Code = "not_found"    // no such checkpoint, run or job
	NoCommand   Code = "no_command"   // the program does not exist
	NotRunnable Code = "not_runnable" // the program exists and cannot be started
	Conflict    Code = "conflict"     // the workspace is not as the request assumed
	TooLarge    Code = "too_large"    // past a stated limit
	NoSpace     Code = "no_space"     // the disk or the store's quota is full
	Damaged     Code = "damaged"      // stored data is missing or does not match its hash
	Denied      Code = "denied"       // the policy or a file's mode forbids it
	Cancelled   Code = "cancelled"    // the caller gave up on the call
	Closed      Code = "closed"       // the sandbox has ended
	Unreachable Code = "unreachable"  // a server, such as the package index, does not answer
	TimedOut    Code = "timed_out"    // a call with no partial result ran out of time
)

// Error is an error with a code and, where there is one, a way out.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Target is the path at which a guest failed, if the policy may be why. The host can tell.
	Target []byte `json:"target,omitempty"`

	cause error
}

// New formats an error as fmt.Errorf does, %w included.
func New(code Code, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: err.Error(), cause: errors.Unwrap(err)}
}

// WithHint sets the way out and returns e.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the error that New wrapped, if any.
func (e *Error) Unwrap() error { return e.cause }

// From flattens any error: the whole message, with the code and hint of the
// outermost Error in its chain. A full disk, which any write can meet, is NoSpace without one.
func From(err error) *Error {
	flat := &Error{Code: Internal, Message: err.Error(), cause: err}
	if inner, ok := errors.AsType[*Error](err); ok {
		flat.Code, flat.Hint, flat.Target = inner.Code, inner.Hint, inner.Target
	}
	if flat.Code == Internal && saysFull(flat.Message) {
		flat.Code, flat.Hint = NoSpace, "free some space on that disk, and try again"
	}
	return flat
}

// saysFull goes by the texts of ENOSPC and EDQUOT, which are all that is left of a guest's.
func saysFull(message string) bool {
	return strings.Contains(message, ": no space left on device") || strings.Contains(message, ": disk quota exceeded")
}

// Is reports whether err carries the code.
func Is(err error, code Code) bool {
	return err != nil && From(err).Code == code
}
