package fault

import (
	"fmt"
	"io/fs"
	"syscall"
	"testing"
)

func TestAFullDiskIsNamedWhereverItIsMet(t *testing.T) {
	writing := func(errno syscall.Errno) error { return &fs.PathError{Op: "write", Path: "ticket", Err: errno} }
	for err, want := range map[error]Code{
		fmt.Errorf("start: %w", writing(syscall.ENOSPC)):                     NoSpace,
		&Error{Code: Internal, Message: writing(syscall.ENOSPC).Error()}:     NoSpace,
		New(Unsupported, "too many namespaces: %w", writing(syscall.ENOSPC)): Unsupported,
		writing(syscall.EIO): Internal,
	} {
		if got := From(err); got.Code != want || (got.Hint != "") != (want == NoSpace) {
			t.Errorf("%v has the code %s and the hint %q", err, got.Code, got.Hint)
		}
	}
}
