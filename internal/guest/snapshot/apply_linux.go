package snapshot

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Apply serves wire.Apply. It stops at the first step that fails, in a state
// that rewind can resume from, and succeeds only once its work is on disk.
func (w *Workspace) Apply(p wire.ApplyParams, s *wire.Stream) (struct{}, error) {
	return w.ApplyThrough(w.withRoot, p, s)
}

// ApplyThrough is Apply below the descriptor that reach lends to work. All of
// the work is done on the goroutine that reach calls it on.
func (w *Workspace) ApplyThrough(reach func(work func(root int) error) error, p wire.ApplyParams, s *wire.Stream) (struct{}, error) {
	a := &applier{Workspace: w, in: &inbox{stream: s}, disk: newFlusher(p)}
	// The host may read no reply until it has sent everything.
	defer a.in.drain()
	err := reach(a.applyAt)
	if err != nil {
		// It may have met a write that the journal cannot see, and would again each time.
		w.journal.distrust(wire.FullConflict)
	}
	return struct{}{}, err
}

func (a *applier) applyAt(root int) error {
	a.root = root
	err := a.run()
	// These run after a failure too: a read-only folder must get its mode back.
	if cleanup := errors.Join(a.leave(), a.disk.flush()); err == nil {
		err = cleanup
	}
	if isAny(err, unix.ENOSPC, unix.EDQUOT) {
		err = fault.New(fault.NoSpace, "%w", err).WithHint("free some space on the workspace's disk, then try again")
	}
	return err
}

// inbox is the frames that the host sends, up to End.
type inbox struct {
	stream *wire.Stream
	ended  bool
}

func (in *inbox) next() (wire.Kind, []byte, error) {
	kind, data, err := in.stream.Receive()
	in.ended = err != nil || kind == wire.End
	return kind, data, err
}

func (in *inbox) drain() {
	for !in.ended {
		_, _, _ = in.next()
	}
}

// chunk is the source of a file whose contents follow its step.
func (in *inbox) chunk(x tree.Extent, _ int64) ([]byte, error) {
	kind, data, err := in.next()
	switch {
	case err != nil:
		return nil, err
	case kind != wire.Object:
		return nil, wire.Unexpected(kind)
	case !fills(data, x):
		return nil, fault.New(fault.Damaged, "chunk %s does not match its hash", x.Digest).
			WithHint("run `redoubt fsck` to check the store")
	}
	return data, nil
}

// applier is the state of one Apply.
type applier struct {
	*Workspace
	root   int
	in     *inbox
	disk   *flusher
	parent *parent // of the last step, which is usually that of the next
	buf    []byte  // for reading files
}

func (a *applier) run() error {
	for {
		kind, data, err := a.in.next()
		switch {
		case err != nil:
			return fmt.Errorf("receive the next step: %w", err)
		case kind == wire.End:
			return nil
		case kind != wire.Step:
			return wire.Unexpected(kind)
		}
		step, err := tree.DecodeStep(data)
		if err != nil {
			return fault.New(fault.Invalid, "%w", err)
		}
		if err := a.do(&step); err != nil {
			return fmt.Errorf("restore %q: %w", step.Path, err)
		}
	}
}

func (a *applier) do(s *tree.Step) error {
	if !wellFormed(s) {
		return fault.New(fault.Invalid, "malformed step %q", s.Op)
	}
	if s.Op == tree.OpAdjust {
		// The path may be the very folder that is open, under a borrowed mode.
		if err := a.leave(); err != nil {
			return err
		}
		return a.adjust(a.root, s.Path, s.New)
	}
	dir, name, err := a.enter(s.Path)
	switch {
	case err != nil:
		return err
	case s.Op == tree.OpRemove && s.Old.Kind == tree.Dir:
		return a.removeFolder(dir, name)
	case s.Op == tree.OpRemove:
		return a.vacate(dir, name, s.Old)
	case s.Op == tree.OpLink:
		return a.link(dir, name, s)
	case s.New.Kind == tree.File:
		return a.createFile(dir, name, s, a.in.chunk)
	}
	return a.createOther(dir, name, s)
}

func wellFormed(s *tree.Step) bool {
	if s.Old.Is(tree.Omitted) || s.New.Is(tree.Omitted) {
		return false
	}
	switch s.Op {
	case tree.OpAdjust:
		return s.Path == "." || isBelow(s.Path)
	case tree.OpRemove:
		return isBelow(s.Path)
	case tree.OpCreate:
		return isBelow(s.Path) && !s.Old.Is(tree.Dir)
	case tree.OpLink:
		return isBelow(s.Path) && !s.Old.Is(tree.Dir) && s.New.Is(tree.File) && isBelow(s.Source) && s.Source != s.Path
	}
	return false
}

// isBelow is fs.ValidPath without ".", and for names that need not be UTF-8.
func isBelow(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return true
}

// createOther makes a folder, a symlink or a FIFO.
func (a *applier) createOther(dir int, name string, s *tree.Step) error {
	err := a.vacate(dir, name, s.Old)
	if err != nil {
		return err
	}
	switch s.New.Kind {
	case tree.Dir: // a later step gives it its mode and time, once it is filled
		return asConflict(unix.Mkdirat(dir, name, 0o700))
	case tree.Symlink:
		err = unix.Symlinkat(s.New.Target, dir, name)
	default:
		err = unix.Mkfifoat(dir, name, 0o600)
	}
	if err != nil {
		return asConflict(err)
	}
	return a.adjust(dir, name, s.New)
}

// adjust gives what is at a path below dir the mode and time of want.
func (a *applier) adjust(dir int, path string, want *tree.Entry) error {
	fd, err := openBeneath(dir, path, unix.O_PATH)
	if err != nil {
		return asConflict(err)
	}
	defer release(fd)
	st, err := statAt(fd, "")
	if err != nil {
		return err
	}
	if st.kind() != want.Kind {
		return conflict(wasReplaced)
	}
	if st.mtime == want.MTime && st.mode == want.Mode { // as most folders above a change are: each flush costs
		return nil
	}
	if err := a.disk.note(fd, &st); err != nil {
		return err
	}
	if st.mtime != want.MTime {
		// Whoever may write in a folder moves its time, but only its owner may set it.
		err := setTime(fd, want.MTime)
		if excused := want.Kind == tree.Dir && isAny(err, unix.EPERM, unix.EACCES, unix.EROFS); err != nil && !excused {
			return err
		}
	}
	if st.mode == want.Mode || want.Kind == tree.Symlink {
		return nil
	}
	return setMode(fd, want.Mode)
}

func setMode(fd int, mode uint32) error {
	err := unix.Fchmod(fd, mode)
	if isAny(err, unix.EBADF) { // held by O_PATH
		err = unix.Chmod(procPath(fd), mode)
	}
	if err != nil {
		return fmt.Errorf("set mode %04o: %w", mode, err)
	}
	return nil
}

// setTime sets the mtime of an open file, which may be a symlink.
func setTime(fd int, t tree.Time) error {
	mtime, err := unix.TimeToTimespec(time.Unix(t.Sec, t.Nsec))
	if err == nil {
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}
		if err = unix.UtimesNanoAt(fd, "", times, unix.AT_EMPTY_PATH); isAny(err, unix.EINVAL, unix.ENOENT) { // before Linux 5.8
			err = unix.UtimesNanoAt(unix.AT_FDCWD, procPath(fd), times, 0)
		}
	}
	if err != nil {
		return fmt.Errorf("set time: %w", err)
	}
	return nil
}
