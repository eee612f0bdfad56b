// Package drivers is the conformance suite: what a sandbox does on every driver, and how
// state moves between them. It tests the local driver, or those that REDOUBT_TEST_DRIVERS names.
package drivers

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

var (
	program string
	drivers = strings.Split(cmp.Or(os.Getenv("REDOUBT_TEST_DRIVERS"), "local"), ",")
)

func TestMain(m *testing.M) {
	testmain.Run(func(bin string) int {
		program = filepath.Join(bin, "redoubt")
		return m.Run()
	}, testmain.Redoubt, testmain.Redoubtd)
}

// world is a user with a home, a state folder and a project.
type world struct {
	*testing.T
	driver         string
	root, dir, bin string

	mu      sync.Mutex
	notices []string
}

// on runs a test for each driver under test, or for those of them that are named.
func on(t *testing.T, test func(*world), only ...string) {
	t.Parallel()
	for _, driver := range drivers {
		// Who the caller is matters to a container only through the files, and pods are slow.
		if driver != "local" && testmain.Again() && t.Name() != "TestConformance" {
			continue
		}
		if len(only) == 0 || slices.Contains(only, driver) {
			t.Run(driver, func(t *testing.T) {
				t.Parallel()
				test(newWorld(t, driver))
			})
		}
	}
}

func onContainers(t *testing.T, test func(*world)) { on(t, test, "docker", "kubernetes") }

func newWorld(t *testing.T, driver string) *world {
	if driver != "local" && os.Getenv("REDOUBT_TEST_BOX") == "" {
		t.Fatal("the container drivers are tested only in the box: run make test-drivers")
	}
	root, err := os.MkdirTemp("", "drivers")
	w := &world{T: t, driver: driver, root: root, dir: root + "/project", bin: root + "/redoubt"}
	expect.OK(w, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	expect.OK(w, cmp.Or(os.Mkdir(w.dir, 0o755), os.Mkdir(root+"/home", 0o755)))
	w.export()
	return w
}

// export gives the world's processes these variables too. The Go client passes on only its own.
func (w *world) export(pairs ...string) {
	pairs = append(pairs, "HOME="+w.root+"/home", "REDOUBT_HOME="+w.root+"/state", "XDG_CONFIG_HOME=", "PATH=/usr/bin:/bin", "REDOUBT_TOKEN=")
	script := "#!/bin/sh\nexport " + strings.Join(pairs, " ") + "\nexec " + program + ` "$@"` + "\n"
	// By another process: a fork of this one could still have it open for writing as it is run.
	w.tool("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, w.bin, script)
}

func (w *world) refused(err error, parts ...string) {
	if w.Helper(); err == nil {
		w.Fatalf("no error, want %q", parts)
	}
	expect.Contains(w, err.Error(), parts...)
}

func (w *world) write(name, text string) {
	name = filepath.Join(w.dir, name)
	expect.OK(w, cmp.Or(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)))
}

// read returns a file of the project's, or "missing".
func (w *world) read(name string) string {
	data, err := os.ReadFile(filepath.Join(w.dir, name))
	if err != nil {
		return "missing"
	}
	return string(data)
}

func (w *world) try(name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = w.dir, append(os.Environ(), "HOME="+w.root+"/home")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (w *world) tool(name string, args ...string) string {
	w.Helper()
	out, err := w.try(name, args...)
	if err != nil {
		w.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return out
}

// flags choose the world's driver.
func (w *world) flags() []string {
	if w.driver == "local" {
		return nil
	}
	return []string{"--driver", w.driver, "--image", os.Getenv("REDOUBT_TEST_IMAGE")}
}

// options fills in the world's driver, unless another is named.
func (w *world) options(o redoubt.Options) redoubt.Options {
	if o.Driver = cmp.Or(o.Driver, w.driver); o.Driver != "local" {
		o.Image = cmp.Or(o.Image, os.Getenv("REDOUBT_TEST_IMAGE"))
	}
	o.Binary, o.OnNotice = w.bin, func(n redoubt.Notice) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.notices = append(w.notices, n.Message)
	}
	return o
}

func (w *world) told() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.notices, "\n")
}

func (w *world) open(o redoubt.Options) *redoubt.Sandbox {
	w.Helper()
	sb, err := redoubt.Open(w.Context(), w.options(o))
	expect.OK(w, err)
	w.Cleanup(func() { _ = sb.Close() })
	return sb
}

func (w *world) run(sb *redoubt.Sandbox, line string) *redoubt.Result {
	w.Helper()
	r, err := sb.Run(w.Context(), redoubt.Command{Line: line})
	expect.OK(w, err)
	return r
}

// sh returns the output of a command that must succeed.
func (w *world) sh(sb *redoubt.Sandbox, line string) string {
	w.Helper()
	r := w.run(sb, line)
	if r.ExitCode != 0 {
		w.Fatalf("%s: status %d\n%s%s", line, r.ExitCode, r.Stdout, r.Stderr)
	}
	return strings.TrimSpace(r.Stdout)
}

// py returns the value of a cell that must succeed.
func (w *world) py(sb *redoubt.Sandbox, code string) string {
	w.Helper()
	cell, err := sb.Python("").Run(w.Context(), code, nil)
	if expect.OK(w, err); cell.Exception != nil {
		w.Fatalf("%s: %+v", code, *cell.Exception)
	}
	return cell.Value
}

func (w *world) checkpoint(sb *redoubt.Sandbox, durable bool) string {
	w.Helper()
	cp, err := sb.CheckpointWith(w.Context(), redoubt.CheckpointOptions{Durable: durable})
	expect.OK(w, err)
	return cp.ID
}

func (w *world) restore(sb *redoubt.Sandbox, id string) redoubt.Restored {
	w.Helper()
	r, err := sb.Restore(w.Context(), id, nil)
	expect.OK(w, err)
	return r
}

func (w *world) enforced(sb *redoubt.Sandbox) (e struct{ Driver, Container string }) {
	expect.OK(w, json.Unmarshal(sb.Info().Enforced, &e))
	return e
}

// remove is what an operator or an eviction does.
func (w *world) remove(container string) {
	if namespace, pod, _ := strings.Cut(container, "/"); w.driver == "kubernetes" {
		w.tool("kubectl", "delete", "pod", "--namespace", namespace, pod, "--grace-period=1", "--wait=false")
	} else {
		w.tool("docker", "rm", "--force", container)
	}
}

// state returns "running", "ended" or "gone".
func (w *world) state(container string) string {
	var out string
	var err error
	if namespace, pod, _ := strings.Cut(container, "/"); w.driver == "kubernetes" {
		out, err = w.try("kubectl", "get", "pod", "--namespace", namespace, pod, "--output", "jsonpath={.status.phase}{.metadata.deletionTimestamp}")
	} else {
		out, err = w.try("docker", "inspect", "--format", "{{.State.Status}}", container)
	}
	switch out = strings.ToLower(strings.TrimSpace(out)); {
	case err != nil && (strings.Contains(out, "not found") || strings.Contains(out, "no such")):
		return "gone"
	case err != nil:
		w.Fatalf("%v: %s", err, out)
	case out == "running":
		return out
	}
	return "ended"
}
