//go:build linux

package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// machine is one user's scratch home, with a project and a state folder.
type machine struct {
	root, home, ws, state string
	env                   []string
}

func makeMachine() (*machine, error) {
	root, err := os.MkdirTemp("", "redoubt-test-")
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, err
	}
	m := &machine{root: root, home: root + "/home", ws: root + "/home/project", state: root + "/state"}
	m.env = []string{"HOME=" + m.home, "REDOUBT_HOME=" + m.state, "PATH=" + bin + ":/usr/bin:/bin", "LANG=C.UTF-8"}
	return m, os.MkdirAll(m.ws, 0o755)
}

// newMachine is for a test that starts, stops or kills gateways of its own. It makes the test parallel.
func newMachine(t *testing.T) *machine {
	t.Parallel()
	return scratchMachine(t)
}

func scratchMachine(t *testing.T) *machine {
	m, err := makeMachine()
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, m.remove()) })
	return m
}

// remove destroys the named sandboxes, which outlive their gateway, and then the files.
func (m *machine) remove() (err error) {
	if kept, _ := os.ReadDir(m.state + "/sandboxes"); slices.ContainsFunc(kept, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), "sb-") }) {
		var s *server
		if s, err = m.launch("--socket", "none"); err == nil {
			err = errors.Join(s.destroyAll(), s.End(syscall.SIGTERM))
		}
	}
	return errors.Join(err, lease.RemoveAll(m.root))
}

// command prepares redoubt, in the project.
func (m *machine) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(bin, "redoubt"), args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = m.ws, m.env, time.Second
	return cmd
}

// redoubt runs it to its end, and returns all that it wrote and its exit status.
func (m *machine) redoubt(t *testing.T, args ...string) (output string, status int) {
	ctx, cancel := context.WithTimeout(t.Context(), expect.Patience)
	defer cancel()
	cmd := m.command(ctx, args...)
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

// server is a running gateway.
type server struct {
	*machine
	*testmain.Gateway
	token string
}

// launch starts redoubt serve on a free port, with more flags.
func (m *machine) launch(flags ...string) (*server, error) {
	return m.launchCommand(m.command(context.Background(), slices.Concat([]string{"serve", "--listen", "127.0.0.1:0"}, flags)...))
}

// launchCommand starts a program that logs as redoubt serve does, and waits until it listens.
func (m *machine) launchCommand(cmd *exec.Cmd) (*server, error) {
	g, err := testmain.StartGateway(cmd)
	if err != nil {
		return nil, err
	}
	token, _ := os.ReadFile(m.state + "/gateway/token")
	return &server{m, g, strings.TrimSpace(string(token))}, nil
}

// serve starts a gateway that ends with the test, and returns its owner's client.
func (m *machine) serve(t *testing.T, flags ...string) *client {
	t.Helper()
	s, err := m.launch(flags...)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, s.End(syscall.SIGTERM)) })
	return s.client(t)
}

// serveTrusting is serve for pb server start, which asks its own user for no token.
func (m *machine) serveTrusting(t *testing.T) *client {
	t.Helper()
	cmd := m.command(context.Background(), "server", "start", "--port", "0")
	cmd.Args[0] = "pb"
	s, err := m.launchCommand(cmd)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, s.End(syscall.SIGTERM)) })
	return s.client(t)
}

func (s *server) destroyAll() error {
	c := s.client(nil)
	reply, err := c.try(context.Background(), http.MethodGet, "/sandboxes", nil)
	if err != nil {
		return err
	}
	for _, record := range reply.json().list("sandboxes") {
		_, failed := c.try(context.Background(), http.MethodDelete, "/sandboxes/"+record.text("id"), nil)
		err = errors.Join(err, failed)
	}
	return err
}

var shared struct {
	sync.Once
	*server
	err error
}

// sharedGateway returns a client of the gateway that tests share, and makes the test parallel.
// Such a test keeps to sandboxes of its own.
func sharedGateway(t *testing.T) *client {
	t.Parallel()
	shared.Do(func() {
		var m *machine
		if m, shared.err = makeMachine(); shared.err == nil {
			shared.server, shared.err = m.launch()
		}
	})
	expect.OK(t, shared.err)
	return shared.client(t)
}

func endShared() {
	if s := shared.server; s != nil {
		if err := errors.Join(s.destroyAll(), s.End(syscall.SIGTERM), s.remove()); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}
