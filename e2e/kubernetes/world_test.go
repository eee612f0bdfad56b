//go:build box

// Package kubernetes tests what is particular to that driver, and deploy/, on the cluster of .ci/box.
package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

const (
	busybox = "localhost/busybox:1"
	python  = "localhost/python:1"
	testbed = "localhost/testbed:1"
	// nodeAddress is the box's own, as pods see it.
	nodeAddress = "10.77.0.1"
	token       = "a-token-for-a-scratch-gateway"
)

var bin string

func TestMain(m *testing.M) {
	if os.Getenv("REDOUBT_TEST_BOX") == "" {
		fmt.Fprintln(os.Stderr, "these tests run only on the cluster of .ci/box: use make test-drivers")
		os.Exit(1)
	}
	testmain.Run(func(dir string) int {
		// Who the caller is makes no difference to a cluster, and only root can give it images.
		if os.Geteuid() != 0 {
			_ = flag.Set("test.run", "Restricted")
		}
		_ = flag.Set("test.parallel", "6") // they mostly wait
		bin = dir
		return m.Run()
	}, testmain.Redoubt, testmain.Redoubtd)
}

// world is a namespace at the level "restricted", and a home and a workspace beside it.
type world struct {
	*testing.T
	namespace, root, dir string
	env                  []string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, namespace: "test-" + strings.ToLower(rand.Text()[:10]), root: t.TempDir()}
	w.dir = filepath.Join(w.root, "project")
	expect.OK(w, os.Mkdir(w.dir, 0o755))
	w.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.root, "REDOUBT_HOME=" + w.root + "/state", "KUBECONFIG=" + os.Getenv("KUBECONFIG")}
	w.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, w.namespace)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(try("", "kubectl", "--namespace", w.namespace, "get", "pods,events"))
		}
	})
	return w
}

func try(input string, argv ...string) (string, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", argv, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

func (w *world) must(input string, argv ...string) string {
	w.Helper()
	out, err := try(input, argv...)
	expect.OK(w, err)
	return out
}

func (w *world) kubectl(args ...string) string {
	w.Helper()
	return w.must("", append([]string{"kubectl", "--namespace", w.namespace}, args...)...)
}

// apply creates objects for the length of the test.
func (w *world) apply(format string, args ...any) {
	w.Helper()
	manifest := "---\n" + fmt.Sprintf(format, args...) // or what starts with a brace is taken for JSON
	w.must(manifest, "kubectl", "create", "--validate=false", "-f", "-")
	w.Cleanup(func() { w.must(manifest, "kubectl", "delete", "--wait=false", "--ignore-not-found", "-f", "-") })
}

// pods lists those that are not being deleted, by a Go template for each.
func (w *world) pods(template string) []string {
	w.Helper()
	return strings.Fields(w.kubectl("get", "pods", "-o", `go-template={{range .items}}{{if not .metadata.deletionTimestamp}}`+template+` {{end}}{{end}}`))
}

const (
	names      = `{{.metadata.name}}`
	readyNames = `{{if eq .status.phase "Running"}}{{.metadata.name}}{{end}}`
)

// image builds one from a Dockerfile, and gives it to the cluster.
func (w *world) image(dockerfile string, args ...string) string {
	w.Helper()
	name := "localhost/" + w.namespace + ":" + strings.ToLower(rand.Text()[:6])
	if len(args) == 0 {
		args = []string{"-"}
	}
	w.must(dockerfile, append([]string{"docker", "build", "--quiet", "--network", "none", "--tag", name}, args...)...)
	w.load(name)
	return name
}

func (w *world) load(image string) {
	w.Helper()
	w.must("", "sh", "-c", `docker save "$0" | ctr --namespace k8s.io images import -`, image)
}

func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(bin, "redoubt"), args...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

// run is redoubt run in the namespace. Later flags win.
func (w *world) run(args ...string) (output string, status int) {
	w.Helper()
	out, err := w.command(append([]string{"run", "--driver", "kubernetes", "--namespace", w.namespace, "--image", busybox}, args...)...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return string(out), exit.ExitCode()
	}
	expect.OK(w, err)
	return string(out), 0
}

// refused checks that a run does not start, says why, and leaves no pod.
func (w *world) refused(flags string, parts ...string) {
	w.Helper()
	out, status := w.run(append(strings.Fields(flags), "--", "true")...)
	expect.Equal(w, status, 125)
	expect.Contains(w, out, parts...)
	expect.Equal(w, strings.Join(w.pods(names), " "), "")
}

// serve starts a gateway whose sandboxes are by default pods in the namespace.
func (w *world) serve(image string, flags ...string) (_ *redoubt.Client, stop func()) {
	w.Helper()
	config := filepath.Join(w.root, ".config/redoubt")
	expect.OK(w, os.MkdirAll(config, 0o755))
	expect.OK(w, os.WriteFile(config+"/policy.json", fmt.Appendf(nil, `{"container": {"driver": "kubernetes", "namespace": %q, "image": %q}}`, w.namespace, image), 0o644))
	cmd := w.command(append([]string{"serve", "--listen", "127.0.0.1:0", "--socket", "none", "--workspace", ""}, flags...)...)
	cmd.Env = append(cmd.Env, "REDOUBT_TOKEN="+token)
	g, err := testmain.StartGateway(cmd)
	expect.OK(w, err)
	stop = sync.OnceFunc(func() {
		if err := g.End(syscall.SIGTERM); err != nil || !cmd.ProcessState.Success() || w.Failed() {
			w.Errorf("the gateway ended with %v:\n%s", cmd.ProcessState, g.Log.String())
		}
	})
	w.Cleanup(stop)
	return w.connect(g.URL), stop
}

func (w *world) connect(url string) *redoubt.Client {
	w.Helper()
	client, err := redoubt.Connect(context.Background(), url, &redoubt.ConnectOptions{Token: token})
	expect.OK(w, err)
	w.Cleanup(func() { client.Close() })
	return client
}

func (w *world) create(client *redoubt.Client, o redoubt.CreateOptions) *redoubt.Sandbox {
	w.Helper()
	sb, err := client.Create(w.Context(), o)
	expect.OK(w, err)
	return sb
}

// sh returns all that a command printed.
func (w *world) sh(sb *redoubt.Sandbox, line string) string {
	w.Helper()
	result, err := sb.Run(w.Context(), redoubt.Shell("exec 2>&1; "+line))
	expect.OK(w, err)
	return strings.TrimSpace(result.Stdout)
}

func (w *world) py(sb *redoubt.Sandbox, code string) string {
	w.Helper()
	cell, err := sb.Python("").Run(w.Context(), code, nil)
	expect.OK(w, err)
	if cell.Exception != nil {
		w.Fatalf("%s raised %+v", code, cell.Exception)
	}
	return cell.Value
}
