package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/cgroup"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

type guest struct {
	spec     driver.Spec
	program  string
	build    string // of a kept one
	pid      int    // 0 if another process started it
	socket   *os.File
	lastWord *os.File // the guest's stderr
	conn     *wire.Conn
	view     *view.View
	cgroup   *cgroup.Group
	enforced driver.Enforced
	// entered waits until the guest has confined itself, and returns why it has not. It may be nil.
	entered func() error
	closing sync.Once
	nest
}

// Start implements driver.Driver.
func (d Driver) Start(ctx context.Context, spec driver.Spec) (driver.Guest, error) {
	g := &guest{spec: spec, program: d.program()}
	return g.start(ctx, func() error { return g.plan(spec) })
}

func (d Driver) program() string { return cmp.Or(d.Program, "/proc/self/exe") }

func (g *guest) start(ctx context.Context, plan func() error) (driver.Guest, error) {
	// The kernel makes the namespaces and the guest starts up while we plan.
	planned := make(chan error, 1)
	go func() { planned <- plan() }()
	err := g.spawn()
	if err == nil {
		g.limit(g.spec)
	}
	if err = cmp.Or(<-planned, err); err == nil {
		err = g.enter(ctx, g.spec)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *guest) plan(spec driver.Spec) (err error) {
	if g.view, err = view.Build(spec.Policy, spec.Host); err != nil || spec.Host.FilesOnly {
		return err
	}
	if dirs := g.view.Creatable(); len(dirs) > 0 {
		for _, dir := range dirs {
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return fmt.Errorf("make Redoubt's own folder, to hide it: %w", err)
			}
		}
		if g.view, err = view.Build(spec.Policy, spec.Host); err != nil {
			return err
		}
	}
	if spec.Host.Installer != nil {
		return nil // it has no home
	}
	return driver.PrepareHome(g.view)
}

func (g *guest) spawn() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	confine.Widen(pair[0])
	confine.Widen(pair[1])
	_ = unix.SetNonblock(pair[0], true) // cannot fail on a new socket
	g.socket = os.NewFile(uintptr(pair[0]), "guest")
	stderr, err := g.openStderr()
	if err != nil {
		return err
	}
	defer unix.Close(stderr)
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	files := []int{null, null, stderr, pair[1]}
	if g.lasting() {
		var theirs int
		if g.kin, theirs, err = confine.NewKin(); err != nil {
			return err
		}
		defer unix.Close(theirs)
		files = append(files, theirs)
	}
	if g.parent != nil {
		return g.spawnNested(files)
	}
	if g.pid, err = confine.Start(g.program, files, g.spec.Policy.Network); err != nil {
		return explainRefusal(fault.New(fault.Unsupported, "cannot make the sandbox's namespaces: %w", err))
	}
	return nil
}

func (g *guest) lasting() bool {
	return g.spec.Host.Lasting && !g.spec.Host.FilesOnly && g.spec.Host.Installer == nil
}

// limit gets what cgroups it can, and notes what will stand in for the others.
func (g *guest) limit(spec driver.Spec) {
	limits, root := spec.Policy.Limits, os.Geteuid() == 0
	if spec.Host.FilesOnly {
		limits = policy.Limits{}
	}
	// A cgroup can take a call to systemd, and alone this limit is as good without.
	wanted := limits
	if !root && limits.Memory == 0 && limits.CPUs == 0 && limits.Pids == policy.DefaultPids {
		wanted.Pids = 0
	}
	owner := os.Getpid()
	if spec.Kept != "" {
		owner = g.pid
	}
	g.cgroup = cgroup.NewFor(owner, wanted, g.pid)
	mechanism := func(limited bool, cgroup string, fallback driver.Mechanism) driver.Mechanism {
		if cgroup == "" && limited {
			return fallback
		}
		return driver.Mechanism{By: cgroup}
	}
	pids := driver.Mechanism{By: "RLIMIT_NPROC"}
	if root {
		pids = driver.Mechanism{By: "the guest", Weakness: "it counts five times a second, and kills a command that is over"}
	}
	g.enforced = driver.Enforced{
		Driver: "local", Namespaces: []string{"user", "mount", "pid", "ipc", "uts"}, Seccomp: true, NoCgroup: g.cgroup.Why,
		Memory: mechanism(limits.Memory > 0, g.cgroup.Memory, driver.Mechanism{
			By: "the guest", Weakness: "it measures every 20 ms, so a command can overshoot, and it does not see the kernel's memory",
		}),
		CPUs: mechanism(limits.CPUs > 0, g.cgroup.CPU, driver.Mechanism{By: "CPU affinity", Weakness: "it rounds up to whole CPUs"}),
		Pids: mechanism(limits.Pids > 0, g.cgroup.Pids, pids),
	}
}

// enter sends the guest its setup and, unless it is Early, waits until that is in force.
func (g *guest) enter(ctx context.Context, spec driver.Spec) error {
	limit, err := spec.LandlockLimit()
	if err != nil {
		return err
	}
	setup := confine.Setup{
		Plan: g.view.Plan(), Network: spec.Policy.Network, FilesOnly: spec.Host.FilesOnly, Lasting: g.lasting(), Nested: g.parent != nil,
		Unenforced: g.unenforced(spec.Policy.Limits), LandlockABI: confine.LandlockABI(limit),
	}
	g.enforced.Landlock, g.enforced.Sockets = setup.LandlockABI, "Landlock"
	if setup.GuardsSockets() {
		g.enforced.Sockets = "seccomp notification"
	}
	if setup.Network != policy.NetHost {
		g.enforced.Namespaces = append(g.enforced.Namespaces, "network")
		setup.HostPorts, setup.LocalBinding = spec.Policy.Reach.HostPorts, spec.Policy.Reach.LocalBinding
	}

	var door *os.File
	if setup.Kept = spec.Kept != ""; setup.Kept {
		if door, err = g.makeDoor(); err != nil {
			return fmt.Errorf("make the sandbox's socket: %w", err)
		}
		defer door.Close()
	}

	answered := g.expectAnswer()
	stop := context.AfterFunc(ctx, func() { _ = g.socket.SetDeadline(time.Now()) })
	sendErr := confine.Send(g.socket, setup, g.cgroup.Join, door)
	g.entered = sync.OnceValue(func() error {
		defer stop()
		refusal := g.await(ctx, sendErr)
		if answered(); refusal != nil {
			_ = g.socket.Close() // so that no call is sent
		}
		conn, err := wire.Dial(g.socket)
		g.conn = conn
		return cmp.Or(refusal, err)
	})
	if spec.Early && sendErr == nil {
		return nil
	}
	return g.entered()
}

// await returns the guest's answer to its setup.
func (g *guest) await(ctx context.Context, sendErr error) error {
	err := fmt.Errorf("%w: %w", wire.ErrLost, sendErr)
	if sendErr == nil {
		err = wire.NewStream(g.socket).Greeting(new(struct{}))
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: its guest has not answered for %v", wire.ErrLost, wire.AnswerPatience)
	case fault.Is(err, fault.Unsupported):
		return explainRefusal(fault.From(err))
	}
	return g.withLastWord(err)
}

func (g *guest) unenforced(limits policy.Limits) policy.Limits {
	if g.cgroup.Memory != "" {
		limits.Memory = 0
	}
	if g.cgroup.CPU != "" {
		limits.CPUs = 0
	}
	if g.cgroup.Pids != "" {
		limits.Pids = 0
	}
	return limits
}

func (g *guest) Conn() *wire.Conn {
	_ = g.refusal() // Explain has it
	return g.conn
}

func (g *guest) refusal() error {
	if g.entered == nil {
		return nil
	}
	return g.entered()
}

func (g *guest) View() *view.View          { return g.view }
func (g *guest) Enforced() driver.Enforced { return g.enforced }

const guestName = confine.GuestName

// PID is for a Census.
func (g *guest) PID() int { return g.pid }

func (g *guest) Usage() driver.Usage {
	return driver.Usage(g.cgroup.Usage())
}

func (g *guest) Explain(err error) error {
	if errors.Is(err, wire.ErrLost) {
		return cmp.Or(g.refusal(), g.withLastWord(err))
	}
	return err
}

func (g *guest) withLastWord(err error) error {
	if !errors.Is(err, wire.ErrLost) {
		return err
	}
	said := make([]byte, 2000)
	n, _ := g.lastWord.ReadAt(said, 0)
	return fmt.Errorf("%w: %s", wire.ErrLost, cmp.Or(strings.TrimSpace(string(said[:n])), "its first process was killed"))
}

// Close does not wait for the kernel to take the namespaces apart, which takes
// longer than all the rest of a short run.
func (g *guest) Close() error { return g.end(true) }

// end lets go of the guest, and perhaps kills it first.
func (g *guest) end(kill bool) (err error) {
	g.closing.Do(func() {
		g.shut()
		switch child := g.parent == nil && g.pid != 0; {
		case g.pidfd != 0:
			if kill {
				_ = unix.PidfdSendSignal(g.pidfd, unix.SIGKILL, nil, 0) // it may have died already
			}
			_ = unix.Close(g.pidfd)
		case child:
			if kill {
				err = unix.Kill(g.pid, unix.SIGKILL) // the id is ours until it is reaped
			}
			reapLater(g.pid)
		}
		if g.cgroup != nil && kill {
			_ = g.cgroup.Close() // the next sandbox sweeps up what is left
		} else if g.cgroup != nil {
			g.cgroup.Release()
		}
		_ = g.socket.Close() // first, to end any wait for the guest
		if conn := g.Conn(); conn != nil {
			_ = conn.Close()
		}
		_ = g.lastWord.Close()
		g.leaveNest()
	})
	return err
}
