package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Get returns a sandbox's record. It waits for one that is starting.
func (f *Fleet) Get(ref string) (none wire.SandboxRecord, err error) {
	ctx := context.Background()
	for began := time.Now(); ; {
		r, err := f.find(ctx, ref, fault.NotFound)
		if err == nil && f.orphaned(&r) { // only picking it up tells whether it runs
			_, _ = f.pickUp(ctx, r.Family, toCall) // a call would say why not
			r, err = f.find(ctx, ref, fault.NotFound)
		}
		if err != nil {
			return none, err
		}
		if r.Status != wire.StatusCreating || f.orphaned(&r) || time.Since(began) > startPatience || f.pause(ctx, askInterval/5) != nil {
			return f.describe(&r), nil
		}
	}
}

// orphaned reports whether a sandbox needs a gateway, and has none.
func (f *Fleet) orphaned(r *row) bool {
	return (r.active() || r.Owned || r.Status == wire.StatusDestroyed) && f.member(r.ID) == nil && !f.desk.elsewhere(r.Holder)
}

// Filter selects sandboxes. The zero one selects all.
type Filter struct {
	Status string
	// Labels must all be there. Each is KEY=VALUE, or KEY for any value.
	Labels []string
}

func (filter Filter) selects(r *row) bool {
	return cmp.Or(filter.Status, r.Status) == r.Status && !slices.ContainsFunc(filter.Labels, func(label string) bool {
		key, wanted, exact := strings.Cut(label, "=")
		value, ok := r.Labels[key]
		return !ok || exact && value != wanted
	})
}

// List returns the records of those that are not destroyed, oldest first.
func (f *Fleet) List(filter Filter) ([]wire.SandboxRecord, error) {
	statuses := []string{wire.StatusCreating, wire.StatusRunning, wire.StatusStopped, wire.StatusError}
	if filter.Status != "" && !slices.Contains(statuses, filter.Status) {
		return nil, fault.New(fault.Invalid, "no listed sandbox has the status %.40q", filter.Status).WithHint("use one of %s", strings.Join(statuses, ", "))
	}
	if f.options.Lazy {
		if err := f.sweep(f.life); err != nil {
			return nil, err
		}
	}
	rows, err := f.rows(`status != ?`, wire.StatusDestroyed)
	records := []wire.SandboxRecord{}
	for _, r := range rows {
		if filter.selects(&r) {
			records = append(records, f.describe(&r))
		}
	}
	return records, err
}

// describe fills in what is not stored.
func (f *Fleet) describe(stored *row) wire.SandboxRecord {
	r := *stored
	if m := f.member(r.ID); m != nil {
		if r.Used = time.Unix(0, m.used.Load()); m.calls.Load() > 0 {
			r.Used = now()
		}
	}
	if at, _ := f.deadline(&r); r.Status == wire.StatusRunning && !at.IsZero() {
		r.ExpiresAt = at.Unix()
	}
	r.CreatedAt, r.LastAccessedAt, r.Driver, r.Namespace = r.Created.Unix(), r.Used.Unix(), r.Config.Driver, r.Config.Namespace
	f.describeContainer(&r)
	r.HealthStatus = cmp.Or(map[string]string{wire.StatusCreating: "starting", wire.StatusRunning: "healthy"}[r.Status], r.Status)
	r.Capabilities = []wire.Capability{
		{Name: "exec", Supported: true}, {Name: "stream_exec", Supported: true}, {Name: "ttl_reaper", Supported: true},
		{Name: "network_policy", Supported: true}, {Name: "fork", Supported: true},
	}
	for _, texts := range []*map[string]string{&r.Labels, &r.Metadata} {
		if *texts == nil {
			*texts = map[string]string{}
		}
	}
	return r.SandboxRecord
}
