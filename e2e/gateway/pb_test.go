//go:build linux

package gateway

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// pbUser runs the program under the name pb.
type pbUser struct {
	*machine
	t *testing.T
}

func (u pbUser) prepare(ctx context.Context, args ...string) *exec.Cmd {
	cmd := u.command(ctx, args...)
	cmd.Args[0] = "/anywhere/pb"
	return cmd
}

// exits checks pb's status, and returns its stdout and stderr.
func (u pbUser) exits(status int, args ...string) (stdout, stderr string) {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), expect.Patience)
	defer cancel()
	cmd := u.prepare(ctx, args...)
	var messages strings.Builder
	cmd.Stderr = &messages
	out, _ := cmd.Output()
	if got := cmd.ProcessState.ExitCode(); got != status {
		u.t.Fatalf("pb %q ended with %d, want %d\n%s%s", args, got, status, out, &messages)
	}
	return string(out), messages.String()
}

// prints checks that pb succeeds and that its stdout holds a text, and returns that.
func (u pbUser) prints(text string, args ...string) string {
	u.t.Helper()
	out, _ := u.exits(0, args...)
	if !strings.Contains(out, text) {
		u.t.Errorf("pb %q: %q is not in %.1000q", args, text, out)
	}
	return out
}

func (u pbUser) json(args ...string) value {
	u.t.Helper()
	return parse(u.t, u.prints("", args...))
}

func (u pbUser) refuses(text string, args ...string) {
	u.t.Helper()
	if _, messages := u.exits(1, args...); !strings.Contains(messages, text) {
		u.t.Errorf("pb %q: %q is not in %q", args, text, messages)
	}
}

// startServer also makes it the endpoint.
func (u pbUser) startServer(flags ...string) *client {
	s, err := u.launchCommand(u.prepare(context.Background(), append([]string{"server", "start", "--port", "0"}, flags...)...))
	expect.OK(u.t, err)
	u.t.Cleanup(func() { expect.OK(u.t, s.End(syscall.SIGTERM)) })
	u.env = append(u.env, "PB_ENDPOINT="+s.URL)
	return s.client(u.t)
}

// endOwnGateway ends the one that pb started, which would linger.
func (u pbUser) endOwnGateway() {
	text, err := os.ReadFile(u.state + "/gateway/lock")
	expect.OK(u.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	expect.OK(u.t, err)
	expect.OK(u.t, syscall.Kill(pid, syscall.SIGTERM))
	expect.Eventually(u.t, "the gateway has ended", func() bool {
		line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
		return len(line) == 0
	})
}

func TestPBAsAClient(t *testing.T) {
	u := pbUser{newMachine(t), t}
	expect.OK(t, os.WriteFile(u.home+"/policy.json", []byte(`{"env": ["FROM=the policy"]}`), 0o600))
	u.env = append(u.env, "REDOUBT_POLICY=../policy.json")
	c := u.startServer("--ui")
	expect.Eventually(t, "the link is printed", func() bool { return strings.Contains(c.Log.String(), "#key=") })
	_, key, _ := strings.Cut(c.Log.String(), c.URL+"/ui/#key=")
	key, _, _ = strings.Cut(key, "\n")
	c.get("/ui/api/state").want(http.StatusUnauthorized)
	c.as(key).get("/ui/api/state").want(http.StatusOK, "subjects")
	c.with("Authorization", "").get("/").want(http.StatusOK, "<title>Redoubt")

	u.prints("Written", "fs", "write", "a.txt", "--content", "one\ntwo")
	if got := u.prints("", "fs", "read", "a.txt"); got != "one\ntwo" {
		t.Errorf("got %q", got)
	}
	u.json("fs", "read", "a.txt", "--json").want("data.total_lines", 2)
	u.refuses("file not found", "fs", "read", "absent")
	u.refuses("content", "fs", "write", "a.txt")
	saved := strings.TrimSpace(strings.TrimPrefix(u.prints("", "checkpoint", "create", "--label", "mine"), "Checkpoint created:"))

	if out, messages := u.exits(3, "shell", "exec", "mkdir d; touch $(printf 'e\\033'); echo $FROM;", "printf end; echo no >&2; exit 3"); out != "the policy\nend" || messages != "no\n" {
		t.Errorf("got %q and %q", out, messages)
	}
	u.json("shell", "exec", "--stream=false", "--", "ls", "-d", "d").want("data.stdout", "d\n")
	u.exits(124, "shell", "exec", "sleep 60", "--timeout", "0.1")
	u.prints("a.txt\nd/\ne\\x1b\n", "fs", "list")
	u.prints(saved+"  mine", "checkpoint", "list")
	u.json("checkpoint", "list", "--json").want("data.checkpoints.0.id", saved)
	u.prints(saved, "checkpoint", "restore", "latest")
	u.json("fs", "list", ".", "--json").want("data.entries.0.name", "a.txt", "data.entries.1", nil)

	u.json("rpc", "fs.stat", "--params", `{"path": "a.txt"}`).want("data.size", 7)
	u.json("rpc", "fs.list", "--json").want("jsonrpc", "2.0", "result.data.entries.0.size", 7)
	u.prints("hi\n{", "rpc", "shell.exec", "--stream", "--params", `{"command": "echo hi"}`)
	u.prints(`"chunk":"hi"`, "rpc", "shell.exec", "--stream", "--json", "--params", `{"command": "echo hi"}`)
	u.refuses("not JSON", "rpc", "fs.list", "--params", "{")
	u.refuses("unknown primitive", "rpc", "no.such", "--stream")
	if out, _ := u.exits(1, "rpc", "no.such", "--json"); !strings.Contains(out, "-32601") {
		t.Errorf("got %s", out)
	}
	u.prints("\nfs.read ", "primitives", "list")
	u.prints(`"primitives"`, "primitive", "list", "--json")
	u.json("primitive", "schema", "fs.read").want("name", "fs.read")
	u.refuses("no primitive", "primitive", "schema", "fs")

	step := u.json("trace", "inspect", "--limit", "1", "--json").want("events.1", nil).text("events.0.id")
	u.prints("\n"+step+"  ", "trace", "inspect")
	u.json("trace", "inspect", "--step", step).want("id", step)
	u.refuses("no sandbox", "trace", "inspect", "--sandbox", "absent")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	watcher, seen := u.prepare(ctx, "events", "watch", "--type", "shell.output"), &testmain.Buffer{}
	watcher.Stdout = seen
	expect.OK(t, watcher.Start())
	expect.Eventually(t, "the watcher sees a line", func() bool { return c.sh(`printf 'x\033'`) != "" && strings.Contains(seen.String(), "\n") })
	if expect.OK(t, c.End(syscall.SIGTERM)); watcher.Wait() == nil || !strings.Contains(seen.String(), `shell.exec  x\x1b`) || strings.Contains(seen.String(), "rpc.") {
		t.Errorf("the watcher printed %q", seen)
	}
	u.refuses("pb server start", "fs", "list")
	if _, messages := u.exits(1, "--endpoint", c.URL+"/t/dummy-token", "fs", "list"); strings.Contains(messages, "dummy-token") {
		t.Errorf("got %s", messages)
	}
}

func TestPBSandboxesNeedNoServer(t *testing.T) {
	u := pbUser{newMachine(t), t}
	t.Cleanup(u.endOwnGateway)
	record := u.json("sandbox", "create", "--mount", ".", "--ttl", "3600", "--network-mode", "none", "--memory", "512")
	id := record.want("status", "running", "config.mount_source", u.ws, "config.lifecycle.ttl_seconds", 3600, "config.memory_limit", 512).text("id")
	u.prints(id+"\trunning\thealthy\t-\thttp://localhost:8080/sandboxes/"+id+"\n", "sandbox", "list")
	u.json("sandbox", "inspect", id).want("id", id)
	u.refuses("did you mean docker", "sandbox", "create", "--driver", "dokcer")

	// A server that starts later serves it.
	c := u.startServer("--workspace", t.TempDir())
	u.prints("Written", "fs", "write", "a.txt", "--content", "text", "--sandbox", id)
	if text, err := os.ReadFile(u.ws + "/a.txt"); string(text) != "text" {
		t.Errorf("got %q, %v", text, err)
	}
	u.prints(id, "sandbox", "stop", id)
	c.get("/sandboxes/" + id + "/health").want(http.StatusConflict)
	u.prints(id, "sandbox", "destroy", id)
	u.refuses("no sandbox", "sandbox", "inspect", "sb-00000000")
	if slices.Contains(column(c.get("/sandboxes").json().list("sandboxes"), "status"), "running") {
		t.Error("a sandbox is still running")
	}
}

func TestPBSaysWhatItLacks(t *testing.T) {
	u := pbUser{newMachine(t), t}
	u.prints("Redoubt", "version")
	u.prints("__start_pb", "completion", "bash")
	u.prints("state folder", "doctor")
	u.refuses("no pb package", "package", "install", "os")
	u.refuses("no pb init", "init", "--force")
	u.refuses("unknown command", "sandbox", "make")
	u.refuses("did you mean --mount", "sandbox", "create", "--mont", ".")
	u.refuses("HTTP URL", "--endpoint", "ftp://localhost", "fs", "list")
}

func TestPBsPolicyHoldsInEverySandboxOfItsServer(t *testing.T) {
	u := pbUser{newMachine(t), t}
	expect.OK(t, os.MkdirAll(u.home+"/.config/redoubt", 0o755))
	for name, text := range map[string]string{
		u.home + "/.config/redoubt/ceiling.json": `{"filesystem": {"allowWrite": ["~/project"]}}`,
		u.root + "/policy.json":                  `{"filesystem": {"denyRead": ["private"]}}`,
		u.ws + "/private":                        "private", u.ws + "/public": "public",
	} {
		expect.OK(t, os.WriteFile(name, []byte(text), 0o644))
	}
	u.env = append(u.env, "REDOUBT_POLICY="+u.root+"/policy.json")
	host := u.startServer()
	for _, c := range []*client{host, host.create(obj{"mount_source": u.ws})} {
		c.call("shell.exec", obj{"command": "cat private public"}).want("stdout", "public")
	}
}

func TestPBsConfigurationFile(t *testing.T) {
	u := pbUser{newMachine(t), t}
	write := func(text string) string {
		expect.OK(t, os.WriteFile(u.root+"/pb.yaml", []byte(text), 0o644))
		return "--config=" + u.root + "/pb.yaml"
	}
	const rest = `
sandbox: {image: "primitivebox-sandbox:latest", cpu_limit: 1, memory_limit: 512, user: "1000:1000", timeout: 1}
security: {allowed_commands: [], network_enabled: false, max_snapshots: 20}
audit: {enabled: true, log_dir: .primitivebox/audit}
`
	s, err := u.launchCommand(u.prepare(context.Background(), write("\ufeffserver:\r\n  host: 127.0.0.2\r\n  port: 0\r"+rest), "server", "start"))
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, s.End(syscall.SIGTERM)) })
	flag := write("server: {host: 127.0.0.2, port: " + strings.TrimPrefix(s.URL, "http://127.0.0.2:") + "}" + rest)
	u.exits(124, flag, "shell", "exec", "sleep 100")
	defer u.endOwnGateway()
	u.json(flag, "sandbox", "create", "--memory", "256").want("config.memory_limit", 256, "config.cpu_limit", 1)

	for text, want := range map[string]string{
		"security: {allowed_commands: [ls]}": "cannot be enforced", "sandbox:\n  memory: 5": "line 2", "server: [": "pb.yaml", strings.Repeat("#", 70_000): "64 KiB",
	} {
		u.refuses(want, write(text), "version")
	}
	u.prints("Redoubt", write(""), "version")
	u.refuses("no such file", "--config", "none.yaml", "version")
}
