package fleet

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// now is by the wall clock alone, which goes on while the machine sleeps.
func now() time.Time { return time.Now().Round(0) }

// Create starts a sandbox that outlives the gateway. A name that is taken is a fault.Conflict.
func (f *Fleet) Create(ctx context.Context, c wire.SandboxConfig) (wire.SandboxRecord, error) {
	return f.create(ctx, c, false, nil, nil)
}

// CreateOwned is Create for one that its caller destroys, and that dies with the gateway.
func (f *Fleet) CreateOwned(ctx context.Context, c wire.SandboxConfig) (wire.SandboxRecord, error) {
	return f.create(ctx, c, true, nil, nil)
}

// CreateNarrowed is CreateOwned for a face, which may take from the policy what no option can.
func (f *Fleet) CreateNarrowed(ctx context.Context, c wire.SandboxConfig, narrow func(*policy.Policy)) (wire.SandboxRecord, error) {
	return f.create(ctx, c, true, narrow, nil)
}

// CreateFrom is Create for a fork, without a parent, of any workspace's checkpoint. It sees the files at the
// path of the workspace that c names, if any. The checkpoint is under no ceiling, so this is not for clients.
func (f *Fleet) CreateFrom(ctx context.Context, c wire.SandboxConfig, of *checkpoint.Checkpoint) (wire.SandboxRecord, error) {
	return f.create(ctx, c, false, nil, of)
}

func (f *Fleet) create(ctx context.Context, c wire.SandboxConfig, owned bool, narrow func(*policy.Policy), of *checkpoint.Checkpoint) (none wire.SandboxRecord, err error) {
	if err := engine.MayWiden(ctx, "create another"); err != nil {
		return none, err
	} else if err := f.checkIdentity(c); err != nil {
		return none, err
	}
	made, err := f.resolve(c)
	if err != nil {
		return none, err
	} else if narrow != nil {
		narrow(&made.Policy)
	}
	if of != nil && made.Scratch {
		made = made.forFork(wire.Text(of.Workspace))
	} else if of != nil {
		made = made.forFork(wire.Text(made.Policy.Workspace))
	}
	e, err := f.engineFor(made)
	if err != nil {
		return none, err
	}
	r := row{state: state{Ceiling: f.ceiling}}
	if r.Owned, r.Config, r.Warnings = owned, shownConfig(c, made), unheeded(c, made); len(c.Env) > 0 {
		r.Metadata = map[string]string{"env": strings.Join(envNames(c.Env), ",")}
	}
	m, err := f.reserve(ctx, r, made)
	if err != nil {
		return none, err
	}
	defer m.unlock()
	if _, err := f.openFirst(ctx, e, m, made, of); err != nil {
		return none, err
	}
	return f.describe(m.seen()), nil
}

// openFirst starts a sandbox that has just been reserved, as a copy of a checkpoint unless that is nil.
func (f *Fleet) openFirst(ctx context.Context, e *engine.Engine, m *member, made *recipe, of *checkpoint.Checkpoint) (box *engine.Sandbox, err error) {
	if o := f.withForks(made.options(m.ID)); of == nil {
		box, err = e.Open(ctx, made.Policy, o)
	} else {
		box, err = e.OpenCopy(ctx, made.Policy, o, of)
	}
	m.Started = now()
	if err := f.conclude(ctx, m, box, err); err != nil {
		return nil, err
	}
	return box, nil
}

// reserve gives a new sandbox its id, its name and its place among those that may run. It returns with the turn taken.
func (f *Fleet) reserve(ctx context.Context, r row, made *recipe) (m *member, err error) {
	if r.ID, err = f.newID(ctx); err != nil {
		return nil, err
	}
	if r.Family == "" {
		r.Family = r.ID
	}
	r.Name, r.Labels, r.Status, r.Created, r.Used = r.Config.Name, r.Config.Labels, wire.StatusCreating, now(), now()
	if m, err = f.enlist(r); err != nil {
		return nil, err
	}
	if err := f.move(m, wire.StatusCreating, "", EventCreated, func(tx *eventlog.Tx) error {
		switch taken, err := selectRows(tx, `id = ? OR name = ?`, r.ID, r.Name); {
		case err != nil:
			return err
		case len(taken) > 0:
			return fault.New(fault.Conflict, "there is already a %s", taken[0].title()).WithHint("use that one, destroy it, or choose another name")
		}
		return f.checkRoom(tx)
	}); err != nil {
		f.discharge(m)
		m.unlock()
		return nil, err
	}
	if r.Owned {
		m.recipe = made
	} else if err := made.write(f.recipePath(r.ID)); err != nil {
		defer m.unlock()
		return nil, f.conclude(ctx, m, nil, err)
	}
	return m, nil
}

// newID returns one that the log has never seen, so that no token or old client ever meets another sandbox under it.
func (f *Fleet) newID(ctx context.Context) (id string, err error) {
	for used := true; used && err == nil; {
		var random [idDigits / 2]byte
		_, _ = rand.Read(random[:]) // never fails
		id, used = idPrefix+hex.EncodeToString(random[:]), false
		_, err = f.db.Find(ctx, eventlog.Search{Sandbox: id}, func(eventlog.Event) bool { used = true; return false })
	}
	return id, err
}

// checkRoom refuses one more running sandbox than the ceiling permits.
func (f *Fleet) checkRoom(tx *eventlog.Tx) error {
	if f.ceiling == nil || f.ceiling.Sandboxes == 0 {
		return nil
	}
	return tx.Query(`SELECT count(*) FROM sandboxes WHERE status IN (?, ?)`, func(r eventlog.Row) error {
		if r.Int(0) < int64(f.ceiling.Sandboxes) {
			return nil
		}
		full := policy.Exceeds("limits.sandboxes", "more than %d running sandboxes", f.ceiling.Sandboxes).WithHint("stop or destroy one")
		full.Code = fault.TooLarge
		return full
	}, wire.StatusCreating, wire.StatusRunning)
}

// conclude ends a start, which failed if there is an error. The caller has the turn.
func (f *Fleet) conclude(ctx context.Context, m *member, box *engine.Sandbox, err error) error {
	if ctx.Err() != nil {
		err = cancelled() // nobody may be left to hear of it
	}
	if err == nil {
		m.used.Store(now().UnixNano())
		f.adopt(m, box)
		m.Died, m.Ran = false, true
		if err = f.move(m, wire.StatusRunning, "", EventStarted, nil); err == nil {
			return nil
		}
	}
	if m.box, m.row = nil, *m.seen(); box != nil {
		err = errors.Join(err, box.Close())
	}
	// Only the code, as the message may quote what was asked for.
	f.complain(m.ID, "clean up after a failed start", f.abandon(context.WithoutCancel(ctx), m, "("+string(fault.From(err).Code)+")"))
	return err
}

// abandon takes back a start: one that never ran is destroyed, and another is stopped as it was.
func (f *Fleet) abandon(ctx context.Context, m *member, why string) error {
	reason := "could not be started " + why
	if m.Ran {
		return f.settle(m, wire.StatusStopped, reason, EventStopped)
	}
	_, err := f.destroy(ctx, m, reason, false)
	return err
}
