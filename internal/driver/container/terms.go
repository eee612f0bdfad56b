package container

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// terms holds a policy against what a container can do.
type terms struct {
	spec       driver.Spec
	made       Made
	downgrades []string // those in force
	sources    []confine.Source
}

// without notes a downgrade, or refuses it.
func (t *terms) without(name, lack, fix string) error {
	if !slices.Contains(t.spec.Policy.Container.Accept, name) {
		return fault.New(fault.Unsupported, "%s", lack).WithHint("%s; or do without, by --accept %s", fix, name)
	}
	if !slices.Contains(t.downgrades, name) {
		t.downgrades = append(t.downgrades, name)
	}
	return nil
}

// checkPaths comes before the container is made. It notes which files are to be mounted.
func (t *terms) checkPaths(v *view.View, plan view.Plan) error {
	p := t.spec.Policy
	if p.Container.Workdir != "" {
		for _, name := range slices.Concat(p.Hide, p.Protect, p.ReadOnly) {
			if inWorkspace(t.spec, name) {
				if err := t.without(policy.BarePaths, "a container cannot hide or protect "+name+", which is in its image", "change the image"); err != nil {
					return err
				}
			}
		}
	}
	for _, m := range plan.Mounts {
		for _, pin := range m.Pins {
			name := path.Join(m.Path, pin)
			if m.Source == "" { // it is in a folder of the container's own
				continue
			} else if info, err := os.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
				if err := t.without(policy.BarePaths, "a container cannot keep a command from replacing the link "+v.Short(name)+", which leads to a hidden or protected path",
					"put the file in the link's place, or lift the rule with --unhide or --unprotect"); err != nil {
					return err
				}
			} else if err == nil {
				t.note(name, name)
			}
		}
		if m.Kind == view.Protect {
			t.note(m.Path, m.Path)
		} else if m.Kind == view.Bind && m.Source != "" {
			t.note(m.Path, m.Source)
		}
	}
	return nil
}

// note keeps the identity of a file as it is now. If it has gone, the backend will say so.
func (t *terms) note(name, source string) {
	var st syscall.Stat_t
	if syscall.Lstat(source, &st) == nil {
		t.sources = append(t.sources, confine.Source{Path: name, Device: uint64(st.Dev), Inode: st.Ino}) //nolint:unconvert // it differs by system
	}
}

// agree returns the guest's setup and what will then be in force, or a refusal.
func (t *terms) agree(d *Driver, v *view.View, facts confine.Facts) (confine.Setup, driver.Enforced, error) {
	p, plan := t.spec.Policy, v.Plan()
	limit, invalid := t.spec.LandlockLimit()
	facts.Landlock = confine.UsableABI(facts.Landlock, limit)
	// The others would be in the image's folders.
	plan.Links = slices.DeleteFunc(plan.Links, func(l view.Link) bool { return !policy.Within(OwnDir, l.Path) })
	c := &confine.Contained{
		Traps: facts.Traps, Borrows: facts.Borrows, Tether: facts.Networked && facts.Traps && facts.Tethers, HostFolders: len(t.sources) > 0,
		Python: t.spec.Host.Python, Path: v.Environment()["PATH"], Grace: d.Grace,
	}
	if !t.made.OwnKernel {
		c.Sources = t.sources
	}
	setup := confine.Setup{
		Plan: plan, Network: p.Network, HostPorts: p.Reach.HostPorts, LocalBinding: p.Reach.LocalBinding,
		Lasting: t.spec.Host.Lasting, Kept: t.spec.Kept != "", LandlockABI: facts.Landlock, Contained: c,
	}
	e := driver.Enforced{
		Driver: d.Name, Namespaces: []string{"mount", "pid", "ipc", "uts", "network"}, Seccomp: true, Landlock: facts.Landlock,
		Container: t.made.ID, Image: p.Container.ImageName(), Runtime: cmp.Or(t.made.Runtime, p.Container.Runtime),
	}
	if len(plan.Covers()) > 0 && slices.Contains(p.Container.Accept, policy.LostCovers) {
		c.KeepUncovered, t.downgrades = true, append(t.downgrades, policy.LostCovers)
	}
	t.limit(&setup, &e)
	err := cmp.Or(invalid, t.isolate(setup, facts, &e), t.guardSockets(setup, &e))
	e.Downgrades = t.downgrades
	return setup, e, err
}

func (t *terms) limit(setup *confine.Setup, e *driver.Enforced) {
	limits := t.spec.Policy.Limits
	if limits.Memory > 0 {
		if e.Memory = t.made.Memory; e.Memory.By != "" {
			setup.Contained.Memory = int64(limits.Memory)
		} else {
			setup.Unenforced.Memory = limits.Memory
			e.Memory = driver.Mechanism{By: "the guest", Weakness: "it measures every 20 ms, so a command can overshoot, and it does not see the kernel's memory"}
		}
	}
	if limits.CPUs > 0 {
		if e.CPUs = t.made.CPUs; e.CPUs.By == "" {
			setup.Unenforced.CPUs, e.CPUs = limits.CPUs, driver.Mechanism{By: "CPU affinity", Weakness: "it rounds up to whole CPUs"}
		}
	}
	// The guest counts in any case: a cgroup's limit includes its own threads, and leaves it to say who was over.
	if setup.Unenforced.Pids = limits.Pids; limits.Pids > 0 {
		e.Pids = cmp.Or(t.made.Pids, driver.Mechanism{By: "the guest", Weakness: "it counts five times a second, and kills a command that is over"})
	}
}

func (t *terms) isolate(setup confine.Setup, facts confine.Facts, e *driver.Enforced) error {
	const otherRuntime = "choose a runtime with seccomp notification, on Linux 5.14 or later"
	switch {
	case !facts.Networked:
		e.Network = "no interface but the loopback"
	case setup.Contained.Tether:
		e.Network = "only TCP sockets, bound to the loopback"
	default:
		e.Network = "the cluster's NetworkPolicy, unchecked"
		if err := t.without(policy.ClusterNetwork, "the container has a network of its own, from which the guest cannot keep commands under this runtime", otherRuntime); err != nil {
			return err
		}
	}
	if !facts.Traps && (setup.Network.Proxied() || setup.LocalBinding) {
		return t.without(policy.ProxyOnly, "under this runtime only programs that honour the proxy variables could reach the network", otherRuntime)
	}
	return nil
}

func (t *terms) guardSockets(setup confine.Setup, e *driver.Enforced) error {
	switch {
	case !setup.Contained.HostFolders:
		e.Sockets = "the container, which has no folder of the host's"
	case setup.LandlockGuardsSockets():
		e.Sockets = "Landlock"
	case setup.GuardsSockets():
		e.Sockets = "seccomp notification"
	case t.made.OwnKernel:
		e.Sockets = "the runtime"
	default:
		e.Sockets = "nothing"
		return t.without(policy.HostSockets, "commands could connect to the host's Unix sockets in the folders that are mounted", "choose another runtime")
	}
	return nil
}
