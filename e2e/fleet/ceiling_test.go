//go:build linux

package fleet

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const ceiling = "\ufeff" + `{ // as an editor on Windows saves it` + "\r\n" + `
	"filesystem": {
		"allowWrite": ["$ROOT/projects"], "allowRead": ["$ROOT/data", "~/notes", "~/.ssh"],
		"denyRead": ["$ROOT/data/payroll"], "denyWrite": ["$ROOT/projects/one/frozen"],
	},
	"network": {"allowedDomains": ["*.a.example", "b.example:443"], "deniedDomains": ["no.a.example"], "hostPorts": [5432], "secrets": ["API_KEY@api.example"]},
	"env": ["SHARED_*"],
	"limits": {"timeout": "10m", "memory": "2G", "cpus": 64, "pids": 500, "lifetime": "1h"},
}`

func newBounded(t *testing.T) *world {
	w := newWorld(t)
	for _, name := range []string{
		"data/public", "data/payroll/pay", "private/file", "projects/one/.env", "projects/one/.vscode/tasks.json", "projects/one/frozen/file",
		"home/notes/file", "home/.ssh/key", "home/diary", "private/venv/pyvenv.cfg", "private/venv/bin/python3",
	} {
		w.write(name, "content of "+name)
	}
	expect.OK(t, os.Chmod(w.root+"/private/venv/bin/python3", 0o755))
	expect.OK(t, os.Symlink(w.root+"/private", w.root+"/projects/link"))
	w.env["API_KEY"], w.env["PRIVATE_KEY"], w.env["SHARED_URL"], w.env["ANTHROPIC_API_KEY"] = "gateways-api-key", "gateways-private-key", "shared", "dummy-key"
	w.write("projects/ceiling.json", ceiling)
	return w.open(fleet.Options{Ceiling: "projects/ceiling.json"})
}

// rulings has, for each key of a config, values that are above the ceiling. Nil says that none can be.
var rulings = map[string][]string{
	"workspace": {`"$ROOT/private"`, `"$ROOT/projects/link"`, `"$ROOT/projects/../private"`, `"$ROOT/data"`, `"$ROOT"`},
	"policy":    {`"$ROOT/data/public"`},
	"profile":   {`"claude"`},
	"ro":        {`["$ROOT/private"]`, `["$ROOT/p*"]`, `["/"]`, `["../../private"]`, `["~/.ssh/key"]`},
	"rw":        {`["$ROOT/data"]`, `["/tmp"]`, `["/dev/shm"]`},
	"unhide":    {`[".env"]`, `["~/.ssh"]`, `["$ROOT/private"]`},
	"unprotect": {`[".vscode"]`, `["**"]`},
	"copy_home": {`["diary"]`, `[".ssh/key"]`},
	"env":       {`["PRIVATE_KEY"]`, `["*"]`, `["API_KEY"]`, `["PATH=$ROOT/private/venv/bin"]`},
	"allow":     {`["c.example"]`, `["b.example"]`, `["no.a.example"]`, `["127.0.0.1"]`},
	"publish":   {`["8000"]`},
	"host_port": {`["22"]`},
	"secret":    {`["PRIVATE_KEY@x.a.example"]`, `["API_KEY@x.a.example"]`},
	"net":       {`"public"`, `"host"`},
	"timeout":   {`"11m"`, `"0"`},
	"memory":    {`"3G"`, `"0"`},
	"cpus":      {`"65"`},
	"pids":      {`"501"`, `"0"`},
	"install":   {`"wheels"`, `"any"`},
	"python":    {`"$ROOT/private/venv/bin/python3"`},
	"lifecycle": {`{"ttl_seconds": 3601}`},

	"share_home": {`true`}, "gpu": {`true`},

	"mount_source": {`"$ROOT/private"`}, "cpu_limit": {`65`}, "memory_limit": {`4096`}, "network_enabled": {`true`},
	"allowed_hosts": {`["c.example"]`}, "network_policy": {`{"mode": "full"}`, `{"allow_cidrs": ["10.0.0.0/8"]}`, `{"allow_ports": [443]}`},

	// These only take away, or only describe.
	"hide": nil, "protect": nil, "exclude": nil, "deny": nil, "auto_checkpoint": nil, "name": nil, "labels": nil,
	// These are not heeded under a ceiling, but for the values of variables.
	"caller": nil, "caller_python": nil,
	// These are refused with or without one, unless they ask for nothing.
	"mount_target": nil, "disk_limit": nil, "user": nil, "packages": nil,
	// These mean something only beside a container driver. Package policy tests its rulings on them.
	"driver": {`"docker"`, `"kubernetes"`}, "image": nil, "workdir": nil, "runtime": nil, "namespace": nil, "accept": nil,
}

func TestTheCeilingHasRuledOnEveryOption(t *testing.T) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[wire.SandboxConfig]()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if _, ok := rulings[key]; !ok && !field.Anonymous {
			t.Errorf("can %s give a sandbox more than a ceiling permits? Have policy.Ceiling or the view refuse that, and add it to rulings", field.Name)
		}
	}
	// A policy file or a profile can set what no option does.
	var fields []string
	for _, kind := range []reflect.Type{reflect.TypeFor[policy.Policy](), reflect.TypeFor[policy.Reach](), reflect.TypeFor[policy.Limits]()} {
		for field := range kind.Fields() {
			fields = append(fields, field.Name)
		}
	}
	const ruled = `Workspace File Profile Optional ReadOnly ReadWrite Hide Protect Unhide Unprotect CopyHome ShareHome SearchDepth Env Bare NoLinks Container Network Reach Install GPU
		Limits Checkpoints Allow Deny DenyAddresses Publish HostPorts LocalBinding UnixSockets Secrets Timeout Memory CPUs Pids`
	if !reflect.DeepEqual(fields, strings.Fields(ruled)) {
		t.Errorf("a policy now has %v: have the ceiling rule on what is new, see that the fleet's recipe keeps it, and list it here", fields)
	}
}

func TestNoRequestExceedsTheCeiling(t *testing.T) {
	w := newBounded(t)
	for key, values := range rulings {
		for _, value := range values {
			config := fmt.Sprintf(`{"workspace": "$DIR", %q: %s}`, key, value)
			if key == "workspace" || key == "mount_source" {
				config = fmt.Sprintf(`{%q: %s}`, key, value)
			}
			if _, err := w.tryCreate(config); !fault.Is(err, fault.Denied) || !strings.Contains(err.Error(), "ceiling") {
				t.Errorf("%s: got %v, want the ceiling's refusal", config, err)
			}
		}
	}
	w.refused(fault.Invalid, "link")(w.tryCreate(`{"ro": ["$ROOT/projects/link"]}`))
	w.refused(fault.Invalid, "ceiling")(w.tryCreate(`{"ro": ["$ROOT/data/payroll/pay"]}`))
	expect.Equal(w, w.listed(fleet.Filter{}), "")

	r := w.create(`{
		"name": "s", "workspace": "$ROOT/projects", "ro": ["$ROOT/d*"], "copy_home": ["notes"], "allow": ["x.a.example", "b.example:443"], "host_port": ["5432"],
		"env": ["SHARED_*", "OWN", "TERM"], "secret": ["API_KEY@api.example", "MINE@x.a.example"], "memory": "1G", "python": "python3",
		"caller_python": "$ROOT/private/venv/bin/python3", "caller": {"env": ["OWN=callers", "MINE=callers-key", "PATH=$ROOT/private", "HOME=$ROOT/private"]}
	}`)
	expect.Equal(w, r.ExpiresAt-r.CreatedAt >= 3600 && r.ExpiresAt-r.CreatedAt < 3700, true)
	for range 2 {
		expect.Equal(w, w.sh("s", "cat $ROOT/data/public; echo; cat ~/notes/file; echo; echo $SHARED_URL $OWN $PRIVATE_KEY"), "content of data/public\ncontent of home/notes/file\nshared callers")
		expect.Equal(w, strings.Contains(w.sh("s", "cat ceiling.json link/file $ROOT/data/payroll/pay one/.env; env"), "content of"), false)
		expect.Equal(w, strings.Contains(w.sh("s", "cat ceiling.json; env"), "-key") || strings.Contains(w.sh("s", "cat ceiling.json"), "allowWrite"), false)
		expect.Equal(w, w.sh("s", "for f in ceiling.json one/frozen/file one/new; do (echo > $f) 2>/dev/null && echo $f; done"), "one/new")
		w.restart("s")
	}
	w.refused(fault.Denied, "ceiling")(w.try(t.Context(), "s", "network.allow", object{"hosts": []string{"c.example"}}))
	w.refused(fault.Denied, "ceiling")(w.try(t.Context(), "s", "network.publish", object{"port": 8000}))
	w.refused(fault.Denied)(w.try(t.Context(), "s", "python.install", object{"requirements": []string{"six"}}))
	w.call("s", "network.allow", object{"hosts": []string{"y.a.example"}})
	w.fork("s", "child")
	w.refused(fault.Denied, "ceiling")(w.try(t.Context(), "child", "network.allow", object{"hosts": []string{"c.example"}}))

	earlier := w.call("s", "state.checkpoint", object{})["id"]
	w.write("projects/one/frozen/file", "the operator's change")
	w.write("projects/one/new", "another")
	w.refused(fault.Denied, "frozen")(w.try(t.Context(), "s", "state.restore", object{"checkpoint_id": earlier}))
	expect.Equal(w, w.call("s", "state.restore", object{"checkpoint_id": earlier, "paths": []string{"one/new"}})["files_changed"], 1.0)

	w.create(`{"name": "reader", "workspace": "$ROOT/data", "ro": ["."]}`)
	mark := w.call("reader", "state.checkpoint", object{})["id"]
	w.write("data/public", "the operator's change")
	w.refused(fault.Denied, "ceiling")(w.try(t.Context(), "reader", "state.restore", object{"checkpoint_id": mark}))
	expect.Contains(w, w.sh("reader", "cat public; touch public"), "the operator's change", "Read-only")
}

func TestALinkThatIsSwappedLeadsNowhereElse(t *testing.T) {
	w := newBounded(t)
	w.write("projects/real/file", "permitted")
	done := make(chan struct{})
	var swapping sync.WaitGroup
	defer func() { close(done); swapping.Wait() }()
	swapping.Go(func() {
		for {
			for _, name := range []string{"real", "link"} {
				_ = os.Rename(w.root+"/projects/"+name, w.root+"/projects/swapped")
				select {
				case <-done:
					return
				case <-time.After(time.Millisecond):
				}
				_ = os.Rename(w.root+"/projects/swapped", w.root+"/projects/"+name)
			}
		}
	})
	for range 40 {
		if r, err := w.tryCreate(`{"workspace": "$ROOT/projects/swapped", "auto_checkpoint": false}`); err == nil {
			result, _ := w.try(t.Context(), r.ID, "fs.read", object{"path": "file"})
			expect.Equal(w, result["content"] == nil || result["content"] == "permitted", true)
			_, _ = w.Destroy(t.Context(), r.ID, false) // its last look may find the folder gone
		}
	}
}

func TestTheCeilingDecidesEachConnection(t *testing.T) {
	w := newWorld(t)
	var ports [2]int
	for i := range ports {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("reached")) }))
		defer server.Close()
		ports[i] = server.Listener.Addr().(*net.TCPAddr).Port
	}
	spare := httptest.NewServer(nil)
	free := spare.Listener.Addr().(*net.TCPAddr).Port
	spare.Close()
	w.write("config/ceiling.json", fmt.Sprintf(`{"network": {"mode": "public", "allowedDomains": ["127.0.0.1:%d"], "publish": [%d, %d]}, "limits": {"sandboxes": 2}}`, ports[0], ports[0], free))
	w = w.open(fleet.Options{})
	w.refused(fault.Denied, "ceiling")(w.tryCreate(fmt.Sprintf(`{"allow": ["localhost:%d"]}`, ports[1])))
	w.create(fmt.Sprintf(`{"name": "s", "workspace": "", "allow": ["127.0.0.1:%d"]}`, ports[0]))
	// As `redoubt allow` does, behind the fleet's back.
	scratch := policy.Default()
	scratch.Workspace = string(w.record(w.Get("s")).Opened.Workspace)
	_, err := w.engine.Allow(scratch, 0, []string{fmt.Sprint("127.0.0.1:", ports[1])})
	expect.OK(t, err)
	for i, want := range []string{"reached", "ceiling"} {
		expect.Contains(w, w.py("s", fmt.Sprintf(`import http.client as h; c = h.HTTPConnection("127.0.0.1", %d); c.request("GET", "http://127.0.0.1:%d/"); c.getresponse().read()`, wire.ProxyPort, ports[i])), want)
	}
	for range 2 {
		expect.Equal[any](w, w.call("s", "network.publish", object{"port": 8000})["address"], fmt.Sprint("127.0.0.1:", free))
	}
	w.refused(fault.Denied, "ceiling")(w.try(t.Context(), "s", "network.publish", object{"port": 8000, "host_port": ports[1]}))

	confined := engine.Confined(t.Context())
	for method, params := range map[string]object{"network.allow": {"hosts": []string{"a.example"}}, "network.publish": {"port": 8000}, "sandbox.fork": {}} {
		w.refused(fault.Denied, "limited to one sandbox")(w.try(confined, "s", method, params))
		w.call("s", method, params)
	}
	_, err = w.try(confined, "s", "network.deny", object{"hosts": []string{"a.example"}})
	expect.OK(t, err)

	w.refused(fault.TooLarge, "2 running")(w.tryCreate(`{}`))
	w.refused(fault.TooLarge, "2 running")(w.try(t.Context(), "s", "sandbox.fork", object{}))
	w.record(w.Stop(t.Context(), "s", ""))
	w.create(`{"name": "other"}`)
	w.refused(fault.TooLarge, "2 running")(w.Start(t.Context(), "s"))
	w.destroy("other", false)
	w.record(w.Start(t.Context(), "s"))
}

func TestTheCeilingsTimes(t *testing.T) {
	w := newWorld(t)
	w.write("config/ceiling.json", `{"limits": {"timeout": "200ms", "lifetime": 3}}`)
	w = w.open(fleet.Options{})
	w.create(`{"name": "s"}`)
	job := w.call("s", "shell.start", object{"command": "sleep 1000"})["job"]
	expect.Equal(w, w.call("s", "shell.exec", object{"command": "sleep 1000", "timeout_s": 0})["timed_out"], true)
	w.refused(fault.Closed, "lifetime of 3s")(w.try(t.Context(), "s", "shell.wait", object{"job": job}))
}

func TestAnExposedGatewayIsStrict(t *testing.T) {
	open := newGateway(t)
	open.create(`{"name": "wide", "workspace": "$DIR"}`)
	open.create(`{"name": "scratch"}`)
	open.py("scratch", "n = 1")
	durable := open.call("wide", "state.checkpoint", object{"durable": true})["id"]
	open.close()
	w := open.open(fleet.Options{Exposed: true, Workspace: open.dir})
	for _, config := range []string{`{"workspace": "."}`, `{"ro": ["$DIR"]}`, `{"net": "public"}`} {
		w.refused(fault.Denied, "ceiling")(w.tryCreate(config))
	}
	w.refused(fault.Denied, "wider ceiling")(w.try(t.Context(), "wide", "shell.jobs", object{}))
	w.record(w.Stop(t.Context(), "wide", ""))
	w.refused(fault.Denied, "ceiling")(w.Start(t.Context(), "wide"))
	w.restart("scratch")
	expect.Equal(w, w.py("scratch", "n"), "1")
	w.refused(fault.NotFound)(w.try(t.Context(), "scratch", "state.restore", object{"checkpoint_id": durable}))

	w = w.open(fleet.Options{Exposed: true, Workspace: w.dir, Offered: true})
	w.record(w.Start(t.Context(), "wide"))
	w.call("scratch", "state.restore", object{"checkpoint_id": durable})
}

func TestBadCeilings(t *testing.T) {
	w := newWorld(t)
	w.refused(fault.Invalid, "cannot read the ceiling")(w.tryOpen(fleet.Options{Ceiling: "missing.json"}))
	expect.OK(t, os.Symlink("/etc", w.dir+"/link"))
	for text, want := range map[string]string{
		`{"filesystem": {"allowRead": ["$ROOT/missing"]}}`:                                             "no such file",
		`{"filesystem": {"allowRead": ["$ROOT/projects/one/link"], "allowWrite": ["$ROOT/projects"]}}`: "could have made that link",
		`{"filesystem": {"allowRead": ["projects"]}}`:                                                  "bad.json:1: filesystem.allowRead",
		`{"limits": {"sandbox": 1}}`:                                                                   `probably "sandboxes"`,
		`{"lifetime": 1}`:                                                                              "belongs under limits",
		`{"network": {"publish": ["9-8"]}}`:                                                            "range",
		`{"network": {"mode": "host", "deniedDomains": ["a.example"]}}`:                                "cannot be enforced",
		`{"env": ["A=b"]}`:                                                                             "cannot set",
	} {
		w.refused(fault.Invalid, want)(w.tryOpen(fleet.Options{Ceiling: w.write("bad.json", text)}))
	}
}

func TestConfigs(t *testing.T) {
	w := newWorld(t)
	w.env["WHOSE"] = "gateways-value"
	w = w.open(fleet.Options{})
	for config, want := range map[string]string{
		`{"disk_limit": 100}`: "cannot be enforced", `{"user": "nobody"}`: "gateway's user",
		`{"mount_source": "$DIR", "mount_target": "/app"}`: "its own path", `{"packages": ["os"]}`: "python.install",
	} {
		w.refused(fault.Unsupported, want)(w.tryCreate(config))
	}
	for config, want := range map[string]string{
		`{"driver": "dokcer"}`: "did you mean docker", `{"image": "python:3"}`: "choose the driver", `{"namespace": "prod"}`: "no namespaces",
		`{"name": "-rf"}`: "name", `{"name": "a/b"}`: "name", `{"name": "sb-12345678"}`: "form of an id", `{"labels": {"a=b": ""}}`: "key",
		`{"alow": []}`: "did you mean allow", `{"network_policy": {"allow_host": []}}`: "allow_host", `{} {}`: "one JSON object", `{"env": {"A": 1}}`: "not a string",
		`{"workspace": "projects"}`: "relative", `{"lifecycle": {"ttl_seconds": -1}}`: "negative", `{"memory": "1G", "memory_limit": 5}`: "two spellings",
		`{"network_policy": {"mode": "none", "allow_hosts": ["a.example"]}}`: "does not go with", `{"memory_limit": -1}`: "negative",
	} {
		w.refused(fault.Invalid, want)(w.tryCreate(config))
	}
	for config, want := range map[string]string{
		`"allowed_hosts": ["a.example"], "network_policy": {"allow_cidrs": ["2001:db8::/32"], "allow_ports": [443]}`: "map[allow:[a.example:443 [2001:db8::/32]:443] deny:[z.example]]",
		`"network_policy": {"mode": "policy", "allow_ports": [443, 1]}`:                                              "map[allow:[] deny:[*:2-442 *:444-65535 z.example]]",
	} {
		r := w.create(fmt.Sprintf(`{"driver": "local", "namespace": "default", "user": "%d:%d", "mount_source": "$DIR", "mount_target": "$DIR/",
			"image": "", "disk_limit": 0, "cpu_limit": 1, "memory_limit": 512, "env": null, "labels": null, %s}`, os.Geteuid(), os.Getegid(), config))
		expect.Equal(w, fmt.Sprint(w.call(r.ID, "network.deny", object{"hosts": []string{"z.example"}})), want)
	}

	w.create(`{"name": "plain", "env": ["WHOSE"]}`)
	expect.Equal(w, w.sh("plain", "echo $WHOSE"), "gateways-value")
	expect.OK(t, os.Chmod(w.write("tools/mine", "#!/bin/sh\necho callers-tool"), 0o755))
	r := w.create(`{"name": "s", "workspace": "one", "env": ["WHOSE", "GIVEN=a-given-value"],
		"caller": {"cwd": "$ROOT/projects", "env": ["WHOSE=callers-value", "UNRELATED=unrelated-value", "PATH=$ROOT/tools:/usr/bin:/bin"]}}`)
	w.restart("s")
	expect.Equal(w, w.sh("s", "pwd; mine; echo $WHOSE $GIVEN $UNRELATED"), w.dir+"\ncallers-tool\ncallers-value a-given-value")
	shown, _ := json.Marshal(w.record(w.Get("s")))
	expect.Equal(w, strings.Contains(string(shown), "-value") || r.Metadata["env"] != "GIVEN,WHOSE", false)
	expect.Equal(w, fmt.Sprint(w.holding("callers-value"), w.holding("a-given-value"), w.holding("unrelated-value")), fmt.Sprintf("[fleet/%s.json] [fleet/%[1]s.json] []", r.ID))
}
