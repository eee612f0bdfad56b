package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/denial"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// sandbox is a running guest, and the scope of its checkpoints.
type sandbox struct {
	driver.Guest
	engine    *Engine
	policy    policy.Policy
	workspace string // the key that history is kept under, which for a fork is not View().Workspace
	scope     wire.ScanParams
	net       *network
}

func (e *Engine) start(ctx context.Context, p policy.Policy, filesOnly bool) (*sandbox, error) {
	return e.startFor(ctx, p, entry{filesOnly: filesOnly})
}

func (e *Engine) startFor(ctx context.Context, p policy.Policy, purpose entry) (*sandbox, error) {
	// Only what exists can be hidden, and the database may be opened at this very moment.
	if err := os.MkdirAll(e.StateDir, 0o700); err != nil {
		return nil, cmp.Or(e.openLog(), err)
	}
	spec := driver.Spec{Policy: p, Host: e.Host, Kept: purpose.kept, Apart: purpose.apart, Fork: purpose.fork, Early: purpose.unsaved}
	if spec.Host.FilesOnly = purpose.filesOnly; purpose.filesOnly {
		spec.Policy = onHost(p)
		spec.Policy.Network, spec.Policy.Reach = policy.NetNone, policy.Reach{}
	}
	keys, err := loadKeys(spec.Policy, &spec.Host)
	if err != nil {
		return nil, err
	}
	guest, err := e.startGuest(ctx, spec)
	if err != nil {
		return nil, err
	}
	s := &sandbox{Guest: guest, engine: e, policy: p, workspace: guest.View().Workspace, scope: wire.ScanParams{
		Hidden: guest.View().HiddenInWorkspace(), Exclude: p.Checkpoints.Exclude,
		MaxFiles: p.Checkpoints.MaxFiles, MaxSize: p.Checkpoints.MaxSize,
	}}
	s.net = newNetwork(s, spec.Policy, keys)
	return s, nil
}

// Close kills everything in the sandbox, and ends its connections.
func (s *sandbox) Close() error {
	err := s.Guest.Close()
	s.net.close()
	return err
}

// Explain knows better than a driver why a guest is lost, if the host gave it up.
func (s *sandbox) Explain(err error) error {
	if failure := s.Conn().Failure(); failure != nil && errors.Is(err, wire.ErrLost) {
		return failure
	}
	return s.Guest.Explain(err)
}

// usage is what a cgroup had counted at one moment.
type usage struct {
	driver.Usage
	at time.Time
}

// Usage marks the present, to tell later what has been refused since.
func (s *sandbox) Usage() usage { return usage{s.Guest.Usage(), time.Now()} }

// inherit also leaves out what an earlier checkpoint did. A secret that one run
// hid must not reach the store because the undo was given no flag.
func (s *sandbox) inherit(cp *checkpoint.Checkpoint) {
	s.scope.Hidden = union(s.scope.Hidden, cp.Hidden)
	s.scope.Exclude = union(s.scope.Exclude, cp.Exclude)
}

// recorder runs in the transaction that commits a checkpoint.
type recorder func(*eventlog.Tx, *checkpoint.Checkpoint) error

// save makes an automatic checkpoint.
func (s *sandbox) save(ctx context.Context, label string, also recorder) (*checkpoint.Checkpoint, error) {
	return s.saveWith(ctx, checkpoint.SaveOptions{Label: label, Auto: true, Scan: s.scope, Also: also})
}

func (s *sandbox) saveWith(ctx context.Context, o checkpoint.SaveOptions) (*checkpoint.Checkpoint, error) {
	e := s.engine
	if err := e.openStore(); err != nil {
		return nil, err
	}
	o.Workspace, o.Quota, o.MinFree = s.workspace, s.policy.Checkpoints.Quota, s.policy.Checkpoints.MinFree
	o.Sandbox = e.db.Sandbox()
	if e.Progress != nil {
		o.Progress = func(p wire.ScanProgress) { e.Progress(&p) }
		defer e.Progress(nil)
	}
	cp, err := e.store.Save(ctx, s.Conn(), o)
	if fault.Is(err, fault.NoSpace) {
		if freed, _ := e.tryCollect(ctx); freed.BytesFreed > 0 {
			cp, err = e.store.Save(ctx, s.Conn(), o)
		}
	}
	return cp, s.Explain(err)
}

func (s *sandbox) explainLaunch(err error, program string) error {
	return denial.OfLaunch(s.View(), s.engine.Host.Env["PATH"], err, program)
}

// guestPID returns the guest's process id on this machine, or 0 if it is in a container.
func (s *sandbox) guestPID() int {
	if g, ok := s.Guest.(interface{ PID() int }); ok {
		return g.PID()
	}
	return 0
}

// overdue is how long past a timeout the guest has to report, before the host kills it.
const overdue = 15 * time.Second

// backstop kills the sandbox if, well after a timeout, its guest does not answer.
// The call itself may rightly go on for longer, while its output waits for a slow reader.
func (s *sandbox) backstop(timeout time.Duration) (cancel func() bool) {
	return time.AfterFunc(timeout+time.Second, func() {
		answered, stop := context.WithTimeout(context.Background(), overdue)
		defer stop()
		if _, _ = wire.Control.Do(answered, s.Conn(), wire.ControlParams{}); errors.Is(answered.Err(), context.DeadlineExceeded) {
			_ = s.Close()
		}
	}).Stop
}
