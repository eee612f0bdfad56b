package apps

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// An app may register before it listens. This is how long it has to start.
	listenPatience = 5 * time.Second
	redialInterval = 10 * time.Millisecond
	maxMessage     = 4096
)

// Apps is the registry, and the means to call what is in it.
type Apps struct {
	Registry
	// DB and Browser serve the primitives of those namespaces.
	DB, Browser *Builtin

	box       *confine.Sandbox
	jobs      *shell.Shell
	workspace string
	schemas   *Builtin
}

// New starts nothing.
func New(box *confine.Sandbox, jobs *shell.Shell, plan view.Plan) *Apps {
	builtin := func(name string) *Builtin {
		return &Builtin{name: name, box: box, jobs: jobs, scratch: scratchOf(plan)}
	}
	return &Apps{box: box, jobs: jobs, workspace: plan.Workspace, DB: builtin("db"), Browser: builtin("browser"), schemas: builtin("schema")}
}

// Call implements wire.CallApp.
func (a *Apps) Call(p wire.AppCall, stream *wire.Stream) (answer wire.AppAnswer, err error) {
	e, method, ok := a.route(p)
	if !ok {
		return answer, wire.LineRequest{Method: p.Name}.NoMethod()
	}
	unavailable := &wire.Unavailable{AppID: e.AppID, Primitive: method, SocketPath: e.SocketPath, Status: wire.AppUnavailable}
	if e.Status != wire.AppActive {
		return wire.AppAnswer{Unavailable: unavailable}, nil
	}
	if p.Hook == "" {
		if err := a.checkParams(stream.Context(), e, p.Params); err != nil {
			return answer, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(stream.Context(), e.Timeout(),
		fault.New(fault.TimedOut, "app_primitive_error: %s did not answer within %v", method, e.Timeout()).
			WithHint("the app may still be at work; its manifest can give a longer timeout_s"))
	defer cancel()
	conn, err := a.dial(ctx, e)
	if err != nil && ctx.Err() != nil {
		return answer, context.Cause(ctx)
	} else if a.dialled(e, err == nil); err != nil {
		unavailable.Cause = err.Error()
		return wire.AppAnswer{Unavailable: unavailable}, nil
	}
	answer.Job = a.jobs.JobOf(peerOf(conn))
	if answer.Result, err = exchange(ctx, conn, method, p.Params); err != nil && ctx.Err() != nil {
		answer.Failure = fault.From(err)
	} else if hungUp(err) {
		answer.Failure = fault.New(fault.Internal, "app_primitive_error: %s hung up without an answer", e.AppID).WithHint("see the output of its job")
	} else if err != nil {
		// Whatever it says, an app's failure is its own: it cannot pass for one of Redoubt's.
		answer.Failure = fault.New(fault.Internal, "app_primitive_error: %s", capture.Clip(err.Error(), maxMessage)).WithHint("%s", fault.From(err).Hint)
	}
	return answer, nil
}

// peerOf returns the process that began to listen at the other end, or 0.
func peerOf(conn *os.File) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// route returns where a call goes. A hook that is not registered is a method of the same app.
func (a *Apps) route(p wire.AppCall) (e entry, method string, ok bool) {
	if e, ok = a.lookUp(p.Name); !ok || p.Hook == "" {
		return e, p.Name, ok
	}
	for _, name := range []string{p.Hook, e.AppID + "." + p.Hook} {
		if hook, ok := a.lookUp(name); ok {
			return hook, name, true
		}
	}
	return e, p.Hook, true
}

// checkParams has them checked inside the sandbox, as a schema can take any time and
// memory. Where that cannot be done, they are left to the app.
func (a *Apps) checkParams(ctx context.Context, e entry, params json.RawMessage) error {
	if string(e.InputSchema) == "{}" {
		return nil
	}
	check, err := json.Marshal(wire.SchemaCheck{Schema: e.InputSchema, Value: params})
	if err != nil {
		return err
	}
	var problem string
	if result, err := a.schemas.call(ctx, wire.CheckSchema.Name, check, e.Timeout()); err == nil && json.Unmarshal(result, &problem) == nil && problem != "" {
		return fault.New(fault.Invalid, "%s: %s", e.Name, capture.Clip(problem, maxMessage)).WithHint("app.list shows its input_schema")
	}
	return context.Cause(ctx)
}

func (a *Apps) dial(ctx context.Context, e entry) (*os.File, error) {
	name := e.SocketPath
	if !path.IsAbs(name) {
		name = a.workspace + "/" + name
	}
	for {
		conn, err := a.box.Dial(name)
		starting := time.Since(e.registered) < listenPatience && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED))
		if !starting && !errors.Is(err, unix.EAGAIN) {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(redialInterval):
		}
	}
}

// exchange makes one call on conn, and closes it.
func exchange(ctx context.Context, conn *os.File, method string, params json.RawMessage) (json.RawMessage, error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	result, err := wire.CallLine(conn, method, params)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return result, err
}

func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) }
