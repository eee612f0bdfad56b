//go:build box

package kubernetes

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestAPodThatCannotStartSaysWhy(t *testing.T) {
	for name, try := range map[string]func(*world){
		"image": func(w *world) {
			w.refused("--image localhost/missing:1", "cannot get the image localhost/missing:1", "connection refused", "pull secret")
		},
		"no shell": func(w *world) {
			w.refused("--image "+w.image("FROM "+busybox+"\nRUN rm /bin/sh"), `"sh"`, "the image needs sh")
		},
		"no cat": func(w *world) {
			w.refused("--image "+w.image("FROM "+python+"\nRUN rm /bin/cat && ln -sf bash /bin/sh"), "cat: command not found", "the image needs sh, cat")
		},
		"workdir": func(w *world) { w.refused("--workdir /missing", "has no folder /missing") },
		"scheduling": func(w *world) {
			w.refused("--memory 900G", "no node can take the pod", "Insufficient memory")
		},
		"handler": func(w *world) {
			w.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: absent}`, w.namespace)
			w.refused("--runtime "+w.namespace, `no runtime for "absent"`)
		},
		"admission": func(w *world) {
			w.refused("--runtime absent", `RuntimeClass "absent" not found`, "kubectl get runtimeclasses")
			w.refused("--namespace absent", `namespaces "absent" not found`, "create the namespace")
			w.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: small, namespace: %s}, spec: {hard: {limits.memory: 100Mi}}}`, w.namespace)
			expect.Eventually(w, "the quota counts", func() bool { return w.kubectl("get", "quota", "small", "-o", "jsonpath={.status.used}") != "" })
			w.refused("--memory 200M", "exceeded quota: small", "ResourceQuota")
			w.refused("", "must specify limits.memory", "give the sandbox a memory")
		},
		"rights": func(w *world) {
			config := w.kubectl("config", "view", "--raw")
			w.env = append(w.env, "KUBECONFIG="+w.write("kubeconfig", strings.Replace(config, "    client-certificate:", "    as: stranger\n    client-certificate:", 1)))
			w.refused("", `"stranger" cannot create resource "pods"`, "deploy/rbac.yaml")
			w.write("kubeconfig", strings.Replace(config, ":6443", ":1", 1))
			w.refused("", "does not answer", "connection refused")
		},
	} {
		t.Run(name, func(t *testing.T) { try(newWorld(t)) })
	}
}

// A mesh's proxy would share the sandbox's loopback, and lead out of it.
func TestAPodThatAdmissionAddsToIsRefused(t *testing.T) {
	w := newWorld(t)
	const inject = `[{"op": "copy", "from": "/spec/containers/0", "path": "/spec/containers/-"}, {"op": "replace", "path": "/spec/containers/1/name", "value": "mesh"}]`
	server := httptest.NewTLSServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		_ = json.NewDecoder(r.Body).Decode(&review)
		reply.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(reply, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": true, "patchType": "JSONPatch", "patch": %q}}`,
			review.Request.UID, base64.StdEncoding.EncodeToString([]byte(inject)))
	}))
	defer server.Close()
	w.apply(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: %[1]s}, webhooks: [{
  name: mesh.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %[2]q, caBundle: %[3]q},
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}]}`,
		w.namespace, server.URL, base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	expect.Eventually(w, "the webhook is called", func() bool {
		out, _ := try("", "kubectl", "run", "--namespace", w.namespace, "--dry-run=server", "plain", "--image", busybox)
		return strings.Contains(out, `"mesh"`)
	})
	w.refused("", "the container mesh", "exempt the namespace")
}
