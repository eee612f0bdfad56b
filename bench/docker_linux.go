package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	dockerImage = "localhost/python:1"
	// The targets are ratios to docker run, and to docker exec.
	dockerStartTarget, dockerCallTarget = 1.2, 1.0 / 20
)

// docker measures on the engine of .ci/box, and on no other.
func (l *lab) docker() error {
	if os.Getenv("REDOUBT_TEST_BOX") == "" {
		return errors.New("run this case under .ci/box, which starts an engine for it")
	}
	s := l.user.in(filepath.Join(l.user.home, "contained"), "docker")
	if err := l.user.plant(s.workspace, map[string]string{"greeting": "hello", ".env": "SECRET=1"}); err != nil {
		return err
	}
	s.env = []string{"DOCKER_HOST=" + os.Getenv("DOCKER_HOST")}
	peer := []string{"docker", "run", "--rm", "--volume", s.workspace + ":/w", "--workdir", "/w"}
	times, err := race{warmUps: 1, rounds: 11, pause: 300 * time.Millisecond}.run(
		s.greets("redoubt", "run", "--driver", "docker", "--image", dockerImage, "--no-checkpoint", "--", "cat", "greeting"),
		s.greets(slices.Concat(peer, []string{dockerImage, "cat", "greeting"})...),
		s.greets(slices.Concat(peer, []string{"--network", "none", dockerImage, "cat", "greeting"})...),
	)
	if err != nil {
		return err
	}
	const work = "Docker: `run --no-checkpoint`, from creating the container to removing it"
	l.report.compare(work, times[0], "`docker run --rm`", times[1], dockerStartTarget)
	l.report.compare(work, times[0], "`docker run --rm --network none`", times[2], noTarget)
	return l.dockerCommand(s)
}

// greets times a command that must print hello.
func (s *shell) greets(argv ...string) contender {
	return func() (time.Duration, error) {
		out, took, err := s.run(argv...)
		if err == nil && out != "hello" {
			err = fmt.Errorf("%s printed %q", strings.Join(argv, " "), out)
		}
		return took, err
	}
}

func (l *lab) dockerCommand(s *shell) (err error) {
	cmd := s.command("redoubt", "serve", "--listen", "127.0.0.1:0", "--driver", "docker", "--image", dockerImage)
	cmd.Env = append(cmd.Env, "REDOUBT_TOKEN="+benchToken)
	url, stop, err := startGateway(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	g := &idleGateway{l, strconv.Itoa(cmd.Process.Pid), url}
	var record struct{ ID string }
	if err := g.send(http.MethodPost, "/sandboxes", `{}`, &record); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.send(http.MethodDelete, "/sandboxes/"+record.ID, "", nil)) }()
	peer, _, err := s.run("docker", "run", "--detach", "--rm", "--network", "none", dockerImage, "sleep", "600")
	if err != nil {
		return err
	}
	defer func() {
		_, _, removed := s.run("docker", "rm", "--force", peer)
		err = errors.Join(err, removed)
	}()
	call := func() (time.Duration, error) {
		var reply struct {
			Result struct{ Data struct{ Stdout string } }
		}
		began := time.Now()
		err := g.send(http.MethodPost, "/sandboxes/"+record.ID+"/rpc",
			`{"jsonrpc": "2.0", "id": 1, "method": "shell.exec", "params": {"command": "test -d /.redoubt/programs && echo hello"}}`, &reply)
		if err == nil && reply.Result.Data.Stdout != "hello\n" {
			err = fmt.Errorf("the container printed %q", reply.Result.Data.Stdout)
		}
		return time.Since(began), err
	}
	times, err := race{warmUps: 5, rounds: 40}.run(call, s.greets("docker", "exec", peer, "sh", "-c", "test -d /tmp && echo hello"))
	if err == nil {
		l.report.compare("Docker: a command in a running sandbox, over HTTP", times[0], "`docker exec`", times[1], dockerCallTarget)
	}
	return err
}
