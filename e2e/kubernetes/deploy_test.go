//go:build box

package kubernetes

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// deploy applies deploy/ as its manual says, with images of the box's and a volume for the cluster to bind.
func (w *world) deploy() {
	image := w.image("", "--build-arg", "BASE="+busybox, "--file", "../../deploy/Dockerfile", bin)
	w.must("", "docker", "tag", python, "localhost/redoubt-sandbox:latest")
	w.load("localhost/redoubt-sandbox:latest")

	volume := w.root + "/volume"
	expect.OK(w, os.Mkdir(volume, 0o700))
	expect.OK(w, os.Chown(volume, 65532, 65532))
	w.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {
  capacity: {storage: 60Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %q}, claimRef: {namespace: redoubt, name: state-redoubt-0}}}`, w.namespace, volume)

	expect.OK(w, os.CopyFS(w.root+"/deploy", os.DirFS("../../deploy")))
	name, tag, _ := strings.Cut(image, ":")
	expect.OK(w, os.WriteFile(w.dir+"/kustomization.yaml", fmt.Appendf(nil, "resources: [../deploy]\nimages: [{name: localhost/redoubt, newName: %s, newTag: %q}]\n", name, tag), 0o644))
	w.must("", "kubectl", "wait", "--for=delete", "--timeout=3m", "namespace/redoubt", "namespace/redoubt-sandboxes")
	if out := w.must("", "kubectl", "apply", "-k", w.dir); strings.Contains(out, "Warning") {
		w.Error(out)
	}
	w.Cleanup(func() {
		if w.Failed() {
			out, _ := try("", "sh", "-c", "kubectl -n redoubt logs redoubt-0; kubectl -n redoubt get events")
			w.Log(out)
		}
		w.must("", "kubectl", "delete", "--wait=false", "namespace/redoubt", "namespace/redoubt-sandboxes")
		w.must("", "kubectl", "--namespace", "redoubt", "delete", "--ignore-not-found", "statefulset/redoubt", "pod/redoubt-0")
	})
	w.must("", "kubectl", "--namespace", "redoubt", "create", "secret", "generic", "redoubt-token", "--from-literal", "token="+token)
}

// gatewayURL waits for the probes to pass.
func (w *world) gatewayURL() (url string) {
	expect.Eventually(w, "the gateway is ready", func() bool {
		out, _ := try("", "kubectl", "--namespace", "redoubt", "get", "pod/redoubt-0", "-o", `jsonpath={.status.podIP}:8080 {.status.conditions[?(@.type=="Ready")].status}`)
		address, ready := strings.CutSuffix(out, " True")
		url = "http://" + address
		return ready
	})
	return url
}

func TestTheGatewayDeployedInTheCluster(t *testing.T) {
	w := newWorld(t)
	w.deploy()
	sandboxes := &world{T: t, namespace: "redoubt-sandboxes"}
	url := w.gatewayURL()
	response, err := http.Get(url + "/sandboxes")
	expect.OK(w, err)
	response.Body.Close()
	expect.Equal(w, response.StatusCode, http.StatusUnauthorized)

	for request, want := range map[string]string{
		"create pods -n redoubt-sandboxes": "yes", "get secrets -n redoubt-sandboxes": "no",
		"create pods -n redoubt": "no", "get secrets -n redoubt": "no", "list nodes -A": "no",
	} {
		got, _ := try("", append(strings.Fields("kubectl auth can-i --as system:serviceaccount:redoubt:redoubt"), strings.Fields(request)...)...)
		expect.Equal(w, request+": "+got, request+": "+want)
	}

	var warm []string
	expect.Eventually(sandboxes, "the pool is full", func() bool { warm = sandboxes.pods(readyNames); return len(warm) == 2 })
	client := w.connect(url)
	for _, beyond := range []redoubt.Options{{Driver: "local"}, {Namespace: "redoubt"}, {Workspace: "/state"}, {Image: busybox}} {
		if _, err := client.Create(t.Context(), redoubt.CreateOptions{Options: beyond}); !strings.Contains(fmt.Sprint(err), "ceiling") {
			t.Errorf("%+v gave %v", beyond, err)
		}
	}
	sb := w.create(client, redoubt.CreateOptions{Name: "demo"})
	pod := w.sh(sb, "echo one >file; hostname")
	expect.Contains(w, strings.Join(warm, " "), pod)
	w.py(sb, "x = 1")
	saved, err := sb.Checkpoint(t.Context(), "saved")
	expect.OK(w, err)
	w.sh(sb, "echo two >file")
	w.py(sb, "x = 2")

	// Another pod takes the gateway's place, with nothing but the volume.
	w.must("", "kubectl", "--namespace", "redoubt", "delete", "pod/redoubt-0")
	sb, err = w.connect(w.gatewayURL()).Get(t.Context(), "demo")
	expect.OK(w, err)
	expect.Equal(w, w.sh(sb, "cat file; hostname")+w.py(sb, "x"), "two\n"+pod+"2")
	_, err = sb.Restore(t.Context(), saved.ID, nil)
	expect.OK(w, err)
	expect.Equal(w, w.sh(sb, "cat file")+w.py(sb, "x"), "one1")

	expect.OK(w, sb.Destroy(t.Context(), false))
	expect.Eventually(sandboxes, "only the new pool is left", func() bool {
		left := strings.Join(sandboxes.pods(names), " ")
		return len(strings.Fields(left)) == 2 && !strings.Contains(left, warm[0]) && !strings.Contains(left, warm[1])
	})
}
