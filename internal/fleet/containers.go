package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// reconcileInterval is how often a fleet looks for containers that nothing knows.
const reconcileInterval = time.Minute

// withUsual fills in the gateway's own choice of container, unless a request names another driver.
func (f *Fleet) withUsual(o wire.Options) wire.Options {
	usual := f.options.Container
	if o.Driver != "" && usual.Driver != "" && o.Driver != usual.Driver || o.Driver == policy.Local {
		return o
	}
	o.Driver, o.Image, o.Accept = cmp.Or(o.Driver, usual.Driver), cmp.Or(o.Image, usual.Image), slices.Concat(usual.Accept, o.Accept)
	o.Runtime, o.Namespace = cmp.Or(o.Runtime, usual.Runtime), cmp.Or(o.Namespace, usual.Namespace)
	return o
}

// checkPlace refuses a client that means another engine or cluster than the gateway has, which may have been started long ago.
func (f *Fleet) checkPlace(c policy.Container, callers []string) error {
	for _, name := range map[string][]string{policy.Docker: {"DOCKER_HOST", "DOCKER_CONTEXT"}, policy.Kubernetes: {"KUBECONFIG"}}[c.Driver] {
		if own := f.engine.Host.Env[name]; len(callers) > 0 && policy.ParseEnviron(callers)[name] != own {
			return fault.New(fault.Conflict, "your %s is not the gateway's, which is %q", name, own).
				WithHint("set it to that; or end the gateway, whose process id is in %s, and try again", filepath.Join(f.engine.StateDir, "gateway", "lock"))
		}
	}
	return nil
}

// tendContainers starts the chores: the warm pool, and the removal of orphans.
func (f *Fleet) tendContainers() error {
	if f.options.Warm < 0 {
		return fault.New(fault.Invalid, "--warm %d is negative", f.options.Warm).WithHint("give the number of pods to keep ready")
	}
	if c := f.options.Container; f.options.Warm > 0 || c.Driver+c.Image+c.Runtime+c.Namespace != "" || len(c.Accept) > 0 {
		made, err := f.resolve(wire.SandboxConfig{})
		if err != nil {
			return err
		}
		e, err := f.engineFor(made)
		if err != nil {
			return fmt.Errorf("its own choice of container: %w", err)
		}
		if f.options.Warm > 0 {
			if err := e.CanWarm(made.Policy); err != nil {
				return err
			}
			f.chores.Go(func() { f.complain("", "keep containers warm", e.Warm(f.life, made.Policy, f.options.Warm)) })
		}
	}
	f.chores.Go(func() {
		var last string
		for ended := false; !ended; ended = f.pause(f.life, reconcileInterval) != nil {
			removed, err := f.engine.Reconcile(f.life)
			if len(removed) > 0 {
				f.options.Logger.Info("removed containers that nothing knows", "names", removed)
			}
			if said := fmt.Sprint(err); said != last && f.life.Err() == nil {
				last = said
				f.complain("", "look for containers that nothing knows", err)
			}
		}
	})
	return nil
}

// inContainer reports whether a sandbox was made on a container driver.
func (r *row) inContainer() bool { return cmp.Or(r.Config.Driver, policy.Local) != policy.Local }

// comeBack starts again one whose container was lost while it had no gateway. The caller has the turn.
func (f *Fleet) comeBack(ctx context.Context, m *member) {
	if m.inContainer() {
		started := m.Started
		if err := f.start(ctx, m); err != nil {
			f.complain(m.ID, "replace its container", err)
		} else {
			m.Started = started // its lifetime goes on
			f.schedule(m)
			f.complain(m.ID, "record its start", f.save(m))
		}
	}
}

// describeContainer gives a record that of the moment, as a lost one is replaced.
func (f *Fleet) describeContainer(r *row) {
	if !r.inContainer() || r.Opened == nil {
		return
	}
	if m := f.member(r.ID); m != nil && m.talker.Load() != nil {
		r.Opened = new(m.talker.Load().Describe())
	}
	var enforced driver.Enforced
	_ = json.Unmarshal(r.Opened.Enforced, &enforced) // the engine wrote it
	r.ContainerID = enforced.Container
}
