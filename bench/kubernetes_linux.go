package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	podImage = "localhost/python:1"
	idlePods = 20
	// The targets are ratios to kubectl exec, and to a plain pod's becoming ready.
	podCallTarget, warmTarget = 1.0 / 20, 1.0 / 10
	// settle lets the pool refill and deleted pods go, so that no sample shares the machine with that.
	settle = 6 * time.Second
)

// podLab is a gateway whose sandboxes are pods, in a namespace of their own.
type podLab struct {
	*idleGateway
	shell     *shell
	namespace string
}

// kubernetes measures on the cluster of .ci/box, and on no other.
func (l *lab) kubernetes() (err error) {
	if os.Getenv("REDOUBT_TEST_BOX") == "" {
		return errors.New("run this case under .ci/box, which starts a cluster for it")
	}
	p := &podLab{shell: l.user.in(l.user.home, "pods"), namespace: filepath.Base(l.dir)}
	if _, err := p.kubectl("create", "namespace", p.namespace); err != nil {
		return err
	}
	defer func() {
		_, deleted := p.kubectl("delete", "namespace", p.namespace, "--wait=false")
		err = cmp.Or(err, deleted)
	}()
	config := filepath.Join(l.user.home, "pods")
	policy := fmt.Sprintf(`{"container": {"driver": "kubernetes", "namespace": %q, "image": %q}}`, p.namespace, podImage)
	if err := l.user.plant(config, map[string]string{"redoubt/policy.json": policy}); err != nil {
		return err
	}
	cmd := p.shell.command("redoubt", "serve", "--listen", "127.0.0.1:0", "--workspace", "", "--warm", "1")
	cmd.Env = append(cmd.Env, "REDOUBT_TOKEN="+benchToken, "XDG_CONFIG_HOME="+config, "KUBECONFIG="+os.Getenv("KUBECONFIG"))
	url, stop, err := startGateway(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	p.idleGateway = &idleGateway{l, strconv.Itoa(cmd.Process.Pid), url}
	for _, measure := range []func() error{p.creation, p.command, p.cost} {
		if err := measure(); err != nil {
			return err
		}
	}
	return nil
}

func (p *podLab) kubectl(args ...string) (string, error) {
	out, _, err := p.shell.run(append([]string{"kubectl", "--kubeconfig", os.Getenv("KUBECONFIG"), "--namespace", p.namespace}, args...)...)
	return out, err
}

// create returns a sandbox's id once it has run a command, and the name of its pod.
func (p *podLab) create(config string) (id, pod string, err error) {
	var record struct{ ID string }
	if err := p.send(http.MethodPost, "/sandboxes", config, &record); err != nil {
		return "", "", err
	}
	pod, err = p.exec(record.ID, "hostname")
	return record.ID, pod, err
}

func (p *podLab) exec(id, command string) (string, error) {
	var reply struct {
		Result struct{ Data struct{ Stdout string } }
	}
	call := fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "shell.exec", "params": {"command": %q}}`, command)
	err := p.send(http.MethodPost, "/sandboxes/"+id+"/rpc", call, &reply)
	if err == nil && reply.Result.Data.Stdout == "" {
		err = fmt.Errorf("%s printed nothing", command)
	}
	return strings.TrimSpace(reply.Result.Data.Stdout), err
}

func (p *podLab) destroy(id string) error {
	return p.send(http.MethodDelete, "/sandboxes/"+id, "", nil)
}

func (p *podLab) creation() error {
	sandbox := func(config string) contender {
		return func() (time.Duration, error) {
			began := time.Now()
			id, _, err := p.create(config)
			if took := time.Since(began); err == nil {
				return took, p.destroy(id)
			}
			return 0, err
		}
	}
	plain := func() (time.Duration, error) {
		if _, err := p.kubectl("run", "plain", "--image", podImage, "--restart", "Never", "--", "sleep", "600"); err != nil {
			return 0, err
		}
		began := time.Now() // which spares the peer the start of kubectl
		if _, err := p.kubectl("wait", "--for", "condition=Ready", "--timeout", "2m", "pod/plain"); err != nil {
			return 0, err
		}
		took := time.Since(began)
		_, err := p.kubectl("delete", "pod/plain", "--now")
		return took, err
	}
	// The pool's pods have no memory limit, so that one needs a pod of its own.
	times, err := race{rounds: 5, pause: settle}.run(sandbox(`{}`), sandbox(`{"memory": "1G"}`), plain)
	if err != nil {
		return err
	}
	p.report.compare("Kubernetes: a sandbox from the warm pool, to its first result", times[0], "a pod becoming ready", times[2], warmTarget)
	p.report.compare("Kubernetes: the same in a new pod", times[1], "a pod becoming ready", times[2], noTarget)
	return nil
}

func (p *podLab) command() error {
	id, pod, err := p.create(`{}`)
	if err != nil {
		return err
	}
	timed := func(run func() (string, error)) contender {
		return func() (time.Duration, error) {
			began := time.Now()
			out, err := run()
			if err == nil && out != "hello" {
				err = fmt.Errorf("echo printed %q", out)
			}
			return time.Since(began), err
		}
	}
	time.Sleep(settle)
	times, err := race{warmUps: 5, rounds: 40}.run(
		timed(func() (string, error) { return p.exec(id, "echo hello") }),
		timed(func() (string, error) { return p.kubectl("exec", pod, "-c", "sandbox", "--", "sh", "-c", "echo hello") }),
	)
	if err != nil {
		return err
	}
	p.report.compare("Kubernetes: a command in a running sandbox, over HTTP", times[0], "`kubectl exec`", times[1], podCallTarget)
	return p.destroy(id)
}

// cost is what each further idle sandbox takes of the gateway, and of a node.
func (p *podLab) cost() error {
	measure := func() (gateway, descriptors, pods int64) {
		time.Sleep(idleFor)
		open, _ := os.ReadDir("/proc/" + p.pid + "/fd")
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, process := range processes {
			if strings.Contains(readText(process+"/cgroup"), "/kubepods/") {
				pods += proportional(filepath.Base(process))
			}
		}
		return proportional(p.pid), int64(len(open)), pods
	}
	gateway, descriptors, pods := measure()
	var group errgroup.Group
	group.SetLimit(5)
	for range idlePods {
		group.Go(func() error {
			_, _, err := p.create(`{"lifecycle": {"ttl_seconds": 900}}`) // they go with the namespace
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	gatewayAfter, descriptorsAfter, podsAfter := measure()
	if podsAfter <= pods {
		return errors.New("cannot read the pods' memory in /proc")
	}
	before := cpuTicks(p.pid)
	time.Sleep(2 * idleFor)
	p.report.note("Each of %d idle sandboxes on Kubernetes takes %s and %s descriptors of the gateway's, and %s in its pod's processes (proportional set sizes). "+
		"In %v, the gateway used %v of CPU time.", idlePods, megabytes((gatewayAfter-gateway)/idlePods), figure(float64(descriptorsAfter-descriptors)/idlePods),
		megabytes((podsAfter-pods)/idlePods), 2*idleFor, time.Duration(cpuTicks(p.pid)-before)*clockTick)
	return nil
}
