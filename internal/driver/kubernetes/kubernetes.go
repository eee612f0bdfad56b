// Package kubernetes runs each sandbox in a pod, and reaches its guest through the API server.
//
// It uses client-go for the kubeconfig, credentials and transports, and none of its generated clients.
package kubernetes

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/container"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// GuestImageVariable may name the image that deploy/Dockerfile builds. Pods then copy
// Redoubt's programs from that, and are not sent them through the API server.
const GuestImageVariable = "REDOUBT_GUEST_IMAGE"

// grace outlasts a restart of the API server, through which every connection goes.
const grace = time.Minute

// Driver is a driver.Containers and a driver.Warmer.
type Driver struct {
	*container.Driver
	pods *pods
}

// New returns a driver whose guest is the program at that path. It reads no kubeconfig until it is used.
func New(program string) *Driver {
	p := &pods{program: program, guestImage: os.Getenv(GuestImageVariable)}
	p.users.known, p.warm.held = map[[3]string]*answer{}, map[ref]*stream{}
	return &Driver{&container.Driver{Name: policy.Kubernetes, Backend: p, Grace: grace}, p}
}

// pods is the container.Backend.
type pods struct {
	program, guestImage string
	users               users
	warm                warmPools

	mu     sync.Mutex
	loaded *cluster
}

// cluster tries again after a failure, so that a gateway need not restart for a new kubeconfig.
func (p *pods) cluster() (_ *cluster, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loaded == nil {
		p.loaded, err = loadCluster()
	}
	return p.loaded, err
}

// design is the pod for a spec.
func (p *pods) design(ctx context.Context, c *cluster, spec driver.Spec) (pod, error) {
	namespace := c.namespaceFor(spec.Policy.Container)
	user, err := p.users.of(ctx, c, namespace, spec)
	return newPod(namespace, spec.Mark, sandboxPod(spec, user, p.guestImage)), err
}

func (p *pods) Create(ctx context.Context, order container.Order) (made container.Made, err error) {
	c, err := p.cluster()
	if err != nil {
		return made, err
	}
	r, claimed := p.warm.claim(ctx, c, order.Spec)
	if !claimed {
		wanted, err := p.design(ctx, c, order.Spec)
		if err == nil {
			err = p.start(ctx, c, wanted, order.Spec.Notify)
		}
		if err != nil {
			return made, err
		}
		r = wanted.ref()
	}
	made.ID = r.String()
	if order.Spec.Policy.Limits.Memory > 0 {
		made.Memory.By = "the pod's cgroup"
	}
	if order.Spec.Policy.Limits.CPUs > 0 {
		made.CPUs.By = "the pod's cgroup"
	}
	return made, nil
}

// start returns once the guest runs.
func (p *pods) start(ctx context.Context, c *cluster, wanted pod, notify func(string)) error {
	return c.launch(ctx, wanted, notify, func(ctx context.Context, s *starting) error {
		if p.guestImage == "" {
			if err := s.until(ctx, running(loadContainer)); err != nil {
				return err
			}
			if err := p.sendPrograms(ctx, c, wanted.ref()); err != nil {
				return err
			}
			// This command ends with its container, so only the pod can tell that it worked.
			release, err := c.exec(ctx, wanted.ref(), loadContainer, "sh", "-c", releaseLoad)
			if err != nil {
				return err
			}
			defer release.Close()
		}
		return s.until(ctx, running(sandboxContainer))
	})
}

func (p *pods) sendPrograms(ctx context.Context, c *cluster, r ref) error {
	group, ctx := errgroup.WithContext(ctx)
	for name, source := range map[string]string{programs.Small: p.program, programs.Large: filepath.Join(filepath.Dir(p.program), programs.Large)} {
		group.Go(func() error {
			file, err := os.Open(source)
			if err != nil {
				return fault.New(fault.Unsupported, "cannot send %s to the pod: %w", name, err).WithHint("make build writes both programs; install them in one folder")
			}
			defer file.Close()
			receive := []string{"sh", "-c", receiveProgram, path.Join(container.ProgramDir, name)}
			if name == programs.Small {
				receive = append(receive, confine.SealFlag)
			}
			err = c.run(ctx, r, loadContainer, file, receive...)
			if failed, ok := errors.AsType[*commandError](err); ok {
				return didNotStart(failed.text)
			}
			return err
		})
	}
	return group.Wait()
}

func (p *pods) Dial(ctx context.Context, id string) (io.ReadWriteCloser, error) {
	if held := p.warm.collect(parseRef(id)); held != nil {
		return held, nil
	}
	c, err := p.cluster()
	if err != nil {
		return nil, err
	}
	s, err := c.dial(ctx, parseRef(id))
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *cluster) dial(ctx context.Context, r ref) (*stream, error) {
	s, err := c.exec(ctx, r, sandboxContainer, container.DoorCommand()...)
	return s, c.explain("connect to the pod "+r.String(), err)
}

func (p *pods) Inspect(ctx context.Context, id string) (ended string, err error) {
	c, err := p.cluster()
	if err != nil {
		return "", err
	}
	now, err := c.get(ctx, parseRef(id))
	if gone(err) {
		return wasDeleted, nil
	}
	return ending(now), c.explain("look at the pod "+id, err)
}

func (p *pods) Remove(ctx context.Context, id string) error {
	if held := p.warm.collect(parseRef(id)); held != nil {
		held.Close()
	}
	c, err := p.cluster()
	if err != nil {
		return err
	}
	return c.explain("remove the pod "+id, c.remove(ctx, parseRef(id)))
}

// List leaves out the pods that are on their way out.
func (p *pods) List(ctx context.Context, place policy.Container, owner string) (map[string]string, error) {
	c, err := p.cluster()
	if err != nil {
		return nil, err
	}
	namespace := c.namespaceFor(place)
	found, err := c.list(ctx, namespace, container.OwnerLabel+"="+owner)
	names := map[string]string{}
	for _, pod := range found {
		if pod.DeletionTimestamp == nil {
			names[pod.ref().String()] = pod.Labels[container.NameLabel]
		}
	}
	return names, c.explain("list the pods in the namespace "+namespace, err)
}
