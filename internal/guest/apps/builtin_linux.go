package apps

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// overdue is how long past a call's own timeout a built-in app has, before it is
// taken for stuck. To start a browser is not counted in that timeout.
const overdue = 90 * time.Second

// Builtin is an app that redoubtd serves. It is confined as a command is, but is no
// job: it starts when it is called, and ends when it has not been for a while.
type Builtin struct {
	name    string
	box     *confine.Sandbox
	jobs    *shell.Shell
	scratch string

	mu      sync.Mutex // guards running, and its calls
	running *instance
}

// instance is one process of a Builtin.
type instance struct {
	*shell.Process
	// control carries each call's connection. With no name, it is out of other processes' reach.
	control int
	calls   int
	idle    time.Duration
	timer   *time.Timer
	// said is its last words, once ended is closed.
	said  string
	ended chan struct{}
}

// scratchOf returns a folder that is the sandbox's own. /tmp may be the host's, or the workspace.
func scratchOf(plan view.Plan) string {
	for _, dir := range []string{"/tmp", "/var/tmp"} {
		if slices.ContainsFunc(plan.Mounts, func(m view.Mount) bool { return m.Kind == view.Scratch && m.Path == dir }) {
			return dir
		}
	}
	return "/dev/shm"
}

// Serve has the app serve those primitives.
func (b *Builtin) Serve(table wire.Handlers, names ...string) {
	for _, name := range names {
		table[name] = func(params json.RawMessage, stream *wire.Stream) (any, error) {
			var bounds struct {
				TimeoutS *float64 `json:"timeout_s"`
			}
			_ = json.Unmarshal(params, &bounds) // the app says what is wrong with them
			return b.call(stream.Context(), name, params, max(wire.Seconds(bounds.TimeoutS), wire.AppTimeout)+overdue)
		}
	}
}

func (b *Builtin) call(ctx context.Context, method string, params json.RawMessage, patience time.Duration) (json.RawMessage, error) {
	conn, in, err := b.connect()
	if err != nil {
		return nil, err
	}
	defer b.release(in)
	stuck := fault.New(fault.TimedOut, "%s did not answer within %v", method, patience).WithHint("call again, which starts it anew")
	ctx, cancel := context.WithTimeoutCause(ctx, patience, stuck)
	defer cancel()
	result, err := exchange(ctx, conn, method, params)
	if refusal, ok := errors.AsType[*wire.LineError](err); ok {
		return nil, refusal.Fault()
	} else if !hungUp(err) && !errors.Is(err, stuck) {
		return result, err
	}
	in.Kill()
	if <-in.ended; errors.Is(err, stuck) {
		return nil, err
	}
	code, _ := in.Exit()
	return nil, fault.New(fault.Internal, "%s: the built-in app ended with status %d%s", method, code, in.said).
		WithHint("call again, which starts it anew; it counts towards the sandbox's limits on memory and processes")
}

// connect returns a connection for one call, which the caller must release.
func (b *Builtin) connect() (_ *os.File, _ *instance, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(pair[1])
	conn := os.NewFile(uintptr(pair[0]), b.name)
	hand := func(in *instance) error {
		return unix.Sendmsg(in.control, []byte{0}, unix.UnixRights(pair[1]), nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running == nil || hand(b.running) != nil {
		if b.running != nil {
			b.running.Kill()
		}
		if b.running, err = b.start(); err != nil {
			_ = conn.Close()
			return nil, nil, err
		}
		_ = hand(b.running) // if it has died already, the call finds that it hung up
	}
	b.running.calls++
	return conn, b.running, nil
}

func (b *Builtin) release(in *instance) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if in.calls--; in.calls == 0 && b.running == in {
		in.timer.Reset(in.idle)
	}
}

// start is called with mu held.
func (b *Builtin) start() (*instance, error) {
	if _, err := os.Stat(view.AppProgram); err != nil {
		return nil, fault.New(fault.Unsupported, "%s.* needs the program redoubtd, which was not beside redoubt when the sandbox started", b.name).
			WithHint("make build writes both programs; install them in one folder")
	}
	env := policy.ParseEnviron(b.jobs.Settings().Env)
	idle, err := time.ParseDuration(cmp.Or(env[wire.AppIdleVariable], wire.AppIdle.String()))
	if err != nil || idle <= 0 {
		return nil, fault.New(fault.Invalid, "%s is %.40q", wire.AppIdleVariable, env[wire.AppIdleVariable]).WithHint("give a time, such as 90s or 1h")
	}
	temporary := b.scratch + "/.redoubt-" + b.name + "-" + rand.Text()[:8]
	env["TMPDIR"], env[wire.AppIdleVariable] = temporary, idle.String()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	in := &instance{control: pair[0], idle: idle, ended: make(chan struct{})}
	var lastWords *os.File
	if in.Process, lastWords, err = b.spawn(env, pair[1]); err != nil {
		_ = unix.Close(in.control)
		return nil, err
	}
	in.timer = time.AfterFunc(idle, func() { b.retire(in) })
	go b.bury(in, lastWords, temporary)
	return in, nil
}

func (b *Builtin) spawn(env policy.Environ, control int) (_ *shell.Process, stderr *os.File, err error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(null)
	stderr, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	p, err := b.jobs.Start(shell.Spec{
		Argv: []string{view.AppProgram, wire.BuiltinFlag, b.name}, Env: env.Pairs(), Stdio: [3]int{null, null, int(theirs.Fd())}, Extra: control,
	})
	if err != nil {
		_ = stderr.Close()
	}
	return p, stderr, err
}

// retire ends an instance that is idle. It has nothing to save.
func (b *Builtin) retire(in *instance) {
	b.mu.Lock()
	idle := in.calls == 0 && b.running == in
	if idle {
		b.running = nil
	}
	b.mu.Unlock()
	if idle {
		in.Kill()
	}
}

// bury waits for an instance to end, and removes all that it leaves.
func (b *Builtin) bury(in *instance, stderr *os.File, temporary string) {
	said := make(chan string)
	go func() {
		words := capture.New(maxMessage / 4)
		_, _ = stderr.WriteTo(words)
		said <- strings.TrimSpace(words.String())
	}()
	<-in.Done()
	in.Kill()
	_ = stderr.SetReadDeadline(time.Now().Add(time.Second)) // in case a command has opened that pipe
	if in.said = <-said; in.said != "" {
		in.said = ": " + in.said
	}
	_ = stderr.Close()
	b.mu.Lock()
	if in.timer.Stop(); b.running == in {
		b.running = nil
	}
	_ = unix.Close(in.control)
	b.mu.Unlock()
	_ = b.box.AsCommand(func() error { return os.RemoveAll(temporary) }) // what stays goes with the sandbox
	in.Close()
	close(in.ended)
}
