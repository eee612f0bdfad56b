package apps

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// entry is a registered primitive.
type entry struct {
	wire.AppPrimitive
	// registered is when, or zero once it has been reached since.
	registered time.Time
}

// Registry is the registered primitives. Its zero value is empty.
type Registry struct {
	mu      sync.Mutex
	entries map[string]*entry
	events  []wire.AppEvent // that no host has had
	changed chan struct{}   // if anyone waits: closed by the next event
}

// Register implements wire.RegisterApp.
func (r *Registry) Register(m wire.AppManifest, _ *wire.Stream) (wire.AppRegistered, error) {
	return wire.AppRegistered{Registered: true, Name: m.Name}, r.add([]wire.AppManifest{m}, false)
}

// Unregister implements wire.UnregisterApp.
func (r *Registry) Unregister(p wire.UnregisterParams, _ *wire.Stream) (wire.AppUnregistered, error) {
	if p.AppID == "" {
		return wire.AppUnregistered{}, fault.New(fault.Invalid, "app_id is required").WithHint("%s shows the apps", wire.ListApps.Name)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next := maps.Clone(r.entries)
	maps.DeleteFunc(next, func(_ string, e *entry) bool { return e.AppID == p.AppID })
	return wire.AppUnregistered{Removed: r.replace(next)}, nil
}

// replace returns the names that have gone. The caller holds mu.
func (r *Registry) replace(next map[string]*entry) []string {
	gone := []string{}
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		if next[name] == nil {
			gone = append(gone, name)
			r.announce(wire.EventAppUnregistered, r.entries[name].AppManifest)
		}
	}
	r.entries = next
	return gone
}

// add registers all of some primitives, or none. If they are whole apps, those lose any others,
// which would lead to an earlier process's socket and make the app unavailable.
func (r *Registry) add(manifests []wire.AppManifest, whole bool) (err error) {
	for i := range manifests {
		if manifests[i], err = manifests[i].Plain(); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	next := map[string]*entry{}
	for name, e := range r.entries {
		if !whole || !slices.ContainsFunc(manifests, func(m wire.AppManifest) bool { return m.AppID == e.AppID }) {
			next[name] = e
		}
	}
	for _, m := range manifests {
		if old := next[m.Name]; old != nil && old.AppID != m.AppID {
			return fault.New(fault.Conflict, "app_primitive_conflict: %s belongs to the app %s", m.Name, old.AppID).WithHint("choose another name")
		}
		next[m.Name] = &entry{wire.AppPrimitive{AppManifest: m, Status: wire.AppActive}, time.Now()}
	}
	if len(next) > wire.MaxAppPrimitives {
		maps.DeleteFunc(next, func(_ string, e *entry) bool { return e.Status != wire.AppActive })
	}
	if len(next) > wire.MaxAppPrimitives {
		return fault.New(fault.TooLarge, "a sandbox's apps can have %d primitives", wire.MaxAppPrimitives).WithHint("register fewer")
	}
	for _, m := range manifests {
		if r.setStatus(m.AppID, wire.AppActive) {
			r.announce(wire.EventAppReactivated, m)
		}
		if old := r.entries[m.Name]; old == nil || !reflect.DeepEqual(old.AppManifest, m) {
			r.announce(wire.EventAppRegistered, m)
		}
	}
	r.replace(next)
	return nil
}

// setStatus reports whether that changed anything. The caller holds mu.
func (r *Registry) setStatus(app, status string) (changed bool) {
	for _, e := range r.entries {
		if e.AppID == app && e.Status != status {
			e.Status, changed = status, true
		}
	}
	return changed
}

// announce drops an event if the host is far behind, so that no app can flood the log. The caller holds mu.
func (r *Registry) announce(kind string, m wire.AppManifest) {
	if len(r.events) < wire.MaxAppPrimitives {
		r.events = append(r.events, wire.AppEvent{Type: kind, AppID: m.AppID, Primitive: m.Name, SocketPath: m.SocketPath})
	}
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// await calls done, with mu held, after each change until it returns true or ctx ends.
func (r *Registry) await(ctx context.Context, done func() bool) {
	for {
		r.mu.Lock()
		if done() {
			r.mu.Unlock()
			return
		} else if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Watch implements wire.WatchApps.
func (r *Registry) Watch(_ struct{}, stream *wire.Stream) (events []wire.AppEvent, err error) {
	ctx := stream.Context()
	r.await(ctx, func() bool {
		if ctx.Err() == nil { // or they are for the next host
			events, r.events = r.events, nil
		}
		return len(events) > 0
	})
	return events, nil
}

// List implements wire.ListApps.
func (r *Registry) List(p wire.ListAppsParams, stream *wire.Stream) (list wire.AppList, err error) {
	ctx, cancel := context.WithTimeout(stream.Context(), wire.Seconds(&p.WaitS))
	defer cancel()
	r.await(ctx, func() (active bool) {
		list.Primitives = []wire.AppPrimitive{}
		for _, name := range slices.Sorted(maps.Keys(r.entries)) {
			if e := r.entries[name]; e.AppID == cmp.Or(p.AppID, e.AppID) {
				list.Primitives, active = append(list.Primitives, e.AppPrimitive), active || e.Status == wire.AppActive
			}
		}
		return active
	})
	return list, nil
}

// Find implements wire.FindApp.
func (r *Registry) Find(name string, _ *wire.Stream) (*wire.AppPrimitive, error) {
	if e, ok := r.lookUp(name); ok {
		return &e.AppPrimitive, nil
	}
	return nil, nil
}

func (r *Registry) lookUp(name string) (found entry, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.entries[name]; e != nil {
		return *e, true
	}
	return found, false
}

// dialled notes whether the app of a primitive was reached, unless that has been registered again since.
func (r *Registry) dialled(e entry, reached bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch now := r.entries[e.Name]; {
	case now == nil || now.registered.After(e.registered):
	case reached:
		now.registered = time.Time{}
	case r.setStatus(e.AppID, wire.AppUnavailable):
		r.announce(wire.EventAppUnavailable, e.AppManifest)
	}
}
