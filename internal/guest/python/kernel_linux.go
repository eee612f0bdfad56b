package python

import (
	"context"
	"embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

//go:embed kernel/*.py
var kernelFiles embed.FS

const (
	startPatience = 60 * time.Second
	exitPatience  = time.Second // for flushing files and running atexit
)

// boot reads the kernel from descriptor 3. It first takes the workspace off the
// path, where a file could pass for a standard module.
const boot = `import sys
if sys.version_info < (3, 9): sys.exit("sessions need Python 3.9 or later")
sys.path[:] = filter(None, sys.path)
parts = open(3, "rb", closefd=False).read(%d).split(b"\0")
sources = dict(zip(parts[::2], parts[1::2]))
core = type(sys)("_redoubt.core")
core.__builtins__ = dict(vars(__builtins__))
exec(compile(sources[b"core"], "<redoubt core>", "exec"), vars(core))
core.main(sources, %q)`

// startingEnv is for the interpreter's start alone: the kernel unsets these again.
var startingEnv = [...]string{
	// Since 3.13, -c imports linecache before boot can take the workspace off the path.
	"PYTHONSAFEPATH=1",
	// A fork puts the stacks of the threads that it lost into glibc's cache. If that overflows,
	// they are unmapped, and to join one of those threads, as DuckDB does at close, crashes.
	"GLIBC_TUNABLES=glibc.pthread.stack_cache_size=17179869184",
}

// sources is each module's name and then its text, with a zero byte between any two.
var sources = sync.OnceValue(func() []byte {
	var parts []string
	entries, _ := kernelFiles.ReadDir("kernel") // what is embedded can be read
	for _, entry := range entries {
		text, _ := kernelFiles.ReadFile("kernel/" + entry.Name())
		parts = append(parts, strings.TrimSuffix(entry.Name(), ".py"), string(text))
	}
	return []byte(strings.Join(parts, "\x00"))
})

// kernel is one interpreter, and the guest's ends of its socket and pipes.
type kernel struct {
	*shell.Process
	link
	output  *output
	version string
	// bereft says that it was resumed without some threads, for which it may wait for ever.
	bereft bool

	childMu sync.Mutex
	child   *parked // one that it has yet to be rid of

	// awaitingHost is set while a call waits for the host, which is no fault of the kernel's.
	awaitingHost atomic.Bool
}

// startKernel returns once the kernel is ready for a cell, and for SIGINT.
func startKernel(ctx context.Context, jobs *shell.Shell, background *backlog) (*kernel, error) {
	settings := jobs.Settings()
	if settings.Python == "" {
		return nil, fault.New(fault.NoCommand, "this sandbox has no Python").
			WithHint("install Python 3.9 or later, or name an interpreter with the option python")
	}
	k, err := spawn(jobs, settings, background)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", settings.Python, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, fault.New(fault.NotRunnable, "%s did not start within %v", settings.Python, startPatience))
	defer cancel()
	spare := context.AfterFunc(ctx, k.hangUp)
	_, _ = k.socket.Write(sources()) // if this fails, so does the read
	kind, version, err := k.channel().Receive()
	if spared := spare(); spared && err == nil && kind == kindHello && len(version) < 64 {
		k.version = string(version)
		return k, nil
	}
	how := k.end(&wire.Report{})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, fault.New(fault.NotRunnable, "%s %s as it started: %s", settings.Python, how, strings.TrimSpace(background.take())).
		WithHint("sessions need CPython 3.9 or later, and room for it under the limits; the option python names another interpreter")
}

func spawn(jobs *shell.Shell, settings wire.Settings, background *backlog) (*kernel, error) {
	nothing, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(nothing)
	output, theirs, err := newOutput(background)
	if err != nil {
		return nil, err
	}
	defer confine.CloseAll(theirs[:])
	link, socket, err := newLink()
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	k := &kernel{link: link, output: output}

	env, unset := slices.Clip(settings.Env), ""
	for _, pair := range startingEnv {
		name, _, _ := strings.Cut(pair, "=")
		if !slices.ContainsFunc(env, func(other string) bool { return strings.HasPrefix(other, name+"=") }) {
			env, unset = append(env, pair), unset+" "+name
		}
	}
	// With -u, C's stdio is unbuffered too, so its output cannot linger until a later cell.
	k.Process, err = jobs.Start(shell.Spec{
		Argv: []string{string(settings.Python), "-u", "-c", fmt.Sprintf(boot, len(sources()), unset)},
		Env:  env, Stdio: [3]int{nothing, theirs[0], theirs[1]}, Extra: socket,
	})
	if err != nil {
		_ = k.socket.Close()
		return nil, err
	}
	go k.hangUpAtExit()
	return k, nil
}

// hangUpAtExit is needed since a child of the kernel may hold the socket open.
func (k *kernel) hangUpAtExit() {
	<-k.Done()
	k.hangUp()
}

func (k *kernel) dead() bool { return closed(k.Done()) }

// end disposes of the kernel and all that it started, and says how it ended.
func (k *kernel) end(report *wire.Report) (how string) {
	k.hangUp()
	select {
	case <-k.Done():
	case <-time.After(exitPatience):
	}
	k.Kill()
	k.output.detach()
	k.Report(report)
	k.Close()
	_ = k.socket.Close()
	if !k.dead() {
		return "was killed" // and is held up in a system call
	}
	switch code, signal := k.Exit(); {
	case report.OutOfMemory && signal == int(unix.SIGKILL):
		return "ran out of memory"
	case signal != 0:
		return fmt.Sprintf("was killed by %s (%v)", unix.SignalName(unix.Signal(signal)), unix.Signal(signal))
	default:
		return fmt.Sprintf("exited with status %d", code)
	}
}

// dispose is end for a kernel that nobody will ask about. It takes no other call's report.
func (k *kernel) dispose() {
	k.Kill()
	k.Close()
	_ = k.socket.Close()
}

// renewOutput leaves the old pipes to the processes that hold them.
func (k *kernel) renewOutput() error {
	output, theirs, err := newOutput(k.output.background)
	if err != nil {
		return nil //nolint:nilerr // out of descriptors: shared pipes are better than a lost session
	}
	defer confine.CloseAll(theirs[:])
	k.output = output
	return k.pass(kindPipes, nil, theirs[:]...)
}
