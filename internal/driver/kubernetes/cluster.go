package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// requestTimeout bounds each request that is no stream.
const requestTimeout = 30 * time.Second

// cluster is the few requests that the driver makes.
type cluster struct {
	host, namespace string // as they first were
	rules           *clientcmd.ClientConfigLoadingRules

	mu    sync.Mutex // guards the rest
	known access
	stamp string // of the files that it came from
}

// ref names a pod.
type ref struct{ namespace, name string }

func (r ref) String() string { return r.namespace + "/" + r.name }

func parseRef(id string) ref {
	namespace, name, _ := strings.Cut(id, "/")
	return ref{namespace, name}
}

func (c *cluster) namespaceFor(place policy.Container) string {
	return cmp.Or(place.Namespace, c.namespace)
}

// gone takes only the API server's word. A proxy in front of it may answer 404 while that is away.
func gone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

func (c *cluster) pods(verb, namespace string) *rest.Request {
	return c.access().client.Verb(verb).Namespace(namespace).Resource("pods").SetHeader("Content-Type", runtime.ContentTypeJSON)
}

// do sends a request, and decodes the reply unless into is nil.
func do(ctx context.Context, request *rest.Request, into any) error {
	result := request.Timeout(requestTimeout).Do(ctx)
	if err := result.Error(); err != nil || into == nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}

// create returns the pod as admission left it.
func (c *cluster) create(ctx context.Context, wanted pod) (made pod, err error) {
	wanted.APIVersion, wanted.Kind = "v1", "Pod"
	body, err := json.Marshal(wanted)
	if err != nil {
		return made, err
	}
	for try := 1; ; try++ {
		// A server that did not know a field would otherwise drop it, and its protection.
		err = do(ctx, c.pods("POST", wanted.Namespace).Param("fieldValidation", "Strict").Body(body), &made)
		if apierrors.IsAlreadyExists(err) { // its name is random, so this is client-go's second try, after a first that went through
			return c.get(ctx, wanted.ref())
		}
		// Creations race for a quota's counters, and a new namespace takes a moment to get its account.
		passing := apierrors.IsConflict(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "error looking up service account")
		if !passing || try == 10 {
			return made, err
		}
		select {
		case <-time.After(time.Duration(try) * 100 * time.Millisecond):
		case <-ctx.Done():
			return made, ctx.Err()
		}
	}
}

func (c *cluster) get(ctx context.Context, r ref) (p pod, err error) {
	err = do(ctx, c.pods("GET", r.namespace).Name(r.name), &p)
	return p, err
}

func (c *cluster) relabel(ctx context.Context, r ref, labels map[string]string) (pod, error) {
	var p pod
	body, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": labels}})
	if err == nil {
		err = do(ctx, c.access().client.Patch(types.MergePatchType).Namespace(r.namespace).Resource("pods").Name(r.name).Body(body), &p)
	}
	return p, err
}

// remove goes ahead even if ctx has ended, since it is what cleans up then.
func (c *cluster) remove(ctx context.Context, r ref) error {
	err := do(context.WithoutCancel(ctx), c.pods("DELETE", r.namespace).Name(r.name), nil)
	if gone(err) {
		return nil
	}
	return err
}

// list returns pods with nothing but their metadata.
func (c *cluster) list(ctx context.Context, namespace, selector string) (all []pod, err error) {
	for next := ""; ; {
		var page struct {
			Metadata meta.ListMeta `json:"metadata"`
			Items    []pod         `json:"items"`
		}
		request := c.pods("GET", namespace).Param("labelSelector", selector).Param("limit", "500").Param("continue", next).
			SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
		err := do(ctx, request, &page)
		if expired, ok := errors.AsType[*apierrors.StatusError](err); ok && expired.ErrStatus.Continue != "" {
			page.Metadata.Continue = expired.ErrStatus.Continue // the rest, as it is now
		} else if err != nil {
			return nil, err
		}
		if all, next = append(all, page.Items...), page.Metadata.Continue; next == "" {
			return all, nil
		}
	}
}

// watch sends the pod as it is and then as it changes, until ctx ends or the server hangs up.
func (c *cluster) watch(ctx context.Context, r ref, seen chan<- pod) error {
	body, err := c.pods("GET", r.namespace).Param("watch", "true").Param("fieldSelector", "metadata.name="+r.name).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var change struct {
			Type   string `json:"type"`
			Object pod    `json:"object"`
		}
		if err := decoder.Decode(&change); err != nil { // as for an ERROR, whose object is no pod
			return err
		}
		if change.Type == "DELETED" {
			change.Object.DeletionTimestamp = new(meta.Now())
		}
		select {
		case seen <- change.Object:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// events returns none if they cannot be read: they only add to what a pod's status says.
func (c *cluster) events(ctx context.Context, r ref) []event {
	var list struct {
		Items []event `json:"items"`
	}
	_ = do(ctx, c.access().client.Get().Namespace(r.namespace).Resource("events").Param("fieldSelector", "involvedObject.name="+r.name), &list)
	return list.Items
}

// log returns the start of what a container wrote.
func (c *cluster) log(ctx context.Context, r ref, container string) (string, error) {
	result := c.pods("GET", r.namespace).Name(r.name).SubResource("log").Param("container", container).Param("limitBytes", "1048576").
		Timeout(requestTimeout).Do(ctx)
	body, _ := result.Raw()
	return string(body), result.Error()
}

// explain words the failure of a request. doing completes "cannot".
func (c *cluster) explain(doing string, err error) error {
	if _, worded := errors.AsType[*fault.Error](err); worded || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return fault.New(fault.Unreachable, "cannot %s: the cluster at %s does not answer: %w", doing, c.host, err).
			WithHint("see whether kubectl get pods works; KUBECONFIG chooses the cluster")
	}
	says := func(text string) bool { return strings.Contains(refusal.Error(), text) }
	code, hint := fault.Unreachable, "try again; if it lasts, the cluster needs attention"
	switch {
	case says("exceeded quota"):
		code, hint = fault.NoSpace, "end other sandboxes, ask for less memory or fewer CPUs, or raise the namespace's ResourceQuota"
	case says("failed quota"):
		code, hint = fault.Invalid, "give the sandbox a memory and a CPU limit, or the namespace a LimitRange with defaults"
	case says("RuntimeClass"):
		code, hint = fault.Invalid, "kubectl get runtimeclasses lists those that there are"
	case apierrors.IsUnauthorized(err):
		code, hint = fault.Denied, "log in to the cluster again"
	case apierrors.IsForbidden(err) && says("cannot "):
		code, hint = fault.Denied, "the account needs the Role in deploy/rbac.yaml, in that namespace"
	case apierrors.IsNotFound(err) && says("namespaces"):
		code, hint = fault.Invalid, "create the namespace, or name another"
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		code, hint = fault.Denied, "change the sandbox's settings, or use a namespace whose rules allow them"
	}
	return fault.New(code, "cannot %s: %w", doing, err).WithHint("%s", hint)
}
