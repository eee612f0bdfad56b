package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/cgroup"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What a kept guest's folder holds, beside its door.
const (
	stderrFile = "stderr" // locked for as long as the sandbox lives
	ticketFile = "ticket"
)

// attachPatience bounds the wait for a guest, which first ends the calls of its last host.
const attachPatience = time.Minute

// ticket is what the next host needs of this one.
type ticket struct {
	Version  int
	Build    string
	Enforced driver.Enforced
	Cgroup   cgroup.Saved
}

// openStderr returns the guest's stderr, which the caller must close, and keeps a way to read it.
func (g *guest) openStderr() (theirs int, err error) {
	if g.spec.Kept == "" {
		if theirs, err = unix.MemfdCreate("redoubt-guest", unix.MFD_CLOEXEC); err != nil {
			return -1, err
		}
		g.lastWord = os.NewFile(uintptr(theirs), "guest's stderr")
		return unix.FcntlInt(uintptr(theirs), unix.F_DUPFD_CLOEXEC, 0)
	}
	name := filepath.Join(g.spec.Kept, stderrFile)
	_ = os.Remove(name) // of an earlier try, whose guest may still be dying
	if g.lastWord, err = os.OpenFile(name, os.O_RDONLY|os.O_CREATE, 0o600); err != nil {
		return -1, err
	}
	// A lock lasts while any process has the descriptor, so only the guest gets this one.
	if theirs, err = unix.Open(name, unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0); err != nil {
		return -1, err
	}
	if err := unix.Flock(theirs, unix.LOCK_EX); err != nil {
		return -1, errors.Join(err, unix.Close(theirs))
	}
	return theirs, nil
}

// makeDoor prepares the folder of a kept guest for its next host. The caller must close the door.
func (g *guest) makeDoor() (*os.File, error) {
	g.build = programs.Build(g.program)
	t := ticket{wire.GuestVersion, g.build, g.enforced, g.cgroup.Save()}
	if err := os.WriteFile(filepath.Join(g.spec.Kept, ticketFile), flat.Encode(&t), 0o600); err != nil {
		return nil, err
	}
	return confine.NewDoor(g.spec.Kept)
}

// Alive implements driver.Driver.
func (Driver) Alive(kept string) bool {
	f, err := os.Open(filepath.Join(kept, stderrFile))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// Attach implements driver.Driver.
func (d Driver) Attach(ctx context.Context, kept string, recall driver.Recall) (driver.Guest, error) {
	if _, err := confine.CallersOpenFiles(); err != nil { // before all the sandboxes take theirs
		return nil, err
	}
	g := &guest{program: d.program(), spec: driver.Spec{Kept: kept}}
	err := g.rejoin(ctx)
	if err == nil {
		g.spec, g.view, err = recall(g.conn)
		g.spec.Kept = kept
	}
	if err != nil {
		g.Detach()
		// It closes its door just before it lets go of its lock.
		if !d.Alive(kept) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ECONNRESET) {
			err = driver.ErrEnded
		}
		return nil, err
	}
	return g, nil
}

func (g *guest) rejoin(ctx context.Context) error {
	var t ticket
	data, err := os.ReadFile(filepath.Join(g.spec.Kept, ticketFile))
	if err != nil {
		return err
	}
	if err := flat.Decode(data, &t); err != nil || t.Version != wire.GuestVersion {
		return driver.OtherRelease(cmp.Or(err, fmt.Errorf("its guest has version %d of the protocol, and not %d", t.Version, wire.GuestVersion)))
	}
	g.build, g.enforced, g.cgroup = t.Build, t.Enforced, cgroup.Resume(t.Cgroup)
	if g.lastWord, err = os.Open(filepath.Join(g.spec.Kept, stderrFile)); err != nil {
		return err
	}
	var theirs int
	if g.kin, theirs, err = confine.NewKin(); err != nil {
		return err
	}
	g.socket, err = confine.Knock(g.spec.Kept, theirs)
	if _ = unix.Close(theirs); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, attachPatience, fault.New(fault.TimedOut, "its guest does not answer"))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = g.socket.SetDeadline(time.Now()) })
	pid, err := confine.Admitted(g.socket)
	switch {
	case !stop():
		return context.Cause(ctx)
	case err != nil:
		return err
	case pid == 0:
		return fault.New(fault.Unsupported, "its guest is in another PID namespace").WithHint("start the gateway where the sandbox was made")
	}
	// Were the id another's by now, the guest would be dead, and the first call would fail.
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	g.pidfd = pidfd
	g.conn, err = wire.Dial(g.socket)
	return err
}

func (g *guest) Outdated() bool { return g.spec.Kept != "" && g.build != programs.Build(g.program) }

func (g *guest) Detach() { _ = g.end(false) } // only a kill can fail

// reapLater collects a child whenever it ends, and takes no thread meanwhile.
func reapLater(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		go func() { _, _ = unix.Wait4(pid, nil, 0, nil) }()
		return
	}
	_ = unix.SetNonblock(fd, true)
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	go func() {
		defer pidfd.Close()
		if conn, err := pidfd.SyscallConn(); err == nil {
			_ = conn.Read(func(uintptr) bool {
				reaped, _ := unix.Wait4(pid, nil, unix.WNOHANG, nil)
				return reaped != 0
			})
		}
	}()
}
