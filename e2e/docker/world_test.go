//go:build box

// Package docker tests that driver and its contained guest, mostly below the engine, on the Docker of .ci/box.
package docker

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/docker"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	busybox = "localhost/busybox:1"
	python  = "localhost/python:1"
	testbed = "localhost/testbed:1"
	// boxAddress is one that only the box has, and that is not the loopback.
	boxAddress = "10.77.0.1"
)

var bin string

func TestMain(m *testing.M) {
	if os.Getenv("REDOUBT_TEST_BOX") == "" {
		fmt.Fprintln(os.Stderr, "these tests run only on the engine of .ci/box: use make test-drivers")
		os.Exit(1)
	}
	testmain.Run(func(dir string) int {
		if os.Geteuid() != 0 && flag.Lookup("test.run").Value.String() == "" {
			_ = flag.Set("test.run", "Caller|Covers") // to the rest, it makes no difference who calls
		}
		_ = flag.Set("test.parallel", "4") // they mostly wait
		home, err := os.MkdirTemp("", "docker-home-")
		if err != nil || os.Setenv("HOME", home) != nil || os.Setenv("REDOUBT_HOME", home+"/state") != nil {
			return 1
		}
		defer os.RemoveAll(home)
		bin = dir
		return m.Run()
	}, testmain.Redoubt, testmain.Redoubtd)
}

// world is a home, a workspace and a state folder, and an owner of containers.
type world struct {
	*testing.T
	root, dir string
	driver    driver.Containers
	spec      driver.Spec
}

func newWorld(t *testing.T, image string) *world {
	t.Parallel()
	root, err := os.MkdirTemp("", "docker-") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	w := &world{T: t, root: root, dir: root + "/home/project", driver: docker.New(bin + "/redoubt")}
	w.write("README", "hello\n")
	p := policy.Default()
	p.Workspace, p.Container = w.dir, policy.Container{Driver: policy.Docker, Image: image}
	w.spec = driver.Spec{Policy: p, StateDir: root + "/state", Mark: driver.Mark{Owner: rand.Text()}, Host: view.Host{
		Env: policy.Environ{"HOME": root + "/home", "PATH": "/the/callers/own", "TOKEN": "dummy", "TERM": "dumb"},
		Cwd: w.dir, Own: []string{root + "/state"}, Homes: root + "/state/homes", Lasting: true, Python: &view.PythonRequest{},
	}}
	t.Cleanup(func() {
		_, _ = w.driver.Sweep(context.Background(), p.Container, w.spec.Mark.Owner, func(string) bool { return false })
	})
	return w
}

// write takes a path from the workspace.
func (w *world) write(name, text string) {
	w.Helper()
	name = filepath.Join(w.dir, name)
	expect.OK(w, os.MkdirAll(filepath.Dir(name), 0o755))
	expect.OK(w, os.WriteFile(name, []byte(text), 0o644))
}

func (w *world) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(w.dir, name))
	return string(data)
}

func (w *world) docker(args ...string) string {
	w.Helper()
	out, err := exec.Command("docker", args...).CombinedOutput()
	if err != nil {
		w.Fatalf("docker %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (w *world) containers() []string {
	return strings.Fields(w.docker("ps", "-aq", "--no-trunc", "--filter", "label=redoubt.owner="+w.spec.Mark.Owner))
}

func (w *world) try() (driver.Guest, error) {
	w.spec.Mark.Name = rand.Text()
	return w.driver.Start(w.Context(), w.spec)
}

// refused wants a start to fail with those words in its message or its hint.
func (w *world) refused(words ...string) {
	w.Helper()
	g, err := w.try()
	if err == nil {
		_ = g.Close()
		w.Fatalf("it started, and should have said %q", words)
	}
	for _, word := range words {
		if said := err.Error() + "; " + fault.From(err).Hint; !strings.Contains(said, word) {
			w.Errorf("the refusal lacks %q: %s", word, said)
		}
	}
}

type sandbox struct {
	*world
	driver.Guest
}

func (w *world) start() sandbox {
	w.Helper()
	g, err := w.try()
	expect.OK(w, err)
	w.Cleanup(func() { _ = g.Close() })
	v := g.View()
	_, err = wire.Configure.Do(w.Context(), g.Conn(), wire.Settings{
		Env: v.Environment().Pairs(), Workspace: wire.Text(v.Workspace), Python: wire.Text(v.Python.Executable),
	})
	expect.OK(w, err)
	return sandbox{w, g}
}

func (s sandbox) within(seconds float64, line string) wire.Outcome {
	s.Helper()
	out, err := wire.RunCommand.Do(s.Context(), s.Conn(), wire.Command{
		Command: wire.Text(line), Bounds: wire.Bounds{TimeoutS: &seconds, MaxOutput: wire.DefaultOutput},
	})
	expect.OK(s, s.Explain(err))
	return out
}

func (s sandbox) sh(line string) wire.Outcome { s.Helper(); return s.within(120, line) }

func (s sandbox) prints(line, want string) {
	s.Helper()
	if out := s.sh(line); out.ExitCode != 0 || strings.TrimSpace(string(out.Stdout)) != want {
		s.Errorf("%s: status %d, %q, %q; want %q", line, out.ExitCode, out.Stdout, out.Stderr, want)
	}
}

func (s sandbox) fails(lines ...string) {
	s.Helper()
	for _, line := range lines {
		if out := s.sh(line); out.ExitCode == 0 || out.ExitCode == 127 {
			s.Errorf("%s: status %d, %q, %q; want a refusal", line, out.ExitCode, out.Stdout, out.Stderr)
		}
	}
}

func (s sandbox) cell(code string) string {
	s.Helper()
	out, err := wire.RunCell.Do(s.Context(), s.Conn(), wire.CellParams{
		Session: wire.DefaultSession, Code: code, Bounds: wire.Bounds{MaxOutput: wire.DefaultOutput},
	})
	if expect.OK(s, err); out.Error != nil {
		s.Fatalf("%s: %+v", code, out.Error)
	}
	return strings.TrimSpace(string(out.Stdout))
}

func (s sandbox) redial() error { return s.Guest.(driver.Redialer).Redial(s.Context()) }
