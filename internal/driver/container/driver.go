package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// greetingPatience bounds the wait for a guest, which first ends the calls of its last connection.
	greetingPatience = time.Minute
	// backendPatience bounds what is asked of a backend on no caller's behalf.
	backendPatience = 30 * time.Second
	ticketFile      = "container"
)

// Driver implements driver.Containers.
type Driver struct {
	Name    string
	Backend Backend
	// HostFolders says that the backend mounts the plan's.
	HostFolders bool
	// Grace is how long a lasting guest that is not kept waits, paused, for a new connection.
	Grace time.Duration
}

// ticket is what the next host needs of this one.
type ticket struct {
	Version  int
	Build    string
	ID       string
	Folder   string
	Enforced driver.Enforced
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Guest, error) {
	t := &terms{spec: spec}
	if err := d.checkPolicy(spec); err != nil {
		return nil, err
	}
	v, err := buildView(spec)
	if err != nil {
		return nil, err
	}
	order := Order{Spec: spec, Plan: v.Plan()}
	if err := t.checkPaths(v, order.Plan); err != nil {
		return nil, err
	}
	g := &guest{driver: d, view: v, kept: spec.Kept, ticket: ticket{Version: wire.GuestVersion}}
	if t.made, err = d.Backend.Create(ctx, order); err == nil {
		g.ID, g.Folder = t.made.ID, t.made.Folder
		err = g.enter(ctx, t)
	}
	if err == nil && spec.Kept != "" {
		g.Build = currentBuild()
		err = os.WriteFile(filepath.Join(spec.Kept, ticketFile), flat.Encode(&g.ticket), 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// checkPolicy refuses what no container of this driver's has.
func (d *Driver) checkPolicy(spec driver.Spec) error {
	p := spec.Policy
	refuse := func(what, hint string) error {
		return fault.New(fault.Unsupported, "the %s driver %s", d.Name, what).WithHint("%s", hint)
	}
	outside := func(name string) bool { return !inWorkspace(spec, name) }
	switch {
	case spec.Host.FilesOnly || spec.Host.Installer != nil || p.Bare != nil:
		return refuse("makes no such sandbox", "use the local driver")
	case p.Network == policy.NetHost:
		return refuse("gives no sandbox the host's network", "use --net public, --allow or --host-port")
	case p.GPU:
		return refuse("passes on no GPU", "use the local driver, or leave --gpu out")
	case len(p.Reach.UnixSockets) > 0:
		return refuse("leads to none of the host's Unix sockets", "take network.allowUnixSockets out, or use --host-port")
	case len(p.CopyHome) > 0 && spec.Apart != "" && !spec.Fork:
		return refuse("copies nothing to the home of a sandbox whose workspace is not the host's folder", "put those files in the image, and leave --copy-home out")
	case !d.HostFolders && (p.ShareHome || slices.ContainsFunc(slices.Concat(p.ReadOnly, p.ReadWrite, p.Unhide), outside)):
		return refuse("mounts none of this machine's folders", "put those files in the workspace or the image, and leave out --ro, --rw and --share-home")
	case p.Container.Workdir != "" && slices.ContainsFunc(p.ReadWrite, outside):
		// It may be root, who needs no capability to leave a program of theirs that is set-user-ID.
		return refuse("lets no image's own user write to this machine's folders", "leave out --rw and download the results, or leave out --workdir")
	}
	return nil
}

// inWorkspace reports whether a policy's path is in a workspace that is apart.
func inWorkspace(spec driver.Spec, name string) bool {
	return filepath.IsLocal(name) && name[0] != '~' || spec.Apart != "" && policy.Within(spec.Apart, filepath.Clean(name))
}

func buildView(spec driver.Spec) (*view.View, error) {
	c := view.Container{Apart: spec.Apart, Image: spec.Policy.Container.Workdir != "", Fork: spec.Fork}
	v, err := view.BuildContainer(spec.Policy, spec.Host, c)
	if err != nil {
		return nil, err
	}
	if dirs := v.Creatable(); len(dirs) > 0 {
		for _, dir := range dirs {
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return nil, fmt.Errorf("make Redoubt's own folder, to hide it: %w", err)
			}
		}
		if v, err = view.BuildContainer(spec.Policy, spec.Host, c); err != nil {
			return nil, err
		}
	}
	if v.Apart() {
		return v, nil
	}
	return v, driver.PrepareHome(v)
}

func readTicket(kept string) (t ticket, err error) {
	data, err := os.ReadFile(filepath.Join(kept, ticketFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 { // it is not synced
		return t, driver.ErrEnded
	} else if err != nil {
		return t, err
	}
	if err := flat.Decode(data, &t); err != nil || t.Version != wire.GuestVersion {
		return t, driver.OtherRelease(cmp.Or(err, fmt.Errorf("its guest has version %d of the protocol, and not %d", t.Version, wire.GuestVersion)))
	}
	return t, nil
}

// Attach implements driver.Driver.
func (d *Driver) Attach(ctx context.Context, kept string, recall driver.Recall) (driver.Guest, error) {
	t, err := readTicket(kept)
	if err != nil {
		return nil, err
	}
	g := &guest{driver: d, kept: kept, ticket: t}
	if err = g.Redial(ctx); err == nil {
		_, g.view, err = recall(g.Conn())
	}
	if err != nil {
		g.Detach()
		return nil, err
	}
	return g, nil
}

// Alive implements driver.Driver.
func (d *Driver) Alive(kept string) bool {
	t, err := readTicket(kept)
	if err != nil {
		return !errors.Is(err, driver.ErrEnded)
	}
	ctx, cancel := context.WithTimeout(context.Background(), backendPatience)
	defer cancel()
	ended, err := d.Backend.Inspect(ctx, t.ID)
	return err != nil || ended == ""
}

// Sweep implements driver.Containers.
func (d *Driver) Sweep(ctx context.Context, place policy.Container, owner string, known func(name string) bool) (removed []string, err error) {
	names, err := d.Backend.List(ctx, place, owner)
	for id, name := range names {
		if known(name) {
			continue
		} else if removeErr := d.Backend.Remove(ctx, id); removeErr != nil {
			err = errors.Join(err, removeErr)
		} else {
			removed = append(removed, name)
		}
	}
	slices.Sort(removed)
	return removed, err
}

func removeFolder(dir string) error {
	if dir == "" {
		return nil
	}
	return lease.RemoveAll(dir)
}
