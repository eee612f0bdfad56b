//go:build linux

package gateway

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// wantError checks a JSON-RPC reply's code, and the start of its message.
func (v value) wantError(code int, message string) value {
	v.t.Helper()
	if v.want("error.code", code, "result", nil); !strings.HasPrefix(v.text("error.message"), message) {
		v.t.Errorf("the message does not start with %q: %.500s", message, v)
	}
	return v
}

func TestTheHostWorkspaceIsServedFromASandbox(t *testing.T) {
	c := sharedGateway(t)
	expect.OK(t, os.WriteFile(c.home+"/beside", []byte("private"), 0o644))
	c.call("fs.write", obj{"path": "from-host-route", "content": "hello"})
	if data, _ := os.ReadFile(c.ws + "/from-host-route"); string(data) != "hello" {
		t.Errorf("the file holds %q", data)
	}
	c.call("shell.exec", obj{"command": "cat from-host-route " + c.home + "/beside"}).want("stdout", "hello", "exit_code", 1)
	if body := c.get("/sandboxes").want(http.StatusOK).body; strings.Contains(body, "redoubt.host") {
		t.Errorf("it is listed: %s", body)
	}
}

func TestJSONRPC(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	post := func(body string) value { return c.do(http.MethodPost, c.rpcPath(), body).want(http.StatusOK).json() }
	for _, id := range []string{`7`, `"a\"b"`, `null`, `12345678901234567890`} {
		c.do(http.MethodPost, c.rpcPath(), `{"jsonrpc":"2.0","method":"fs.list","id":`+id+`}`).want(http.StatusOK, `{"jsonrpc":"2.0","id":`+id+`,"result":{"data":{"entries":[]},"duration_ms":`)
	}
	c.do(http.MethodPost, c.rpcPath(), "\ufeff {\r\n\"jsonrpc\": \"2.0\", \"method\": \"fs.list\", \"params\": null}\r\n").want(http.StatusOK, `"id":null,"result"`)

	for _, body := range []string{``, `{`, `[]`, `[{"jsonrpc":"2.0","method":"fs.list"}]`, `3`, `{"jsonrpc":"2.0","method":"fs.list"} x`} {
		post(body).wantError(-32700, "parse error").want("id", nil, "jsonrpc", "2.0")
	}
	for _, body := range []string{`{"jsonrpc":"1.0","method":"fs.list","id":4}`, `{"method":"fs.list","id":4}`, `{"jsonrpc":"2.0","method":5,"id":4}`} {
		post(body).wantError(-32600, "invalid request").want("id", 4)
	}
	c.rpc("fs.reed", obj{}).wantError(-32601, "unknown primitive: fs.reed").want("error.data", obj{"code": "not_found", "hint": "did you mean fs.read?"})
	c.rpc("fs.read", []int{1}).wantError(-32602, "params must be an object")
	c.rpc("fs.read", obj{"path": 5}).wantError(-32602, "fs.read: ")
	c.rpc("fs.read", obj{}).wantError(-32602, "path is required")
	c.rpc("shell.exec", obj{"command": ""}).wantError(-32602, "command is required")

	c.rpc("fs.list", obj{"recursiv": true, "zzz": 1}).want("result.warning", `ignored unknown parameters: "recursiv" (did you mean recursive?), "zzz"`)
	// Without these, the call would do more than was meant.
	c.rpc("fs.write", obj{"path": "a", "verfy": obj{"command": "false"}}).wantError(-32602, `fs.write: unknown parameter "verfy"`)
	c.rpc("fs.write", obj{"path": "a", "verify": obj{"comand": "false"}}).want("error.code", -32602)
	c.rpc("state.restore", obj{"checkpoint_id": "latest", "dryRun": true}).wantError(-32602, `state.restore: unknown parameter "dryRun"`)
	c.call("fs.list", nil).want("entries", []any{})
}

func TestFilesAndCommandsAsPrimitiveBoxHasThem(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	c.rpc("fs.write", obj{"path": "src/a.txt", "content": "x"}).want("error.code", -32603)
	c.rpc("fs.write", obj{"path": "src/a.txt", "content": "one\ntwo\ntwo\n", "mode": "overwrite", "search": "", "create_dirs": true}).want(
		"result.diff", "+++ (new file)", "result.data", obj{
			"bytes_written": 12, "diff": "+++ (new file)", "effect_log": []obj{{"kind": "file_write", "target": "src/a.txt", "reversible_by": "state.restore"}},
		})
	c.rpc("fs.write", obj{"path": "src/a.txt", "mode": "search_replace", "search": "two", "replace": "2"}).want("error.code", -32602)
	c.rpc("fs.write", obj{"path": "b", "mode": "search_replace", "search": "two"}).wantError(-32602, "file not found: b")
	c.call("fs.read", obj{"path": "src/a.txt", "start_line": 3, "end_line": 99}).want("", obj{"content": "two\n", "total_lines": 4, "encoding": "utf-8"})
	c.rpc("fs.read", obj{"path": "src/a.txt", "start_line": 3, "end_line": 2}).want("error.code", -32602)
	c.rpc("fs.read", obj{"path": "none"}).wantError(-32602, "file not found: none")
	c.get("/api/v1/sandboxes/"+c.id+"/tree?path=src").want(http.StatusOK).json().want("data.entries.0.is_dir", true, "data.entries.1.path", "src/a.txt")
	c.get("/api/v1/sandboxes/" + c.id + "/tree?path=none").want(http.StatusBadGateway)

	root := strings.TrimSpace(c.sh("ln -s /etc out; ln -s src in; pwd"))
	for _, path := range []string{"../x", "src/../src/a.txt", "/etc/passwd", "out/passwd", "~/x"} {
		for _, method := range []string{"fs.read", "fs.write", "fs.list", "fs.remove"} {
			c.rpc(method, obj{"path": path}).wantError(-32602, "path "+path+" is outside workspace "+root)
		}
	}
	c.call("fs.read", obj{"path": root + "/in/a.txt"}).want("total_lines", 4)
	c.call("fs.stat", obj{"path": "/etc", "workspace_only": false}).want("is_dir", true)
	c.call("fs.remove", obj{"path": "out"}) // the link is inside

	c.call("shell.exec", obj{"command": "exit 3"}).want("stdout", "", "stderr", "", "exit_code", 3, "timed_out", false)
	c.call("shell.exec", obj{"command": "echo $A; sleep 600", "env": obj{"A": "b"}, "timeout_s": 0.05}).want("exit_code", -1, "timed_out", true)
	c.call("verify.command", obj{"command": "sleep 600", "timeout_s": 0.05}).want("exit_code", -1, "passed", false)
	c.call("fs.write", obj{"path": "c", "verify": obj{"command": `printf '\377'; false`}}).want("check.rolled_back", true, "check.output_base64", "/w==")
	c.call("shell.exec", obj{"command": `printf 'a\377'`}).want("stdout", "a\ufffd", "stdout_base64", "Yf8=")
}

func TestCheckpointsAsPrimitiveBoxHasThem(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	c.call("state.list", nil).want("checkpoints", []any{})
	first := c.call("state.checkpoint", nil)
	if !regexp.MustCompile(`^checkpoint-\d{13}$`).MatchString(first.text("label")) {
		t.Errorf("the label is %s", first)
	}
	c.sh("echo new > a")
	c.rpc("fs.diff", obj{"staged": false}).want("result.data.has_changes", true, "result.data.changed_files", 1, "result.warning", nil)
	second := c.call("state.checkpoint", obj{"label": "second"}).text("checkpoint_id")

	page := c.get("/api/v1/sandboxes/"+c.id+"/checkpoints?limit=1").want(http.StatusOK).json().want("data.checkpoints.0.id", second, "data.checkpoints.1", nil, "data.truncated", true)
	if when := page.text("data.checkpoints.0.timestamp"); !regexp.MustCompile(`^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \+0000$`).MatchString(when) {
		t.Errorf("the timestamp is %q", when)
	}
	c.call("state.list", obj{"limit": 1, "after": second}).want("checkpoints.0.id", first.text("id"), "truncated", nil)

	c.rpc("state.restore", obj{"checkpoint_id": "none"}).want("error.code", -32603, "error.data.code", "not_found")
	c.call("state.restore", obj{"checkpoint_id": first.text("id")}).want("restored_to", first.text("id"), "files_changed", 1, "restored_files", []string{"a"})
}

func TestPlainHTTPDoesWhatFramesDo(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	c.call("shell.exec", obj{"command": "tr a-z A-Z", "input": "abc"}).want("stdout", "ABC")
	job := c.call("shell.start", obj{"command": "od -An -tx1", "stdin": true}).at("job").v
	c.call("shell.write", obj{"job": job, "input": obj{"base64": "/w=="}, "close": true})
	c.call("shell.wait", obj{"job": job}).want("stdout", " ff\n")

	c.call("python.set", obj{"values": obj{"x": []int{1, 2}}})
	c.call("python.run", obj{"code": "y = {'sum': sum(x), 'none': None}\nlen(x)"}).want("value", "2")
	c.call("python.get", obj{"name": "y"}).want("value", obj{"sum": 3, "none": nil})

	c.call("fs.upload", obj{"path": "small", "input": obj{"base64": "AP8="}})
	c.call("fs.download", obj{"path": "small"}).want("output_base64", base64.StdEncoding.EncodeToString([]byte{0, 255}))
	files, large := "/api/v1/sandboxes/"+c.id+"/files?path=", strings.Repeat("\x00\xff\n", 6<<20)
	c.do(http.MethodPut, files+"d/large&create_dirs=true&mode=750", large).want(http.StatusOK).json().want("data.bytes", len(large))
	if got := c.get(files + "d/large").want(http.StatusOK); got.body != large || got.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("got %d bytes, with %v", len(got.body), got.header)
	}
	c.call("fs.stat", obj{"path": "d/large"}).want("mode", 0o750)
	c.rpc("fs.download", obj{"path": "d/large"}).want("error.data.code", "too_large")
	c.get(files + "none").want(http.StatusNotFound)
	c.sh("rm d/large; echo hi > d/e")
	c.do(http.MethodPut, files+"copy&archive=true", c.get(files+"d&archive=true").want(http.StatusOK).body).want(http.StatusOK)
	c.call("fs.read", obj{"path": "copy/e"}).want("content", "hi\n")

	fork := c.on(c.call("sandbox.fork", nil).text("id"))
	defer c.do(http.MethodDelete, "/sandboxes/"+fork.id, nil)
	fork.call("python.run", obj{"code": "open('total', 'w').write(str(y['sum']))"})
	c.call("sandbox.merge", obj{"fork": fork.id}).want("files", []string{"total"})

	c.sh("mkdir -p sub/.git/hooks && echo ref: refs/heads/main > sub/.git/HEAD && echo x > sub/.git/hooks/pre-commit && chmod +x sub/.git/hooks/pre-commit")
	c.rpc("state.checkpoint", nil).want("result.notices.0.level", "alarm")
}

func TestHalfAnUploadChangesNothing(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	c.sh("echo old > a")
	status := c.raw(fmt.Sprintf("PUT /api/v1/sandboxes/%s/files?path=a HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 9\r\n\r\nnew", c.id, c.token))
	if status == http.StatusOK || c.sh("cat a") != "old\n" {
		t.Errorf("the status is %d, and the file holds %q", status, c.sh("cat a"))
	}
}

// frames splits a streamed call's reply into its frames' names and data.
func (r reply) frames() (names []string, data []value) {
	r.t.Helper()
	for frame := range strings.SplitSeq(strings.TrimSuffix(r.body, "\n\n"), "\n\n") {
		match := regexp.MustCompile(`^event: (\w+)\ndata: ([^\r\n]*)$`).FindStringSubmatch(frame)
		if match == nil {
			r.t.Fatalf("this is no frame: %.200q", frame)
		}
		names, data = append(names, match[1]), append(data, parse(r.t, match[2]))
	}
	return names, data
}

func TestAStreamedCall(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	stream := func(method string, params obj, want ...string) []value {
		t.Helper()
		names, data := c.do(http.MethodPost, c.rpcPath()+"/stream", request(method, params)).want(http.StatusOK).frames()
		if !slices.Equal(names, want) {
			t.Fatalf("the frames are %v, want %v", names, want)
		}
		return data
	}
	data := stream("shell.exec", obj{"command": "echo hi"}, "started", "started", "stdout", "completed", "completed")
	data[0].want("", obj{"method": "shell.exec", "id": 1})
	data[2].want("", obj{"type": "shell.output", "method": "shell.exec", "stream": "stdout", "message": "hi", "timestamp": "", "data": obj{"chunk": "hi"}})
	data[3].want("type", "shell.completed", "data.exit_code", 0)
	data[4].want("method", "shell.exec", "result.data.stdout", "hi\n")

	data = stream("python.run", obj{"code": "import sys; _ = sys.stderr.write('x' + 'é' * 40000 + '\\n\\nend')"},
		"started", "started", "stderr", "stderr", "stderr", "stderr", "completed", "completed")
	if line := data[2].text("message") + data[3].text("message"); line != "x"+strings.Repeat("é", 40000) {
		t.Errorf("the long line came as %d bytes", len(line))
	}
	data[2].want("data.partial", true)
	data[5].want("data", obj{"chunk": "end", "partial": true})

	stream("state.checkpoint", obj{"label": "a"}, "started", "progress", "completed")[1].want("type", "checkpoint.created", "data.label", "a")
	stream("no.such", nil, "started", "error")[1].want("method", "no.such", "message", "unknown primitive: no.such")
	for _, body := range []any{"{", obj{"jsonrpc": "1", "method": "fs.list"}, request("app.register", nil)} {
		c.do(http.MethodPost, c.rpcPath()+"/stream", body).want(http.StatusBadRequest)
	}
}

// awaitFile waits until a file is in the client's sandbox.
func (c *client) awaitFile(path string) {
	c.t.Helper()
	expect.Eventually(c.t, path+" exists", func() bool { return c.rpc("fs.stat", obj{"path": path}).at("error").v == nil })
}

func TestClosingTheRequestCancelsTheCall(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	for i, path := range []string{c.rpcPath(), c.rpcPath() + "/stream"} {
		ctx, cancel := context.WithCancel(t.Context())
		command := fmt.Sprintf(`trap 'touch ended%d; exit' INT; touch began%[1]d; while sleep 0.1; do :; done`, i)
		go func() {
			_, _ = c.try(ctx, http.MethodPost, path, request("shell.exec", obj{"command": command, "timeout_s": 0}))
		}()
		c.awaitFile(fmt.Sprint("began", i))
		cancel()
		expect.Eventually(t, "the command has ended", func() bool { return c.sh("grep -l 'bega[n]"+fmt.Sprint(i)+"' /proc/[0-9]*/cmdline") == "" })
	}
}

func TestManyClientsAtOnce(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	var clients sync.WaitGroup
	for i := range 64 {
		clients.Go(func() {
			name := fmt.Sprint("file", i)
			for _, call := range []obj{request("fs.write", obj{"path": name, "content": name}), request("fs.read", obj{"path": name})} {
				if r, err := c.try(t.Context(), http.MethodPost, c.rpcPath(), call); err != nil || !strings.Contains(r.body, `"result"`) || !strings.Contains(r.body, `"`+name+`"`) {
					t.Errorf("%v: %v %s", call, err, r.body)
				}
			}
		})
	}
	clients.Wait()
}

func TestDescriptors(t *testing.T) {
	c := sharedGateway(t)
	byName := map[string]value{}
	for _, d := range c.get("/primitives").want(http.StatusOK).json().list("primitives") {
		byName[d.text("name")] = d.want("input", d.at("input_schema").v, "output", d.at("output_schema").v, "input.type", "object", "scope", "workspace", "source", "system")
	}
	for name, want := range map[string][]any{
		"fs.read": {"read", "query", true, "low"}, "fs.write": {"write", "mutation", false, "high"}, "shell.exec": {"exec", "mutation", false, "high"},
		"state.checkpoint": {"write", "mutation", true, "low"}, "state.restore": {"write", "rollback", true, "high"},
		"verify.test": {"exec", "verification", true, "medium"}, "macro.safe_edit": {"none", "mutation", false, "high"},
	} {
		if byName[name].v == nil {
			t.Fatalf("%s is not listed", name)
		}
		byName[name].want("side_effect", want[0], "intent", obj{"side_effect": want[0], "category": want[1], "reversible": want[2], "risk_level": want[3]})
	}
	byName["fs.write"].want("namespace", "fs", "checkpoint_required", true, "timeout_ms", 15000, "input.required", []string{"path"})
	byName["shell.exec"].want("timeout_ms", 120000)
}

func TestAnAttemptOverPlainHTTP(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	c.rpc("state.attempt", nil).want("error.code", -32602)
	for _, word := range []string{"bad", "good"} {
		response, err := c.open(t.Context(), http.MethodPost, c.rpcPath()+"/stream", request("state.attempt", obj{"verify": obj{"command": "grep good a"}}))
		expect.OK(t, err)
		defer response.Body.Close()
		stream, id := bufio.NewReader(response.Body), ""
		for id == "" {
			line, err := stream.ReadString('\n')
			if expect.OK(t, err); strings.Contains(line, "attempt.begun") {
				id = parse(t, strings.TrimPrefix(line, "data: ")).text("data.attempt")
			}
		}
		c.with("Redoubt-Attempt", id).sh("echo " + word + " > a")
		c.do(http.MethodPost, "/api/v1/attempts/"+id+"/done", nil).want(http.StatusNoContent)
		rest, err := io.ReadAll(stream)
		expect.OK(t, err)
		_, frames := reply{t: t, body: strings.TrimPrefix(string(rest), "\n")}.frames()
		frames[len(frames)-1].want("result.data.passed", word == "good", "result.data.rolled_back", word == "bad")
		c.call("shell.exec", obj{"command": "test -e a"}).want("exit_code", map[string]int{"bad": 1, "good": 0}[word])
		c.do(http.MethodPost, "/api/v1/attempts/"+id+"/done", nil).want(http.StatusNotFound)
	}
}

func TestARestoreSparesWhatIsReadOnly(t *testing.T) {
	gateway := sharedGateway(t)
	for key, path := range map[string]string{"ro": ".", "protect": "notes"} {
		dir := gateway.home + "/spared-" + key
		expect.OK(t, os.MkdirAll(dir+"/out", 0o755))
		expect.OK(t, os.WriteFile(dir+"/notes", []byte("old"), 0o644))
		c := gateway.create(obj{"workspace": dir, key: []string{path}, "rw": []string{"out"}})
		back := obj{"checkpoint_id": c.call("state.checkpoint", nil).text("checkpoint_id")}
		c.sh("touch out/a")
		c.call("state.restore", back).want("files_changed", 1)

		c.sh("touch out/b")
		expect.OK(t, os.WriteFile(dir+"/notes", []byte("the user's"), 0o644))
		c.rpc("state.restore", back).want("error.data.code", "denied")
		back["paths"] = []string{"out"}
		c.call("state.restore", back).want("files_changed", 1)
		c.call("fs.read", obj{"path": "notes"}).want("content", "the user's")
	}
}

func TestADiffNeedsNoCheckpoint(t *testing.T) {
	gateway := sharedGateway(t)
	c := gateway.create(obj{})
	c.sh("touch a")
	c.sh("touch b")
	c.call("fs.diff", nil).want("changed_files", 2)
	c.rpc("fs.diff", obj{"from": "latest"}).want("error.data.code", "not_found")

	fork := c.on(c.do(http.MethodPost, "/api/v1/sandboxes/"+c.id+"/fork", obj{}).want(http.StatusOK).json().text("id"))
	fork.sh("touch c")
	fork.sh("touch d")
	fork.call("fs.diff", nil).want("changed_files", 2)
	c.do(http.MethodDelete, "/sandboxes/"+fork.id, nil).want(http.StatusNoContent)

	gateway.create(obj{}).call("fs.diff", nil).want("has_changes", false)
	gateway.create(obj{"auto_checkpoint": false}).rpc("fs.diff", nil).want("error.data.code", "not_found")
}

func TestPrimitiveBoxsDefaultsMayBeSpeltOut(t *testing.T) {
	c := sharedGateway(t).create(obj{"mount_target": "/workspace", "user": "1000:1000", "namespace": "default"})
	c.get("/sandboxes/"+c.id).want(http.StatusOK, "mount_target /workspace has no effect")
	c.get("/sandboxes/" + c.id + "/primitives").want(http.StatusOK)
	c.get("/api/v1/sandboxes/" + c.id + "/app-primitives").want(http.StatusOK)
	c.get("/api/v1/sandboxes/"+c.id+"/trace").want(http.StatusOK, `{"events":[]}`)
}
