package files

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var (
	errHidden      = errors.New("the policy hides it")
	errFixed       = errors.New("the policy holds it, or something in it, in place")
	errGuest       = errors.New("it belongs to Redoubt's own process")
	errNoFolder    = errors.New("its folder does not exist")
	errMakeParents = errors.New("the folder above it does not exist")
	errMakeFolder  = errors.New("there is no folder to put it in")
)

// targetError is a failure at a resolved path, which may be far from the one
// that the caller named.
type targetError struct {
	target string
	cause  error
}

func (e *targetError) Error() string { return e.cause.Error() }
func (e *targetError) Unwrap() error { return e.cause }

// at ties an error to a path, unless it is nil or has one.
func at(target string, err error) error {
	if _, tied := errors.AsType[*targetError](err); err == nil || tied {
		return err
	}
	return &targetError{target, err}
}

// causes gives failures their codes and ways out. Those marked byPolicy may be
// the policy's doing, which only the host can tell and explain.
var causes = [...]struct {
	err      error
	code     fault.Code
	byPolicy bool
	hint     string
}{
	{errHidden, fault.Denied, true, ""},
	{errFixed, fault.Denied, true, ""},
	{unix.EROFS, fault.Denied, true, ""},
	{unix.EBUSY, fault.Denied, true, ""},
	{unix.ENOENT, fault.NotFound, true, ""},
	{errNoFolder, fault.NotFound, true, ""},
	{errMakeFolder, fault.NotFound, true, "make the folder first, or set create_dirs"},
	{errMakeParents, fault.NotFound, true, "set parents to make that too"},
	{errGuest, fault.Denied, false, "no sandbox can reach it; a command can read its own /proc/self"},
	{unix.EACCES, fault.Denied, false, "its mode forbids it, or that of a folder above it: change that with chmod"},
	{unix.EPERM, fault.Denied, false, "its owner or its attributes forbid it"},
	{unix.ELOOP, fault.Invalid, false, "its links form a loop, or lead through an open file in /proc"},
	{unix.EISDIR, fault.Invalid, false, "name a file"},
	{unix.ENOTDIR, fault.Invalid, false, "a file is where the path needs a folder"},
	{unix.EINVAL, fault.Invalid, false, ""},
	{unix.ENAMETOOLONG, fault.Invalid, false, "a name may have 255 bytes, and a path 4095"},
	{unix.EEXIST, fault.Conflict, false, "remove it first, or choose another name"},
	{unix.ENOTEMPTY, fault.Conflict, false, "remove it with recursive set"},
	{unix.ETXTBSY, fault.Conflict, false, "the program is running: stop it, or remove the file first"},
	{unix.EWOULDBLOCK, fault.Conflict, false, "a process holds a lease on it: try again"},
	{unix.ENOSPC, fault.NoSpace, false, "free some space"},
	{unix.EDQUOT, fault.NoSpace, false, "free some space"},
	{unix.EFBIG, fault.TooLarge, false, "the file system, or the limit on file size, allows no more"},
}

// report turns *err, if any, into what the caller of a primitive should read.
func (f *Files) report(err *error, action string, name wire.Text) {
	if *err == nil {
		return
	}
	failure, subject := fault.From(*err), printable.Argument(string(name))
	tied, isTied := errors.AsType[*targetError](*err)
	if isTied && f.short(tied.target) != string(name) && tied.target != string(name) {
		subject += " (at " + printable.Argument(f.short(tied.target)) + ")"
	}
	for _, cause := range causes {
		if failure.Code != fault.Internal || !errors.Is(*err, cause.err) {
			continue
		}
		failure.Code, failure.Message, failure.Hint = cause.code, cause.err.Error(), cause.hint
		if cause.byPolicy && isTied {
			failure.Target = []byte(tied.target)
		}
	}
	failure.Message = fmt.Sprintf("cannot %s %s: %s", action, subject, failure.Message)
	*err = failure
}

func kindOf(st *unix.Stat_t) string {
	switch format(st) {
	case unix.S_IFREG:
		return "file"
	case unix.S_IFDIR:
		return "dir"
	case unix.S_IFLNK:
		return "symlink"
	case unix.S_IFIFO:
		return "fifo"
	case unix.S_IFSOCK:
		return "socket"
	}
	return "device"
}

func wrongKind(st *unix.Stat_t, want uint32) error {
	switch {
	case want == unix.S_IFDIR:
		return fault.New(fault.Invalid, "it is a %s, not a folder", kindOf(st))
	case format(st) == unix.S_IFDIR:
		return fault.New(fault.Invalid, "it is a folder").WithHint("name a file in it, list it, or transfer it as an archive")
	}
	return fault.New(fault.Invalid, "it is a %s, not a regular file", kindOf(st)).WithHint("use a command, which has a timeout")
}
