package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// requestTimeout bounds each request that is no stream.
const requestTimeout = 30 * time.Second

// cluster is the few requests that the driver makes.
type cluster struct {
	config *rest.Config
	client *rest.RESTClient
	// namespace is the kubeconfig's, or that of the pod that this process is in.
	namespace string
}

// ref names a pod.
type ref struct{ namespace, name string }

func (r ref) String() string { return r.namespace + "/" + r.name }

func parseRef(id string) ref {
	namespace, name, _ := strings.Cut(id, "/")
	return ref{namespace, name}
}

// All that client-go would log also comes back as an error.
var silence = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// loadCluster finds the cluster as kubectl does. It sends nothing.
func loadCluster() (*cluster, error) {
	silence()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // they write to the user's home
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fault.New(fault.Unsupported, "no Kubernetes cluster is named in %s, and this is no pod with a service account", strings.Join(rules.Precedence, " or ")).
			WithHint("set KUBECONFIG to a file with a current context")
	}
	c := &cluster{config: config}
	if err == nil {
		c.namespace, _, err = loader.Namespace()
	}
	if err == nil {
		configure(config)
		c.client, err = rest.RESTClientFor(config)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot use the kubeconfig: %w", err).WithHint("correct it, until kubectl get pods works")
	}
	return c, nil
}

func configure(config *rest.Config) {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Version: "v1"}
	scheme.AddUnversionedTypes(version, &meta.Status{})
	config.APIPath, config.GroupVersion = "/api", &version
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.WarningHandler = "redoubt", rest.NoWarnings{}
	config.QPS = -1 // the server shares itself out, and says when to come back
	if plugin := config.ExecProvider; plugin != nil {
		plugin.StdinUnavailable, plugin.StdinUnavailableMessage = true, "standard input is the sandbox's"
	}
}

func (c *cluster) namespaceFor(place policy.Container) string {
	return cmp.Or(place.Namespace, c.namespace)
}

func gone(err error) bool { return apierrors.IsNotFound(err) }

func (c *cluster) pods(verb, namespace string) *rest.Request {
	return c.client.Verb(verb).Namespace(namespace).Resource("pods").SetHeader("Content-Type", runtime.ContentTypeJSON)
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
		err = do(ctx, c.client.Patch(types.MergePatchType).Namespace(r.namespace).Resource("pods").Name(r.name).Body(body), &p)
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
		if err := do(ctx, request, &page); err != nil {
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
		if err := decoder.Decode(&change); err != nil {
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
	_ = do(ctx, c.client.Get().Namespace(r.namespace).Resource("events").Param("fieldSelector", "involvedObject.name="+r.name), &list)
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
		return fault.New(fault.Unreachable, "cannot %s: the cluster at %s does not answer: %w", doing, c.config.Host, err).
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
