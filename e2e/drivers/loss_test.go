package drivers

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

const token = "token-of-the-drivers-suite-0123456789abcdef"

// during does something to a sandbox in the middle of a call, and returns the call's error.
func (w *world) during(sb *redoubt.Sandbox, line string, act func()) error {
	started, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := sb.Run(w.Context(), redoubt.Command{Line: line + "; echo; sleep 600", RunOptions: redoubt.RunOptions{Stdout: signaller{sync.OnceFunc(func() { close(started) })}}})
		ended <- err
	}()
	select {
	case <-started:
		act()
	case err := <-ended:
		w.Fatal("it ended too early: ", err)
	}
	return <-ended
}

type signaller struct{ signal func() }

func (s signaller) Write(data []byte) (int, error) { s.signal(); return len(data), nil }

func TestAContainerIsDeletedInTheMiddleOfACall(t *testing.T) {
	onContainers(t, func(w *world) {
		service := w.server("service")
		sb := w.open(redoubt.Options{Image: os.Getenv("REDOUBT_TEST_BED_IMAGE"), Workdir: "/testbed", HostPorts: []int{service}})
		w.py(sb, "kept = 1")
		durable := w.checkpoint(sb, true)
		w.py(sb, "kept = 2")
		w.sh(sb, "echo saved >saved.txt; rm calc.py")
		err := w.during(sb, "echo unsaved >unsaved.txt", func() { w.remove(w.enforced(sb).Container) })
		w.refused(err, "was lost, as its container has ended", "runs again from checkpoint", "variables are those of checkpoint "+durable)
		expect.Equal(w, errors.Is(err, redoubt.ErrUnreachable), true)
		expect.Equal(w, w.sh(sb, "cat saved.txt; test ! -e unsaved.txt -a ! -e calc.py"), "saved")
		expect.Equal(w, w.py(sb, fetch+fmt.Sprintf("kept, direct('127.0.0.1', %d)", service)), "(1, 'service')")
		w.restore(sb, durable)
		w.sh(sb, "test -e calc.py -a ! -e saved.txt")
	})
}

// detour puts a relay between the world and its engine or cluster, and returns what cuts the connections of the moment.
func (w *world) detour() (cut func()) {
	network, address, target := "unix", w.root+"/engine", strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	if w.driver == "kubernetes" {
		network, address = "tcp", "127.0.0.1:0"
	}
	listener, err := net.Listen(network, address)
	expect.OK(w, err)
	w.Cleanup(func() { _ = listener.Close() })
	if w.driver == "kubernetes" {
		config := w.tool("kubectl", "config", "view", "--raw", "--flatten")
		target = regexp.MustCompile(`server: https://(\S+)`).FindStringSubmatch(config)[1]
		w.write("../kubeconfig", strings.ReplaceAll(config, target, listener.Addr().String()))
		w.export("KUBECONFIG=" + w.root + "/kubeconfig")
	} else {
		w.export("DOCKER_HOST=unix://" + address)
	}
	var open sync.Map
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial(network, target)
			if err != nil {
				_ = near.Close()
				continue
			}
			open.Store(near, far)
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
		}
	}()
	return func() {
		for near := range open.Range {
			_ = near.(net.Conn).Close()
		}
	}
}

func TestABrokenConnectionEndsNoSession(t *testing.T) {
	onContainers(t, func(w *world) {
		cut := w.detour()
		var sb *redoubt.Sandbox
		if w.driver == "docker" { // one of each kind of owner
			sb, _ = w.create(w.serve(), redoubt.CreateOptions{})
			defer sb.Close()
		} else {
			sb = w.open(redoubt.Options{})
		}
		w.py(sb, "numbers = (i for i in range(9)); next(numbers)")
		before := w.checkpoint(sb, false)
		_, err := sb.Start(w.Context(), redoubt.Command{Line: "printf inside >page; exec python3 -m http.server --bind 127.0.0.1 8123"})
		expect.OK(w, err)
		address, err := sb.Publish(w.Context(), 8123, 0)
		expect.OK(w, err)
		w.refused(w.during(sb, "echo unsaved >unsaved.txt", cut), "was made again")
		expect.Equal(w, w.py(sb, "next(numbers), next(numbers)")+w.sh(sb, "cat unsaved.txt"), "(1, 2)unsaved")
		expect.Eventually(w, "the published port answers", func() bool { return w.get(address) == "inside" })
		w.restore(sb, before)
		expect.Equal(w, w.py(sb, "next(numbers)"), "1")
	})
}

type gateway struct {
	*redoubt.Client
	kill func()
}

func (w *world) serve(args ...string) gateway {
	expect.OK(w, os.WriteFile(w.root+"/token", []byte(token), 0o600))
	cmd := exec.Command(w.bin, append([]string{"serve", "--listen", "127.0.0.1:0", "--token-file", w.root + "/token"}, args...)...)
	cmd.Dir = w.dir
	process, err := testmain.StartGateway(cmd)
	expect.OK(w, err)
	g := gateway{kill: func() { expect.OK(w, process.End(syscall.SIGKILL)) }}
	w.Cleanup(func() {
		if g.kill(); w.Failed() {
			w.Log(process.Log.String())
		}
	})
	g.Client, err = redoubt.Connect(w.Context(), process.URL, &redoubt.ConnectOptions{Token: token, OnNotice: w.options(redoubt.Options{}).OnNotice})
	expect.OK(w, err)
	w.Cleanup(func() { _ = g.Close() })
	return g
}

func (w *world) create(g gateway, o redoubt.CreateOptions) (sb *redoubt.Sandbox, container string) {
	w.Helper()
	o.Options = w.options(o.Options)
	sb, err := g.Create(w.Context(), o)
	expect.OK(w, err)
	return sb, w.enforced(sb).Container
}

func (w *world) named(g gateway, name string) *redoubt.Sandbox {
	w.Helper()
	sb, err := g.Get(w.Context(), name)
	expect.OK(w, err)
	return sb
}

func TestAGatewayThatStartsAgainReconciles(t *testing.T) {
	onContainers(t, func(w *world) {
		ctx := w.Context()
		stranger := newWorld(w.T, w.driver).open(redoubt.Options{})
		neighbour := w.open(redoubt.Options{}) // of the same state folder, and no gateway's
		g := w.serve()
		living, livingIn := w.create(g, redoubt.CreateOptions{Name: "living"})
		lost, lostIn := w.create(g, redoubt.CreateOptions{Name: "lost", Options: redoubt.Options{Workspace: w.dir}})
		forgotten, forgottenIn := w.create(g, redoubt.CreateOptions{Name: "forgotten"})
		w.py(living, "numbers = (i for i in range(9)); next(numbers)")
		w.py(lost, "kept = open('kept.txt', 'w', 1).write('kept\\n')")
		w.checkpoint(lost, true)
		_, expiringIn := w.create(g, redoubt.CreateOptions{Name: "expiring", TTL: 4 * time.Second})

		g.kill()
		w.remove(lostIn)
		expect.OK(w, os.RemoveAll(w.root+"/state/sandboxes/"+forgotten.Info().ID))
		expect.Eventually(w, "it has expired with no gateway", func() bool { return w.state(expiringIn) != "running" })
		expect.Equal(w, w.state(forgottenIn), "running")

		g = w.serve()
		living, lost = w.named(g, "living"), w.named(g, "lost")
		expect.Equal(w, w.enforced(living).Container, livingIn)
		expect.Equal(w, w.py(living, "next(numbers)"), "1")
		expect.Equal(w, w.py(lost, "kept, open('kept.txt').read()"), `(5, 'kept\n')`)
		status, err := lost.Status(ctx)
		expect.OK(w, err)
		expect.Contains(w, strings.Join(status.Warnings, "\n"), "ended unsaved", "variables are those of checkpoint")
		expect.Eventually(w, "the orphans are removed", func() bool { return w.state(forgottenIn) == "gone" && w.state(expiringIn) == "gone" })
		for _, other := range []*redoubt.Sandbox{stranger, neighbour} {
			expect.Equal(w, w.state(w.enforced(other).Container), "running")
		}

		w.py(living, "del numbers; n = open('scratch.txt', 'w', 1).write('mine\\n')")
		_, err = living.Stop(ctx)
		expect.OK(w, err)
		expect.Eventually(w, "its container is removed", func() bool { return w.state(livingIn) == "gone" })
		_, err = living.Resume(ctx)
		expect.OK(w, err)
		expect.Equal(w, w.py(living, "n, open('scratch.txt').read()"), `(5, 'mine\n')`)
		for _, name := range []string{"living", "lost", "forgotten", "expiring"} {
			expect.OK(w, w.named(g, name).Destroy(ctx, false))
		}
		expect.Equal(w, w.read("kept.txt"), "kept\n")
	})
}

func TestANamedForkOutlivesItsGatewayAndItsStop(t *testing.T) {
	on(t, func(w *world) {
		ctx := w.Context()
		w.write("a.txt", "a\n")
		g := w.serve(w.flags()...)
		w.tool(w.bin, "sandbox", "create", "--name", "parent")
		expect.Equal(w, w.enforced(w.named(g, "parent")).Driver, w.driver)
		w.py(w.named(g, "parent"), "n = 1")
		w.tool(w.bin, "sandbox", "fork", "parent", "--name", "child")
		w.py(w.named(g, "child"), "n += open('b.txt', 'w', 1).write('b\\n')")
		g.kill()
		g = w.serve()
		parent, child := w.named(g, "parent"), w.named(g, "child")
		expect.Equal(w, w.py(child, "n"), "3")
		_, err := child.Stop(ctx)
		expect.OK(w, err)
		_, err = child.Resume(ctx)
		expect.OK(w, err)
		expect.Equal(w, w.py(child, "n")+w.sh(child, "cat a.txt b.txt; pwd"), "3a\nb\n"+w.dir)
		expect.Equal(w, w.read("b.txt"), "missing")
		expect.OK(w, parent.Call(ctx, "sandbox.merge", map[string]string{"fork": "child"}, nil))
		expect.OK(w, errors.Join(child.Destroy(ctx, false), parent.Destroy(ctx, true)))
		expect.Equal(w, w.read("b.txt"), "b\n")
	}, "docker")
}

func TestAKilledOwnerLeavesNoPodAndItsSavedWork(t *testing.T) {
	on(t, func(w *world) {
		w.export("OWNER=$(echo $$ | tee " + w.root + "/pid)")
		sb := w.open(redoubt.Options{Workspace: w.dir})
		w.sh(sb, "echo work >work.txt")
		w.checkpoint(sb, false)
		w.tool("sh", "-c", "kill -9 "+w.read("../pid"))
		w.export()
		expect.Eventually(w, "the next sandbox has cleared up", func() bool {
			expect.OK(w, w.open(redoubt.Options{Driver: "docker"}).Close())
			return w.state(w.enforced(sb).Container) == "gone"
		})
		w.tool(w.bin, "restore", w.stranded())
		expect.Equal(w, w.read("work.txt"), "work\n")
	}, "kubernetes")
}
