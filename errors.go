package redoubt

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// Code classifies a failure. It is itself an error, to compare with:
//
//	if errors.Is(err, redoubt.ErrDenied) {
type Code string

// The codes.
const (
	ErrInvalid     Code = "invalid"      // the request is wrong
	ErrNotFound    Code = "not_found"    // no such file, checkpoint, job or variable; also [fs.ErrNotExist]
	ErrDenied      Code = "denied"       // the policy or a file's mode forbids it; also [fs.ErrPermission]
	ErrConflict    Code = "conflict"     // things are not as the request assumed
	ErrTooLarge    Code = "too_large"    // past a stated limit
	ErrNoSpace     Code = "no_space"     // a disk or a quota is full
	ErrDamaged     Code = "damaged"      // stored data is missing or corrupt
	ErrUnsupported Code = "unsupported"  // this machine cannot do or enforce it
	ErrNoCommand   Code = "no_command"   // the program does not exist
	ErrNotRunnable Code = "not_runnable" // the program cannot be started
	ErrUnreachable Code = "unreachable"  // the package index or the gateway did not answer
	ErrTimedOut    Code = "timed_out"    // an install ran out of time
	ErrCancelled   Code = "cancelled"    // the context ended; its cause is wrapped too
	ErrClosed      Code = "closed"       // the sandbox has ended
	ErrInternal    Code = "internal"     // nothing more specific applies
)

func (c Code) Error() string { return string(c) }

// Error is a failure: its cause and, where there is one, a way out.
type Error struct {
	Code    Code
	Message string
	Hint    string

	cause error
}

// Error joins the message and the hint, with control characters escaped.
func (e *Error) Error() string {
	if e.Hint == "" {
		return printable.Text(e.Message)
	}
	return printable.Text(e.Message + " (" + e.Hint + ")")
}

// Is makes [errors.Is] match the code.
func (e *Error) Is(target error) bool {
	return target == e.Code || target == fs.ErrNotExist && e.Code == ErrNotFound || target == fs.ErrPermission && e.Code == ErrDenied
}

// Unwrap returns the cause, if that is in this process: a context's, a reader's or a writer's error.
func (e *Error) Unwrap() error { return e.cause }

func failure(code Code, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: err.Error(), cause: errors.Unwrap(err)}
}

// public turns any error into an *Error.
func public(err error) error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	} else if err == nil {
		return nil
	}
	flat := fault.From(err)
	return &Error{Code: Code(flat.Code), Message: flat.Message, Hint: flat.Hint, cause: err}
}

func withHint(err *Error, hint string) *Error {
	err.Hint = hint
	return err
}
