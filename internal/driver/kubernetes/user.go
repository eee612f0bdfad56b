package kubernetes

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// imageUser is who runs a sandbox's commands.
type imageUser struct {
	account
	// standsIn says that the image's user is root, which no restricted pod may be. The workdir is then a copy.
	standsIn bool
}

// The containers of a pod that finds out an image's user. Only the node knows it, and it tells only
// by running a container as that user, or in saying why it will not: the user is root, or has no number.
const userProbe, filesProbe = "user", "files"

const readAccounts = `test -d "$0" && echo found; cat /etc/passwd; exit 0`

// rememberUsers bounds how long a tag that has moved to another image keeps its old user.
const rememberUsers = 5 * time.Minute

// users remembers the answers, so that many forks of one image ask once.
type users struct {
	mu    sync.Mutex
	known map[[3]string]*answer
}

type answer struct {
	ready chan struct{}
	user  imageUser
	err   error
}

func (u *users) of(ctx context.Context, c *cluster, namespace string, spec driver.Spec) (imageUser, error) {
	place := spec.Policy.Container
	if place.Workdir == "" {
		return imageUser{account: nobody}, nil
	}
	key := [3]string{namespace, place.ImageName(), place.Workdir}
	forget := func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.known, key)
	}
	for {
		u.mu.Lock()
		a, asked := u.known[key]
		if !asked {
			a = &answer{ready: make(chan struct{})}
			u.known[key] = a
		}
		u.mu.Unlock()
		if !asked {
			if a.user, a.err = c.probeUser(ctx, namespace, spec); a.err != nil {
				forget()
			} else {
				time.AfterFunc(rememberUsers, forget)
			}
			close(a.ready)
			return a.user, a.err
		}
		select {
		case <-a.ready:
			if a.err == nil { // another's failure may have been its own: its limits, or its giving up
				return a.user, nil
			}
		case <-ctx.Done():
			return imageUser{}, ctx.Err()
		}
	}
}

func (c *cluster) probeUser(ctx context.Context, namespace string, spec driver.Spec) (user imageUser, err error) {
	place, pod := spec.Policy.Container, restrictedPod(spec.Policy)
	half := spec.Policy
	half.Limits.Memory, half.Limits.CPUs = half.Limits.Memory/2, half.Limits.CPUs/2 // so that it fits wherever the sandbox does
	pod.Containers = []containerSpec{
		restrictedContainer(userProbe, half, account{}, "sh", "-c", `echo "$(id -u):$(id -g)"`),
		restrictedContainer(filesProbe, half, nobody, "sh", "-c", readAccounts, place.Workdir),
	}
	pod.TerminationGracePeriodSeconds = 0 // it leaves the quota at once
	probe := newPod(namespace, spec.Mark, pod)
	err = c.launch(ctx, probe, spec.Notify, func(ctx context.Context, s *starting) error {
		if err := s.until(ctx, probed); err != nil {
			return err
		}
		files, err := c.log(ctx, probe.ref(), filesProbe)
		if err != nil {
			return err
		}
		var said string
		if refusal := stateOf(s.pod, userProbe).Waiting; refusal != nil {
			said = refusal.Message
		} else if said, err = c.log(ctx, probe.ref(), userProbe); err != nil {
			return err
		}
		// Where the folder is used in place, the guest looks for it, as the user that matters.
		passwd, found := strings.CutPrefix(files, "found\n")
		if user, err = readUser(said, passwd); user.standsIn && !found {
			return fault.New(fault.NotFound, "the image %s has no folder %s that a user other than root can reach", place.ImageName(), place.Workdir).
				WithHint("give the workdir as it is in the image")
		}
		return err
	})
	if err != nil {
		return user, err
	}
	return user, c.explain("remove the pod "+probe.ref().String(), c.remove(ctx, probe.ref()))
}

func probed(p pod) bool {
	succeeded := func(s state) bool { return s.Terminated != nil && s.Terminated.ExitCode == 0 }
	user := stateOf(p, userProbe)
	return succeeded(stateOf(p, filesProbe)) && (succeeded(user) || user.Waiting != nil && user.Waiting.Reason == "CreateContainerConfigError")
}

var namedUser = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`non-numeric user \(([^)]*)\)`) })

// readUser takes the probe's output, UID:GID, or else the kubelet's refusal to run it.
func readUser(said, passwd string) (imageUser, error) {
	ids := strings.Split(strings.TrimSpace(said), ":")
	if strings.Contains(said, "will run as root") {
		ids = []string{"0", "0"}
	} else if name := namedUser().FindStringSubmatch(said); name != nil {
		for line := range strings.Lines(passwd) {
			if fields := strings.Split(line, ":"); len(fields) > 4 && fields[0] == name[1] {
				ids = fields[2:4]
				break
			}
		}
	}
	if len(ids) == 2 {
		user, userErr := strconv.ParseUint(ids[0], 10, 31)
		group, groupErr := strconv.ParseUint(ids[1], 10, 31)
		switch {
		case userErr != nil || groupErr != nil:
		case user == 0:
			return imageUser{nobody, true}, nil
		default:
			return imageUser{account: account{int64(user), int64(group)}}, nil
		}
	}
	return imageUser{}, fault.New(fault.Unsupported, "cannot tell who the image's user is: %.300s", said).
		WithHint("give it by number in the Dockerfile, as in USER 1000:1000")
}
