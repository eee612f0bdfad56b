package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	api "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/redoubt-sandbox/redoubt/internal/driver/container"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

const (
	hostname = "redoubt"
	// guestPids is the room for the threads of the guest and its door, beside the policy's.
	guestPids = 48
	// minMemory is the least in which the guest and a small command fit.
	minMemory = 32 << 20
	cpuPeriod = 100_000
	// createPatience bounds the requests that are not given up with their caller, as they could leave a container behind.
	createPatience = 2 * time.Minute
)

// Create implements container.Backend.
func (b *backend) Create(ctx context.Context, order container.Order) (made container.Made, err error) {
	engine, err := b.connect()
	if err != nil {
		return made, err
	}
	if memory := order.Spec.Policy.Limits.Memory; memory > 0 && memory < minMemory {
		return made, fault.New(fault.Invalid, "a container's memory limit includes its guest, and must be 32M or more").WithHint("raise --memory")
	}
	parent := foldersOf(order.Spec, engine.DaemonHost())
	b.sweepFolders(ctx, parent)
	folder, err := lease.New(parent)
	if err != nil {
		return made, fmt.Errorf("make the container's folder: %w", err)
	}
	defer folder.Release()
	options, err := b.describe(ctx, engine, order, folder.Path)
	var id string
	if err == nil {
		id, err = create(ctx, engine, options, order.Spec.Notify)
	}
	if err == nil {
		made, err = b.start(ctx, engine, id)
	}
	if err == nil {
		made.Folder = folder.Path
		return made, nil
	}
	if err = cmp.Or(context.Cause(ctx), explain(engine, err)); id != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), createPatience)
		defer cancel()
		err = errors.Join(err, b.Remove(ctx, id))
	}
	return container.Made{}, errors.Join(err, lease.RemoveAll(folder.Path))
}

func create(ctx context.Context, engine *client.Client, options client.ContainerCreateOptions, notify func(string)) (string, error) {
	try := func() (client.ContainerCreateResult, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), createPatience)
		defer cancel()
		return engine.ContainerCreate(ctx, options)
	}
	created, err := try()
	if errdefs.IsNotFound(err) {
		if err = pull(ctx, engine, options.Config.Image, notify); err != nil {
			return "", err
		}
		created, err = try()
	}
	switch {
	case err == nil || client.IsErrConnectionFailed(err):
	case strings.Contains(err.Error(), "invalid runtime name") || strings.Contains(err.Error(), "Unknown runtime"):
		err = fault.New(fault.Invalid, "Docker has no runtime %s", options.HostConfig.Runtime).WithHint("docker info lists those that it has")
	case strings.Contains(err.Error(), "bind source path does not exist"):
		err = fault.New(fault.Unsupported, "the engine does not see this machine's files: %w", err).
			WithHint("run Redoubt beside the engine, or in a container that has the workspace, the state folder and the programs at the same paths")
	case errdefs.IsInvalidArgument(err):
		err = fault.New(fault.Invalid, "Docker refuses the container: %w", err)
	}
	return created.ID, err
}

// start also finds out what the engine has made of the limits: it drops those that its machine lacks.
func (b *backend) start(ctx context.Context, engine *client.Client, id string) (container.Made, error) {
	made := container.Made{ID: id}
	found, err := engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err = cmp.Or(err, b.attach(ctx, engine, id)); err != nil {
		return made, err
	}
	const cgroup = "the container's cgroup"
	host := found.Container.HostConfig
	if host.Memory > 0 {
		made.Memory.By = cgroup
	}
	if host.CPUQuota > 0 {
		made.CPUs.By = cgroup
	}
	if host.PidsLimit != nil && *host.PidsLimit > 0 {
		made.Pids.By = "the guest, and just above that by " + cgroup
	}
	made.Runtime, made.OwnKernel = host.Runtime, hasOwnKernel(host.Runtime)
	if _, err = engine.ContainerStart(ctx, id, client.ContainerStartOptions{}); err != nil && !client.IsErrConnectionFailed(err) {
		err = fault.New(fault.Unsupported, "Docker cannot start the container: %w", err)
	}
	return made, err
}

func (b *backend) describe(ctx context.Context, engine *client.Client, order container.Order, folder string) (o client.ContainerCreateOptions, err error) {
	p, mark := order.Spec.Policy, order.Spec.Mark
	l, err := layOut(order, folder, b.program)
	if err != nil {
		return o, fmt.Errorf("fill the container's folder: %w", err)
	}
	o.Config = &api.Config{
		Image: p.Container.ImageName(), Entrypoint: container.AttachedCommand(), OpenStdin: true, StdinOnce: true, WorkingDir: "/", Hostname: hostname,
		Healthcheck: &api.HealthConfig{Test: []string{"NONE"}}, // it would run outside the commands' restrictions
		StopSignal:  "SIGKILL",                                 // the guest ignores all others
		Labels:      map[string]string{container.OwnerLabel: mark.Owner, container.NameLabel: mark.Name, folderLabel: filepath.Base(folder)},
	}
	o.HostConfig = &api.HostConfig{
		AutoRemove: true, Init: new(false), LogConfig: api.LogConfig{Type: "none"}, Runtime: p.Container.Runtime,
		CapDrop: []string{"ALL"}, SecurityOpt: securityOptions(), IpcMode: api.IPCModePrivate,
		NetworkMode: "none", DNS: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, DNSSearch: []string{"."}, DNSOptions: []string{"ndots:1"},
		ExtraHosts: []string{hostname + ":127.0.0.1"}, Sysctls: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"},
		Mounts: l.binds, Tmpfs: l.tmpfs, ShmSize: 1 << 30, Resources: resources(p.Limits),
	}
	if p.Container.Workdir != "" {
		return o, nil
	}
	// Files are to belong to the caller, even where the engine maps users.
	o.HostConfig.ReadonlyRootfs, o.HostConfig.UsernsMode, o.Config.User = true, "host", "0:0"
	rootless, err := b.isRootless(ctx, engine)
	if !rootless {
		o.Config.User = fmt.Sprintf("%d:%d", os.Geteuid(), os.Getegid())
		groups, _ := os.Getgroups() // without them a command can only do less
		for _, group := range groups {
			o.HostConfig.GroupAdd = append(o.HostConfig.GroupAdd, strconv.Itoa(group))
		}
	}
	return o, err
}

func resources(limits policy.Limits) (r api.Resources) {
	r.Memory, r.MemorySwap = int64(limits.Memory), int64(limits.Memory)
	if limits.CPUs > 0 {
		r.CPUPeriod, r.CPUQuota = cpuPeriod, max(int64(limits.CPUs*cpuPeriod), 1000)
	}
	if limits.Pids > 0 {
		r.PidsLimit = new(int64(limits.Pids + guestPids))
	}
	return r
}

// isRootless reports whether the engine's root is the caller. It is slow to say, and so is asked only if its socket is theirs.
func (b *backend) isRootless(ctx context.Context, engine *client.Client) (bool, error) {
	var socket syscall.Stat_t
	if syscall.Stat(strings.TrimPrefix(engine.DaemonHost(), "unix://"), &socket) != nil || socket.Uid == 0 || int(socket.Uid) != os.Geteuid() {
		return false, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rootless == nil {
		found, err := engine.Info(ctx, client.InfoOptions{})
		if err != nil {
			return false, err
		}
		b.rootless = new(slices.Contains(found.Info.SecurityOptions, "name=rootless"))
	}
	return *b.rootless, nil
}

// hasOwnKernel knows gVisor and Kata by name. Any other runtime is held to all the checks of one that shares the host's.
func hasOwnKernel(runtime string) bool {
	return slices.ContainsFunc([]string{"runsc", "gvisor", "kata"}, func(name string) bool { return strings.Contains(runtime, name) })
}
