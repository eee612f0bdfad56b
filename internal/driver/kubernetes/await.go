package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	// startLimit allows for a new node and a large image.
	startLimit = 10 * time.Minute
	// patience is how long an obstacle that may pass gets to. It is more than an autoscaler takes to notice a pod.
	patience = 15 * time.Second
	// Some of what holds a pod up is only in its events, which a quick start never reads.
	lookEvery = 2 * time.Second
)

// starting follows a pod that is on its way.
type starting struct {
	*cluster
	pod    pod
	notify func(string)
	said   map[string]bool
	seen   chan pod
	looks  <-chan time.Time
	stuck  time.Time // since when there has been an obstacle
}

// launch creates a pod and calls follow, within startLimit. If that fails, it removes the pod.
func (c *cluster) launch(ctx context.Context, wanted pod, notify func(string), follow func(context.Context, *starting) error) (err error) {
	defer func() {
		// Even a creation that seemed to fail may have gone through.
		if err != nil && !fault.Is(err, fault.Unreachable) {
			_ = c.remove(ctx, wanted.ref()) // a sweep finds it otherwise
		} else if err != nil {
			go c.remove(ctx, wanted.ref()) //nolint:errcheck // likewise, and nobody should wait for a silent cluster twice
		}
	}()
	made, err := c.create(ctx, wanted)
	if err != nil {
		return c.explain("create a pod in the namespace "+wanted.Namespace, err)
	}
	if added := additions(wanted.Spec, made.Spec); added != "" {
		return fault.New(fault.Unsupported, "the cluster gave the sandbox's pod %s, through which commands could get past the policy", added).
			WithHint("exempt the namespace %s from the admission rule that does this", wanted.Namespace)
	}
	s := &starting{cluster: c, pod: made, notify: notify, said: map[string]bool{}, seen: make(chan pod), looks: time.Tick(lookEvery)}
	limited, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	go c.watch(limited, made.ref(), s.seen) //nolint:errcheck // each look also asks for the pod
	if err = follow(limited, s); err != nil && ctx.Err() == nil && limited.Err() != nil {
		return fault.New(fault.TimedOut, "the pod %s did not start within %s", made.ref(), startLimit).
			WithHint("kubectl get events --namespace %s says what it waited for", made.Namespace)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if fault.Is(err, fault.Internal) { // a stream broke, perhaps because the pod ended
		if now, lookErr := c.get(ctx, made.ref()); gone(lookErr) {
			return didNotStart(wasDeleted)
		} else if why := ending(now); why != "" {
			return didNotStart(why)
		}
	}
	return c.explain("start the pod "+made.ref().String(), err)
}

// additions names what admission has put in a pod that could carry a credential, or a way out.
func additions(wanted, made podSpec) string {
	for _, c := range slices.Concat(made.InitContainers, made.Containers) {
		if !slices.ContainsFunc(slices.Concat(wanted.InitContainers, wanted.Containers), func(own containerSpec) bool { return own.Name == c.Name }) {
			return "the container " + c.Name
		}
	}
	for _, v := range made.Volumes {
		if v.EmptyDir == nil {
			return "the volume " + v.Name
		}
	}
	if made.HostNetwork || made.HostPID || made.HostIPC {
		return "a namespace of the node's"
	}
	return ""
}

// until waits for done, and fails as soon as the pod cannot get there.
func (s *starting) until(ctx context.Context, done func(pod) bool) error {
	for {
		if s.pod.DeletionTimestamp == nil && done(s.pod) {
			return nil
		}
		if err := failure(s.pod); err != nil {
			return err
		}
		select {
		case s.pod = <-s.seen:
		case <-s.looks:
			if err := s.look(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *starting) look(ctx context.Context) error {
	now, err := s.get(ctx, s.pod.ref())
	if gone(err) {
		return didNotStart(wasDeleted)
	} else if err = s.explain("look at the pod "+s.pod.ref().String(), err); fault.Is(err, fault.Unreachable) {
		return s.endure(fault.From(err))
	} else if err != nil {
		return err
	}
	s.pod = now
	events := s.events(ctx, now.ref())
	for _, e := range events {
		if e.Reason == "Pulling" || e.Reason == "TriggeredScaleUp" {
			s.say(e.Message)
		}
	}
	return s.endure(obstacle(now, events))
}

// endure returns an obstacle once there has been one for too long.
func (s *starting) endure(blocked *fault.Error) error {
	if blocked == nil {
		s.stuck = time.Time{}
		return nil
	}
	if s.stuck.IsZero() {
		s.stuck = time.Now()
	}
	if time.Since(s.stuck) > patience-2*lookEvery {
		return blocked
	}
	s.say("waiting: " + blocked.Message)
	return nil
}

func (s *starting) say(text string) {
	if s.notify != nil && !s.said[text] {
		s.said[text] = true
		s.notify(text)
	}
}

// obstacle is what holds a pod up, if that may yet pass and nobody is known to be seeing to it.
func obstacle(p pod, events []event) *fault.Error {
	logged := func(reasons ...string) bool {
		return slices.ContainsFunc(events, func(e event) bool { return slices.Contains(reasons, e.Reason) })
	}
	for _, c := range p.Status.Conditions {
		switch {
		case c.Status != "False":
		case c.Type == "PodScheduled" && p.Status.NominatedNodeName == "" && !logged("TriggeredScaleUp", "Nominated"):
			hint := "ask for less memory or fewer CPUs, end other sandboxes, or add a node"
			if arch := p.Spec.NodeSelector[archLabel]; arch != "" && strings.Contains(c.Message, "selector") {
				hint += "; if none is " + arch + ", name an image for them in " + GuestImageVariable
			}
			return fault.New(fault.NoSpace, "no node can take the pod: %s", c.Message).WithHint("%s", hint)
		case c.Type == "PodReadyToStartContainers" && !logged("Pulling", "Pulled"):
			for _, e := range slices.Backward(events) {
				if e.Reason == "FailedCreatePodSandBox" || e.Reason == "FailedMount" || e.Reason == "NetworkNotReady" {
					return fault.New(fault.Unsupported, "the node cannot set the pod up: %s", e.Message).
						WithHint("check the node, and that it has the runtime if you chose one")
				}
			}
		}
	}
	return nil
}

// failure says why a pod will never start, or is nil.
func failure(p pod) error {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		// The kubelet spaces pulls out by failing them, and tries again.
		if c.State.Waiting == nil || strings.Contains(c.State.Waiting.Message, "pull QPS exceeded") {
			continue
		}
		switch why := *c.State.Waiting; why.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
			return fault.New(fault.NotFound, "the cluster cannot get the image %s: %s", c.Image, why.Message).
				WithHint("check its name, push it to where the nodes can pull it, and give the namespace's default service account any pull secret")
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			if c.Name != userProbe {
				return didNotStart(why.Message)
			}
		}
	}
	if why := ending(p); why != "" {
		return didNotStart(why)
	}
	return nil
}

func didNotStart(why string) error {
	err := fault.New(fault.Unsupported, "the pod did not start: %s", why)
	if strings.Contains(why, "not found") || strings.Contains(why, "no such file") {
		return err.WithHint("the image needs sh, cat, chmod, mkdir and sleep, unless %s names Redoubt's own image; with a workdir it needs sh, cat, id and cp", GuestImageVariable)
	}
	return err
}

const wasDeleted = "it was deleted"

// ending says why a pod has ended or is about to, or is "".
func ending(p pod) string {
	for _, c := range p.Status.Conditions {
		if c.Type == "DisruptionTarget" && c.Status == "True" && (p.DeletionTimestamp != nil || p.Status.Phase == "Failed") {
			return "it was evicted: " + cmp.Or(p.Status.Message, c.Message, c.Reason)
		}
	}
	if p.DeletionTimestamp != nil {
		return wasDeleted
	}
	if p.Status.Phase == "Failed" && p.Status.Reason != "" {
		return fmt.Sprintf("the node ended it (%s): %s", p.Status.Reason, p.Status.Message)
	}
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		switch end := c.State.Terminated; {
		case end == nil, end.ExitCode == 0 && c.Name != sandboxContainer:
		case end.Reason == "OOMKilled" && end.ExitCode == 137:
			return "it ran out of memory"
		default:
			return strings.TrimSuffix(fmt.Sprintf("it ended with status %d: %s", end.ExitCode, strings.TrimSpace(end.Message)), ": ")
		}
	}
	return ""
}

// stateOf is all nil for a container that the node has yet to report on.
func stateOf(p pod, name string) state {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if c.Name == name {
			return c.State
		}
	}
	return state{}
}

func running(name string) func(pod) bool {
	return func(p pod) bool { return stateOf(p, name).Running != nil }
}
