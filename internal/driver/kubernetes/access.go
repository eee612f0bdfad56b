package kubernetes

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that kubectl still has
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// access is the way to a cluster, as the kubeconfig gave it at one time.
type access struct {
	config *rest.Config
	client *rest.RESTClient
	// context is the kubeconfig's, or "" in a pod.
	context string
	// namespace is that context's, or that of the pod that this process is in.
	namespace string
}

// All that client-go would log also comes back as an error.
var silence = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// loadCluster finds the cluster as kubectl does. It sends nothing.
func loadCluster() (c *cluster, err error) {
	silence()
	c = &cluster{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	c.rules.MigrationRules = nil // they write to the user's home
	c.stamp = stampOf(c.rules.Precedence)
	if c.known, err = loadAccess(c.rules, ""); err != nil {
		return nil, err
	}
	c.host, c.namespace = c.known.config.Host, c.known.namespace
	return c, nil
}

// access reads the kubeconfig again if that has changed, since a login puts a new token or certificate there.
// It keeps to the cluster that has the pods, whichever context has become the current one.
func (c *cluster) access() access {
	c.mu.Lock()
	defer c.mu.Unlock()
	if stamp := stampOf(c.rules.Precedence); stamp != c.stamp {
		c.stamp = stamp
		if fresh, err := loadAccess(c.rules, c.known.context); err == nil && fresh.config.Host == c.host {
			c.known = fresh
		}
	}
	return c.known
}

func stampOf(files []string) (stamp string) {
	for _, name := range files {
		if info, err := os.Stat(name); err == nil {
			stamp += fmt.Sprintln(info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp
}

// loadAccess takes the current context unless one is named.
func loadAccess(rules *clientcmd.ClientConfigLoadingRules, context string) (a access, err error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
	if a.config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return a, fault.New(fault.Unsupported, "no Kubernetes cluster is named in %s, and this is no pod with a service account", strings.Join(rules.Precedence, " or ")).
			WithHint("set KUBECONFIG to a file with a current context")
	}
	if a.context = context; context == "" {
		raw, _ := loader.RawConfig() // any error is in err too
		a.context = raw.CurrentContext
	}
	if err == nil {
		a.namespace, _, err = loader.Namespace()
	}
	if err == nil {
		configure(a.config)
		a.client, err = rest.RESTClientFor(a.config)
	}
	if err != nil {
		return a, fault.New(fault.Invalid, "cannot use the kubeconfig: %w", err).WithHint("correct it, until kubectl get pods works")
	}
	return a, nil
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
