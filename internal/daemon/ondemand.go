package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

const (
	// linger is how long a gateway that was started on demand stays with nothing to do.
	linger = time.Minute
	// startPatience covers one that is still shutting down, and has the lock.
	startPatience = time.Minute
	startPoll     = 5 * time.Millisecond
	maxLog        = 1 << 20
	// exitBusy is how the gateway says that another has the lock.
	exitBusy = 75
)

// inherited are the variables that such a gateway gets. It serves later callers too, who bring their own.
var inherited = []string{"HOME", "USER", "LOGNAME", "LANG", "TZ", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}

// EnsureGateway returns once the per-user gateway listens, which it starts if none does.
// Any number of processes may call it at once.
func EnsureGateway(ctx context.Context, stateDir string) error {
	dir := filepath.Dir(gateway.SocketPath(stateDir))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fault.New(fault.Invalid, "cannot make the gateway's folder: %w", err).WithHint("set REDOUBT_HOME to a folder of yours")
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	logFile, deadline := filepath.Join(dir, "log"), time.After(startPatience)
	var ended <-chan error
	for !listens(folder) {
		// The gateway's own lock is what keeps it to one. This one only saves starting the others.
		if ended == nil && unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && !listens(folder) {
			if ended, err = spawn(stateDir, logFile); err != nil {
				return err
			}
		}
		select {
		case err := <-ended:
			if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() != exitBusy {
				return lastWords(logFile)
			}
			ended = nil
			time.Sleep(50 * startPoll)
		case <-time.After(startPoll):
		case <-deadline:
			return fault.New(fault.TimedOut, "the gateway did not start within %s", startPatience).WithHint("see %s", logFile)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// dialWithin goes through the folder's descriptor, since an address has no room for a long path.
func dialWithin(folder *os.File) (net.Conn, error) {
	return net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd()))
}

// listens waits for an answer: a gateway has its socket before it knows whether it can start.
func listens(folder *os.File) bool {
	conn, err := dialWithin(folder)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err = conn.Write([]byte("OPTIONS / HTTP/1.0\r\n\r\n")); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil
}

func spawn(stateDir, logFile string) (<-chan error, error) {
	program, err := programs.Find(programs.Large)
	if err != nil {
		return nil, err
	}
	log, err := openLog(logFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, "sandbox", "gateway")
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !slices.Contains(inherited, name) && !slices.Contains(driverSettings, name)
	}), "PATH=/usr/local/bin:/usr/bin:/bin", "REDOUBT_HOME="+stateDir)

	// It must not hold a pipe of the caller's open, nor pass on what nohup ignores.
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP, syscall.SIGINT)
	defer signal.Stop(caught)

	if err := cmd.Start(); err != nil {
		return nil, fault.New(fault.NotRunnable, "cannot start %s: %w", program, err).WithHint("install Redoubt again")
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	return ended, nil
}

// lastWords is why a gateway could not start.
func lastWords(logFile string) error {
	data, _ := os.ReadFile(logFile)
	text := "\n" + strings.TrimSpace(string(data))
	said := text[strings.LastIndex(text, "\nredoubt: ")+1:]
	if message, hint, _ := strings.Cut(said, "\nhint: "); strings.HasPrefix(said, "redoubt: ") && !strings.Contains(said, "\n{") {
		return fault.New(fault.Unreachable, "the gateway cannot start: %s", strings.TrimPrefix(message, "redoubt: ")).WithHint("%s", hint)
	}
	return fault.New(fault.Unreachable, "the gateway ended as it started").WithHint("see %s", logFile)
}

func openLog(name string) (*os.File, error) {
	if info, err := os.Stat(name); err == nil && info.Size() >= maxLog {
		_ = os.Rename(name, name+".1") // another may just have
	}
	return os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// boundedLog is stderr, which a crash writes to as well. Once that is full, it becomes a new file.
type boundedLog struct {
	mu   sync.Mutex
	name string
}

func (l *boundedLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stderr.Stat(); err == nil && info.Size() >= maxLog {
		file, err := openLog(l.name)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		if err := errors.Join(unix.Dup2(int(file.Fd()), 1), unix.Dup2(int(file.Fd()), 2)); err != nil {
			return 0, err
		}
	}
	return os.Stderr.Write(data)
}

func (s *sandboxes) wake() *cobra.Command {
	return &cobra.Command{
		Use: "wake", Short: "Start your gateway if none runs; the clients do this themselves", Hidden: true, Args: s.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := s.Config()
			if err != nil {
				return err
			}
			return EnsureGateway(cmd.Context(), config.StateDir)
		},
	}
}

func (s *sandboxes) onDemand() *cobra.Command {
	o := gateway.Options{Grace: gateway.DefaultGrace}
	cmd := &cobra.Command{
		Use: "gateway", Short: "Be the gateway that wake starts", Hidden: true, Args: s.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Engine, err = s.Config(); err != nil {
				return err
			}
			o.ConfigDir, o.Socket = s.ConfigDir(), gateway.SocketPath(o.Engine.StateDir)
			o.Logger = slog.New(slog.NewJSONHandler(&boundedLog{name: filepath.Join(filepath.Dir(o.Socket), "log")}, nil))
			if err = gateway.Serve(cmd.Context(), o); fault.Is(err, fault.Conflict) {
				s.Exit(exitBusy)
				return nil
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&o.Linger, "linger", linger, "end after this `time` with no running sandbox and no client")
	return cmd
}

// OwnGateway returns a client whose every request goes to the per-user gateway, which it starts if need be.
func OwnGateway(ctx context.Context, stateDir string) (*http.Client, error) {
	return &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		folder, err := os.Open(filepath.Dir(gateway.SocketPath(stateDir)))
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		return dialWithin(folder)
	}}}, EnsureGateway(ctx, stateDir)
}
