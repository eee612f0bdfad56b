//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// world is one user's scratch machine: a home with a project in it, Redoubt's
// state in its usual place, and a folder that nothing grants.
type world struct {
	t                             *testing.T
	root, home, ws, state, beyond string
	// dir and env are those of the commands that the world starts.
	dir string
	env []string
}

// newWorld also makes the test parallel.
func newWorld(t *testing.T) *world {
	t.Parallel()
	root, err := os.MkdirTemp("", "redoubt-test-")
	expect.OK(t, err)
	t.Cleanup(func() { removeAll(t, root) })
	root, err = filepath.EvalSymlinks(root)
	expect.OK(t, err)
	w := &world{t: t, root: root, home: root + "/home", ws: root + "/home/project", beyond: root + "/beyond"}
	w.state, w.dir = w.home+"/.local/state/redoubt", w.ws
	w.env = []string{"HOME=" + w.home, "PATH=" + bin + ":/usr/bin:/bin", "LANG=C.UTF-8", "TERM=xterm"}
	expect.OK(t, errors.Join(os.MkdirAll(w.ws, 0o755), os.Mkdir(w.beyond, 0o755)))
	return w
}

func removeAll(t *testing.T, dir string) {
	if err := lease.RemoveAll(dir); err != nil {
		t.Error(err)
	}
}

// with returns the same world, whose commands have more variables.
func (w *world) with(env ...string) *world {
	other := *w
	other.env = slices.Concat(w.env, env)
	return &other
}

// in returns the same world, whose commands start in another folder.
func (w *world) in(dir string) *world {
	other := *w
	other.dir = w.path(dir)
	return &other
}

// need puts programs on the world's PATH. One that is missing fails the test in
// CI, and elsewhere skips it.
func (w *world) need(programs ...string) {
	w.t.Helper()
	for _, program := range programs {
		found, err := exec.LookPath("/usr/bin/" + program)
		if err != nil {
			found, err = exec.LookPath(program)
		}
		if err != nil {
			testmain.Missing(w.t, program+" is not installed")
		}
		w.env[1] += ":" + filepath.Dir(found)
	}
}

// path expands ~/, and takes a relative name from the workspace.
func (w *world) path(name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return filepath.Join(w.home, rest)
	} else if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.ws, name)
}

// write makes a file and its folders. One that starts with #! is executable.
func (w *world) write(name, content string) {
	w.t.Helper()
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	expect.OK(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	// Or a child that another test forks meanwhile holds it open, and it is too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	expect.OK(w.t, os.WriteFile(w.path(name), []byte(content), mode))
}

func (w *world) wantFile(name, want string) {
	w.t.Helper()
	if got, err := os.ReadFile(w.path(name)); err != nil || string(got) != want {
		w.t.Errorf("%s holds %.200q (%v), want %.200q", name, got, err, want)
	}
}

func (w *world) exists(name string) bool {
	_, err := os.Lstat(w.path(name))
	return err == nil
}

func (w *world) wantAbsent(names ...string) {
	w.t.Helper()
	for _, name := range names {
		if w.exists(name) {
			w.t.Errorf("%s exists", name)
		}
	}
}

func (w *world) awaitFile(name string) {
	w.t.Helper()
	expect.Eventually(w.t, name+" exists", func() bool { return w.exists(name) })
}

// command prepares a program, which is killed if it outlasts the test or our patience.
func (w *world) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(w.t.Context(), expect.Patience)
	w.t.Cleanup(cancel)
	if program == "redoubt" || program == "probe" || program == "probe32" {
		program = filepath.Join(bin, program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.dir, w.env, time.Second
	return cmd
}

// process is a program in the background.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr testmain.Buffer
}

// launch starts cmd, and captures those of its outputs that are not set.
func (w *world) launch(cmd *exec.Cmd) *process {
	w.t.Helper()
	p := &process{Cmd: cmd, t: w.t}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	expect.OK(w.t, cmd.Start())
	w.t.Cleanup(func() { _ = cmd.Wait() })
	return p
}

func (p *process) wait() *result {
	_ = p.Wait()
	return &result{p.t, p.Args, p.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// start runs redoubt in the background.
func (w *world) start(args ...string) *process {
	w.t.Helper()
	return w.launch(w.command("redoubt", args...))
}

func (w *world) redoubt(args ...string) *result {
	w.t.Helper()
	return w.start(args...).wait()
}

func script(text string, flags []string) []string {
	return slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", text})
}

// sh runs a script in a sandbox. It stops at the first command that fails.
func (w *world) sh(text string, flags ...string) *result {
	w.t.Helper()
	return w.redoubt(script(text, flags)...)
}

// host runs a script outside any sandbox.
func (w *world) host(text string) *result {
	w.t.Helper()
	return w.launch(w.command("/bin/sh", "-ec", text)).wait()
}

// gitInit makes the workspace a repository with one commit of all that is in it.
func (w *world) gitInit() {
	w.t.Helper()
	w.need("git")
	w.write("~/.gitconfig", "[user]\n\tname = Test User\n\temail = user@example.com\n[init]\n\tdefaultBranch = main\n")
	w.host("git init -q; git add -A; git commit -q --allow-empty -m first").ok()
}

// result is how a program ended. Its methods assert, and can be chained.
type result struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

func (r *result) fail(format string, args ...any) {
	r.t.Helper()
	r.t.Fatalf("%.600q: "+format+"\nstatus: %d\nstdout: %.3000s\nstderr: %.3000s",
		slices.Concat([]any{r.args[1:]}, args, []any{r.status, r.stdout, r.stderr})...)
}

func (r *result) exits(status int) *result {
	r.t.Helper()
	if r.status != status {
		r.fail("want status %d", status)
	}
	return r
}

func (r *result) ok() *result {
	r.t.Helper()
	return r.exits(0)
}

// fails asserts that the command itself failed, and not Redoubt or the shell's search for it.
func (r *result) fails() *result {
	r.t.Helper()
	if r.status <= 0 || r.status >= 124 && r.status <= 127 {
		r.fail("want the command to fail")
	}
	return r
}

// refused asserts that Redoubt refused, and said these things.
func (r *result) refused(parts ...string) *result {
	r.t.Helper()
	return r.exits(125).says(parts...)
}

// prints asserts the whole of stdout.
func (r *result) prints(want string) *result {
	r.t.Helper()
	if r.stdout != want {
		r.fail("want stdout %.3000q", want)
	}
	return r
}

func (r *result) contains(stream, text string, parts []string) *result {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.fail("want %q in %s", part, stream)
		}
	}
	return r
}

// shows asserts parts of stdout.
func (r *result) shows(parts ...string) *result {
	r.t.Helper()
	return r.contains("stdout", r.stdout, parts)
}

// says asserts parts of stderr.
func (r *result) says(parts ...string) *result {
	r.t.Helper()
	return r.contains("stderr", r.stderr, parts)
}

// lacks asserts that neither stream has any of the parts.
func (r *result) lacks(parts ...string) *result {
	r.t.Helper()
	for _, part := range parts {
		if strings.Contains(r.stdout+r.stderr, part) {
			r.fail("want no %q", part)
		}
	}
	return r
}

// line returns stdout without its last newline.
func (r *result) line() string { return strings.TrimSuffix(r.stdout, "\n") }

// decode reads stdout as JSON.
func (r *result) decode(into any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), into); err != nil {
		r.fail("want JSON: %v", err)
	}
}
