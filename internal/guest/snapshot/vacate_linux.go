package snapshot

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// How a path can differ from what a step assumed.
const (
	wasCreated  = "it was created after the workspace was saved"
	wasChanged  = "it changed after the workspace was saved"
	wasReplaced = "it was removed or replaced after the workspace was saved"
)

func conflict(how string) error {
	return fault.New(fault.Conflict, "%s", how).WithHint("stop whatever is writing to the workspace, then try again")
}

// asConflict recognises the errors that mean the workspace is not as it was saved.
func asConflict(err error) error {
	switch {
	case isGone(err):
		return conflict(wasReplaced)
	case isAny(err, unix.EEXIST):
		return conflict(wasCreated)
	case isAny(err, unix.ENOTEMPTY, unix.EISDIR):
		return conflict(wasChanged)
	}
	return err
}

// vacate frees a name, provided that it holds exactly old, which the store has.
// Nothing else in a restore unlinks a file that the user may want.
func (a *applier) vacate(dir int, name string, old *tree.Entry) error {
	st, err := statAt(dir, name)
	switch {
	case old == nil && isAny(err, unix.ENOENT):
		return nil
	case err != nil:
		return asConflict(err)
	case old == nil && st.format != unix.S_IFSOCK:
		return conflict(wasCreated)
	case old != nil && st.kind() != old.Kind:
		return conflict(wasReplaced)
	}
	same := true
	if old.Is(tree.File) {
		same, err = a.holds(dir, name, &st, old)
	} else if old.Is(tree.Symlink) {
		var target string
		target, err = readLink(dir, name)
		same = target == old.Target
	}
	if err != nil {
		return asConflict(err)
	}
	if !same {
		return conflict(wasChanged)
	}
	return asConflict(unix.Unlinkat(dir, name, 0))
}

// holds reports whether the file that st describes has the bytes of old. It reads
// them all: timestamps are good enough to skip work, but not to destroy data.
func (a *applier) holds(dir int, name string, st *status, old *tree.Entry) (bool, error) {
	if st.size != old.Size() {
		return false, nil
	}
	fd, err := openToRead(dir, name, 0)
	if err != nil {
		return false, err
	}
	defer release(fd)
	var offset int64
	for _, x := range old.Extents {
		if same, err := a.holdsExtent(fd, x, offset); err != nil || !same {
			return false, err
		}
		offset += x.Size
	}
	// Reading took a while, in which an editor may have saved over the name.
	after, err := statAt(dir, name)
	return st.sameVersion(&after), err
}

func (a *applier) holdsExtent(fd int, x tree.Extent, offset int64) (bool, error) {
	if !x.Digest.IsZero() {
		data, err := a.read(fd, x.Size, offset)
		return fills(data, x), err
	}
	end := offset + x.Size
	for offset = skipHole(fd, offset, end); offset < end; offset = skipHole(fd, offset, end) {
		data, err := a.read(fd, min(blockSize, end-offset), offset)
		if err != nil || len(data) == 0 || !isZero(data) {
			return false, err
		}
		offset += int64(len(data))
	}
	return true, nil
}

// read returns up to size bytes of a file, which are valid until the next call.
func (a *applier) read(fd int, size, offset int64) ([]byte, error) {
	a.buf = slices.Grow(a.buf[:0], int(size))
	return readAt(fd, a.buf[:size], offset)
}

// fills reports whether data is the chunk that x names.
func fills(data []byte, x tree.Extent) bool {
	return int64(len(data)) == x.Size && tree.Sum(data) == x.Digest
}
