package shell

import (
	"cmp"
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Spec describes a process to start.
type Spec struct {
	// Argv[0] is looked for on the PATH of Env.
	Argv []string
	// Env and Dir are the sandbox's if they are empty.
	Env []string
	Dir string
	// Stdio are descriptors that stay the caller's to close, as is Extra, which
	// unless it is 0 becomes descriptor 3.
	Stdio [3]int
	Extra int

	terminal bool
	stopped  func() // called when it is suspended from its terminal
}

// Process is a confined process, and the tree of all that it starts. It is
// reaped, paused and limited with the rest of the sandbox.
type Process struct {
	shell *Shell
	child *confine.Process
	tree  tree

	// With a terminal, what is reaped is the command's leader. Otherwise these pairs are the same.
	reaped, done     chan struct{}
	reapedAs, status unix.WaitStatus

	outOfMemory, outOfPids, nearPids atomic.Bool
	// oomKills is how many the container had had at its start, or its last report.
	oomKills atomic.Int64
}

func (s *Shell) newProcess(line *Line) *Process {
	p := &Process{shell: s, reaped: make(chan struct{})}
	p.tree.shell, p.tree.root, p.tree.line, p.done = s, p, line, p.reaped
	p.oomKills.Store(s.box.OOMKills())
	return p
}

// Start starts a process, which the caller must Close.
func (s *Shell) Start(spec Spec) (*Process, error) {
	if len(spec.Argv) == 0 {
		return nil, fault.New(fault.Invalid, "no command to run")
	}
	if err := s.box.Cover(); err != nil {
		return nil, err
	}
	settings := s.Settings()
	if len(spec.Env) == 0 {
		spec.Env = settings.Env
	}
	p := s.newProcess(new(Line))
	if err := s.launch(p, confine.Command{
		Argv: spec.Argv, Env: spec.Env, Dir: cmp.Or(spec.Dir, string(settings.Workspace)),
		Stdio: spec.Stdio, Extra: spec.Extra, Terminal: spec.terminal,
	}); err != nil {
		return nil, err
	}
	if spec.terminal {
		p.done = make(chan struct{})
		go p.follow(spec.stopped)
	}
	s.limits.start()
	return p, nil
}

// follow reports each stop of a command with a terminal, and then its end.
func (p *Process) follow(stopped func()) {
	defer close(p.done)
	defer p.child.Statuses.Close()
	for binary.Read(p.child.Statuses, binary.NativeEndian, &p.status) == nil {
		if !p.status.Stopped() {
			<-p.reaped // or the leader would count as left running
			return
		}
		// Only Ctrl-Z and its kin: SIGSTOP is also how we suspend it ourselves.
		if stopped != nil && !p.tree.isSuspended() {
			stopped()
		}
	}
	<-p.reaped // its leader was killed
	p.status = p.reapedAs
}

// PID returns the id of the first process, which is also its process group's.
func (p *Process) PID() int { return p.child.Group }

// Members returns the living processes of the tree, parents before their children.
func (p *Process) Members() []procfs.Stat { return p.tree.members() }

// Done is closed when the first process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit waits for Done, and returns the exit code, which is 128+N for signal N, and the signal or 0.
func (p *Process) Exit() (code, signal int) {
	<-p.done
	status := p.status
	if p.done == p.reaped {
		status = p.reapedAs
	}
	if status.Signaled() {
		return 128 + int(status.Signal()), int(status.Signal())
	}
	return status.ExitStatus(), 0
}

func (p *Process) succeeded() bool {
	select {
	case <-p.done:
		code, _ := p.Exit()
		return code == 0
	default:
		return false
	}
}

// Signal signals the first process, unless it has exited. Like SignalTree and
// Kill it first waits for a pause to end, so time a reaction from its return.
func (p *Process) Signal(sig unix.Signal) {
	p.shell.Gate.Enter()
	defer p.shell.Gate.Leave()
	select {
	case <-p.done:
	default:
		_ = unix.Kill(p.PID(), sig) // it may have just ended
	}
}

// SignalGroup signals the first process's group, as a terminal would.
func (p *Process) SignalGroup(sig unix.Signal) {
	p.shell.Gate.Enter()
	defer p.shell.Gate.Leave()
	_ = unix.Kill(-p.child.Group, sig) // it may have just ended
}

// SignalTree signals every process of the tree.
func (p *Process) SignalTree(sig unix.Signal) {
	p.shell.Gate.Enter()
	defer p.shell.Gate.Leave()
	p.tree.signal(sig)
}

// Kill ends the tree, and returns when none of it can write a file any more.
func (p *Process) Kill() {
	p.shell.Gate.Enter()
	defer p.shell.Gate.Leave()
	p.tree.kill()
}

// Close forgets the tree. What is left of it runs on, and can no longer be found.
func (p *Process) Close() {
	p.shell.mu.Lock()
	defer p.shell.mu.Unlock()
	delete(p.shell.open, p)
	p.child.Tag.Close()
}

// Report adds to r the limits that the tree has met and the covered paths that
// anything has run into, since the last report.
func (p *Process) Report(r *wire.Report) {
	p.shell.limits.settle()
	r.OutOfMemory = p.outOfMemory.Swap(false) || r.OutOfMemory
	if kills := p.shell.box.OOMKills(); p.oomKills.Swap(kills) != kills && !p.succeeded() { // a cgroup cannot say whose they were
		r.OutOfMemory = true
	}
	r.OutOfPids = p.outOfPids.Swap(false) || r.OutOfPids
	r.Bumped = p.shell.box.Bumped()
}

// ReportOutput puts captured output into r.
func ReportOutput(r *wire.Report, stdout, stderr *capture.Buffer) {
	r.Stdout, r.StdoutSize = wire.Text(stdout.String()), stdout.Size()
	r.Stderr, r.StderrSize = wire.Text(stderr.String()), stderr.Size()
	r.Truncated = stdout.Truncated() || stderr.Truncated()
}
