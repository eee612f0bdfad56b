//go:build box

package kubernetes

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// listen serves HTTP on the node, where any pod can reach it, since this cluster ignores NetworkPolicy.
func (w *world) listen() (address string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }))
	listener, err := net.Listen("tcp", nodeAddress+":0")
	expect.OK(w, err)
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	w.Cleanup(server.Close)
	return listener.Addr().String()
}

func TestARestrictedPodWithItsLimitsAndNoWayOut(t *testing.T) {
	w := newWorld(t)
	_, err := try("", "kubectl", "run", "--namespace", w.namespace, "--dry-run=server", "plain", "--image", busybox)
	expect.Contains(w, fmt.Sprint(err), "violates PodSecurity")
	w.apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: runc}`, w.namespace)
	allowed, other := w.listen(), w.listen()
	client, _ := w.serve(python)
	sb := w.create(client, redoubt.CreateOptions{Options: redoubt.Options{Memory: 256 << 20, CPUs: 1.5, Runtime: w.namespace, Allow: []string{allowed}}})

	expect.Equal(w, strings.Join(w.pods(`{{.spec.runtimeClassName}} {{with index .spec.containers 0}}{{.resources.limits.memory}} {{.resources.limits.cpu}}{{end}}`), " "),
		w.namespace+" 268435456 1500m")
	expect.Equal(w, w.sh(sb, `id -u; stat -c %u .; grep -c 'CapBnd:.0*$' /proc/self/status; grep -c serviceaccount /proc/mounts; env | grep -c KUBERNETES`), "65534\n65534\n1\n0\n0")
	expect.Equal(w, w.sh(sb, `git init -q 2>/dev/null && git status --short && echo fine`), "fine")
	// No command can trace a program that it cannot read, such as a door that is starting.
	expect.Equal(w, w.sh(sb, `stat -c %a /.redoubt/programs/redoubt`), "111")

	direct := func(address string) string {
		return fmt.Sprintf(`python3 -c 'import http.client as h; c = h.HTTPConnection("%s", timeout=20); c.request("GET", "/"); print(c.getresponse().read())'`, address)
	}
	expect.Contains(w, w.kubectl("exec", w.pods(names)[0], "-c", "sandbox", "--", "sh", "-c", direct(other)), "reached")
	expect.Contains(w, w.sh(sb, direct(allowed)), "reached")
	if out := w.sh(sb, direct(other)); strings.Contains(out, "reached") || !strings.Contains(out, "Error") {
		t.Errorf("a command got past the policy: %s", out)
	}

	expect.OK(w, sb.Close())
	expect.Eventually(w, "the pod is gone", func() bool { return w.kubectl("get", "pods", "-o", "name") == "" })
}

func TestAWorkdirHasTheImagesUser(t *testing.T) {
	for name, c := range map[string]struct{ dockerfile, want string }{
		"named":    {"", "1234:1234 1234"},
		"numbered": {"USER 1234", "1234:1234 1234"},
		"root":     {"USER root\nRUN chown -R 0:0 /testbed", "65534:65534 65534"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			image := testbed
			if c.dockerfile != "" {
				image = w.image("FROM " + testbed + "\n" + c.dockerfile)
			}
			out, status := w.run("--image", image, "--workdir", "/testbed", "--", "sh", "-c",
				`sed -i 's/a - b/a + b/' calc.py && check && echo "$(id -u):$(id -g) $(stat -c %u .) $BED $PWD" "$(git status --short)"`)
			expect.Equal(w, status, 0)
			expect.Contains(w, out, c.want+" prepared /testbed  M calc.py")
			expect.Equal(w, len(w.pods(names)), 0)
		})
	}
}

func TestAWorkspaceBelowAClosedHome(t *testing.T) {
	w := newWorld(t)
	image := w.image("FROM " + busybox + "\nRUN mkdir -m 700 /home/me")
	// /home is this test's own only in a mount namespace.
	out, err := try("", append(append([]string{"unshare", "-m", "--propagation", "private", "env"}, w.env...), "sh", "-c",
		`mount -t tmpfs tmpfs /home && mkdir -p '/home/me/a $(b)' && cd '/home/me/a $(b)' && echo here >file && exec "$@"`, "sh",
		bin+"/redoubt", "run", "--driver", "kubernetes", "--namespace", w.namespace, "--image", image, "--", "sh", "-c", `cat "$PWD/file"; pwd`)...)
	expect.OK(w, err)
	expect.Contains(w, out, "here\n/home/me/a $(b)")
}

func TestThePoolHandsOutEachWarmPodOnce(t *testing.T) {
	w := newWorld(t)
	client, stop := w.serve(busybox, "--warm", "1")
	var used []string
	waiting := func() (name string) {
		expect.Eventually(w, "a pod is warm", func() bool {
			ready := slices.DeleteFunc(w.pods(readyNames), func(name string) bool { return slices.Contains(used, name) })
			if len(ready) != 1 {
				return false
			}
			// The pool has it once it is connected.
			name = ready[0]
			out, _ := try("", "kubectl", "exec", "--namespace", w.namespace, name, "-c", "sandbox", "--", "ps")
			return strings.Count(out, "programs/redoubt") > 1
		})
		used = append(used, name)
		return name
	}
	create := func(o redoubt.CreateOptions) (*redoubt.Sandbox, string) {
		sb := w.create(client, o)
		used = append(used, w.sh(sb, "hostname"))
		return sb, used[len(used)-1]
	}

	warm := waiting()
	other, pod := create(redoubt.CreateOptions{Options: redoubt.Options{Memory: 200 << 20}})
	if pod == warm {
		t.Error("a sandbox with a memory limit got a pod without one")
	}
	expect.OK(w, other.Close())
	kept, pod := create(redoubt.CreateOptions{Name: "kept", Options: redoubt.Options{Env: []string{"LATE=yes"}}})
	expect.Equal(w, pod, warm)
	expect.Equal(w, w.sh(kept, "echo $LATE"), "yes")

	deleted := waiting()
	w.kubectl("delete", "pod", deleted, "--wait=false")
	other, pod = create(redoubt.CreateOptions{})
	if pod == deleted || pod == warm {
		t.Errorf("it got the pod %s", pod)
	}
	expect.OK(w, other.Close())

	stop()
	expect.Equal(w, strings.Join(w.pods(names), " "), warm)
}

func TestTheSandboxImageBuilds(t *testing.T) {
	w := newWorld(t)
	image := "localhost/" + w.namespace + ":sandbox"
	w.must("", "make", "-C", "../..", "sandbox-image", "IMAGE="+image, "BUILD_FLAGS=--network none --build-arg PACKAGES= --build-arg BASE="+python)
	expect.Equal(w, w.must("", "docker", "run", "--rm", "--network", "none", image, "python3", "-c", "import os; print(os.environ['LANG'])"), "C.UTF-8")
}

func (w *world) write(name, text string) string {
	w.Helper()
	expect.OK(w, os.WriteFile(w.root+"/"+name, []byte(text), 0o600))
	return w.root + "/" + name
}
