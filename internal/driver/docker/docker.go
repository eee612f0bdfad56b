// Package docker runs sandboxes in containers of a Docker engine on this machine.
//
//	d := docker.New("/usr/local/bin/redoubt")
//
// The engine is the one that docker would use. Each container has no capability and no
// network, and removes itself when its guest exits. Package container has the rest.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/container"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// grace leaves a busy engine time to start a door.
const grace = 20 * time.Second

// New returns the driver, which connects when it is first used. program is the path of redoubt.
func New(program string) driver.Containers {
	b := &backend{program: program, first: map[string]*stream{}}
	return &container.Driver{Name: policy.Docker, Backend: b, HostFolders: true, Grace: grace}
}

type backend struct {
	program string

	finding sync.Mutex // guards engine
	engine  *client.Client

	mu sync.Mutex // guards the rest
	// first has the first connection of each container that this process started, by its id.
	first    map[string]*stream
	swept    time.Time
	rootless *bool
}

// connect tries again after a failure, so that a gateway need not restart for another context.
func (b *backend) connect() (_ *client.Client, err error) {
	b.finding.Lock()
	defer b.finding.Unlock()
	if b.engine == nil {
		b.engine, err = newClient()
	}
	return b.engine, err
}

// explain adds the way out to the errors that any request can have.
func explain(engine *client.Client, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission) || err != nil && strings.Contains(err.Error(), "permission denied while trying to connect"):
		return fault.New(fault.Denied, "may not use the Docker engine at %s", engine.DaemonHost()).
			WithHint("join the group docker, or name a rootless engine in DOCKER_HOST")
	case client.IsErrConnectionFailed(err):
		return fault.New(fault.Unreachable, "no Docker engine answers at %s", engine.DaemonHost()).
			WithHint("start Docker, or name its socket in DOCKER_HOST")
	}
	return err
}

// Dial implements container.Backend.
func (b *backend) Dial(ctx context.Context, id string) (io.ReadWriteCloser, error) {
	if s := b.firstOf(id); s != nil && !s.taken.Swap(true) {
		return s, nil
	}
	engine, err := b.connect()
	if err != nil {
		return nil, err
	}
	exec, err := engine.ExecCreate(ctx, id, client.ExecCreateOptions{AttachStdin: true, AttachStdout: true, Cmd: container.DoorCommand()})
	if err != nil {
		return nil, explain(engine, err)
	}
	attached, err := engine.ExecAttach(ctx, exec.ID, client.ExecAttachOptions{})
	if err != nil {
		return nil, explain(engine, err)
	}
	return newStream(attached.HijackedResponse), nil
}

// attach comes before the container starts.
func (b *backend) attach(ctx context.Context, engine *client.Client, id string) error {
	attached, err := engine.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.first[id] = newStream(attached.HijackedResponse)
	}
	return err
}

// firstOf returns nil for a container that another process started.
func (b *backend) firstOf(id string) *stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.first[id]
}

func (b *backend) forget(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.first[id]; s != nil {
		_ = s.Close()
		delete(b.first, id)
	}
}

// Inspect implements container.Backend.
func (b *backend) Inspect(ctx context.Context, id string) (ended string, err error) {
	engine, err := b.connect()
	if err != nil {
		return "", err
	}
	found, err := engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	switch state := found.Container.State; {
	case errdefs.IsNotFound(err):
		ended = "it was stopped or removed"
	case err != nil:
		return "", explain(engine, err)
	case state == nil || state.Running:
		return "", nil
	case state.OOMKilled:
		ended = "it ran out of memory"
	default:
		ended = fmt.Sprintf("it was stopped, with status %d", state.ExitCode)
	}
	if s := b.firstOf(id); s != nil {
		ended = cmp.Or(s.lastWords(), ended)
	}
	return ended, nil
}

// Remove implements container.Backend.
func (b *backend) Remove(ctx context.Context, id string) error {
	engine, err := b.connect()
	if err != nil {
		return err
	}
	defer b.forget(id)
	for pause := 5 * time.Millisecond; ; pause += pause / 8 {
		_, err = engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		if err == nil || errdefs.IsNotFound(err) {
			return nil
		} else if !errdefs.IsConflict(err) { // which it is while it removes itself
			return explain(engine, err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// List implements container.Backend.
func (b *backend) List(ctx context.Context, _ policy.Container, owner string) (map[string]string, error) {
	return b.labels(ctx, container.OwnerLabel+"="+owner, container.NameLabel)
}

// labels returns one label of each container that passes a filter, by its id.
func (b *backend) labels(ctx context.Context, filter, label string) (map[string]string, error) {
	engine, err := b.connect()
	if err != nil {
		return nil, err
	}
	list, err := engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", filter)})
	values := map[string]string{}
	for _, c := range list.Items {
		values[c.ID] = c.Labels[label]
	}
	return values, explain(engine, err)
}
