//go:build linux

package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// viaProxy is curl, through the sandbox's proxy even for loopback, where the tests' servers are.
const viaProxy = "curl -sf --noproxy '' "

// greeter starts a server that says hello, and returns its address.
func (w *world) greeter() string {
	w.need("curl")
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "hello") }))
	w.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// keyChecker starts a TLS server that echoes the header X-Key, and fails unless it
// is key. The world that it returns trusts that server.
func (w *world) keyChecker(key string) (*world, string) {
	w.need("curl")
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != key {
			out.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintln(out, "accepted", r.Header.Get("X-Key"))
	}))
	w.t.Cleanup(server.Close)
	w.write(w.beyond+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return w.with("SSL_CERT_FILE=" + w.beyond + "/ca.pem"), server.Listener.Addr().String()
}

type networkEvent struct {
	Target, Rule           string
	Sent, Received, Denied int
}

func (w *world) networkEvents() map[string][]networkEvent {
	byType := map[string][]networkEvent{}
	for line := range strings.Lines(w.redoubt("log", "--json").ok().stdout) {
		var event struct {
			Type string
			Data networkEvent
		}
		if strings.Contains(line, `"type":"network.`) {
			expect.OK(w.t, json.Unmarshal([]byte(line), &event))
			byType[event.Type] = append(byType[event.Type], event.Data)
		}
	}
	return byType
}

func TestARunNamesWhatWasRefusedAndLogsEveryDecision(t *testing.T) {
	w := newWorld(t)
	allowed, other := w.greeter(), w.greeter()
	both := viaProxy + allowed + "; " + viaProxy + other + " || echo ' no'"
	w.sh(both, "--allow", allowed).ok().prints("hello no\n").says(other+" was refused: no rule allows it", "add --allow "+other).lacks("guess")
	events := w.networkEvents()
	if got := events["network.connected"]; len(got) != 1 || got[0].Target != allowed || got[0].Rule != allowed || got[0].Sent == 0 || got[0].Received < len("hello") {
		t.Errorf("got %+v", events)
	}
	if got := events["network.denied"]; len(got) != 1 || got[0].Target != other {
		t.Errorf("got %+v", events)
	}
	w.redoubt("log").ok().shows("run 1: reached "+allowed, "run 1: "+other+" was refused")

	w.sh(both, "--allow", allowed, "--allow", other).ok().prints("hellohello").lacks("refused")
	w.write("~/.config/redoubt/policy.json", `{"network": {"allowedDomains": ["127.0.0.1"]}}`)
	w.sh(both, "--deny", other).ok().prints("hello no\n").says("the rule " + other + " denies it").lacks("--allow")
	w.sh("env | grep -ic _proxy= || true", "--net", "none").ok().prints("0\n")
}

func TestDenialsPastTheBoundAreCounted(t *testing.T) {
	w := newWorld(t)
	const tries = 150
	last := w.greeter()
	w.sh(fmt.Sprintf("%s'%s/[2-%d]' %s", viaProxy, w.greeter(), tries, last), "--net", "allow").fails().says(last + " was refused")
	w.redoubt("log").ok().shows(last+" was refused", "more denials")
	events := w.networkEvents()
	if logged, rest := len(events["network.denied"]), events["network.unlogged"]; len(rest) != 1 || logged != 101 || logged+rest[0].Denied != tries {
		t.Errorf("%d denials are logged, beside %+v", logged, rest)
	}
}

func TestBadNetworkSettingsRunNothing(t *testing.T) {
	w := newWorld(t)
	taken := w.greeter()
	_, port, _ := net.SplitHostPort(taken)
	for flags, cause := range map[string]string{
		"--allow https://Example.test/v1": "hint: write example.test",
		"--allow *":                       "--net public",
		"--net none --allow a.test":       "does not go with",
		"--net host --deny a.test":        "cannot be enforced",
		"--host-port 0":                   "--host-port",
		"--publish 80:":                   "[HOSTPORT:]PORT",
		"--publish " + port + ":8000":     port,
		"--secret UNSET_KEY@a.test":       "UNSET_KEY is not set",
		"--secret KEY":                    "NAME@HOST",
		"--profile codx":                  `did you mean "codex"`,
	} {
		w.sh("touch ran", strings.Fields(flags)...).refused(cause, "hint:")
	}
	w.wantAbsent("ran")
	// A sandbox that only saves or restores has none of these settings.
	w.write(w.beyond+"/p.json", `{"network": {"secrets": ["UNSET_KEY@a.test"], "publish": ["`+port+`:8000"]}}`)
	w.sh("true", "--policy", w.beyond+"/p.json").refused("UNSET_KEY")
	w.redoubt("checkpoint", "--policy", w.beyond+"/p.json").ok()
	w.redoubt("policy", "--allow", "a.test:443", "--deny", "b.test", "--publish", port+":8000", "--host-port", "5432", "--secret", "KEY?@c.test").ok().
		shows("only the allowed hosts", "a.test:443", "b.test", port+":8000", "5432", "KEY, for c.test (not set)")
}

func TestAllowFindsTheLiveRun(t *testing.T) {
	w := newWorld(t)
	server := w.greeter()
	w.write("sub/deeper/file", "")
	// Each asks once, so an allowance must be in force by the time it is acknowledged.
	start := func(w *world, name string, flags ...string) *process {
		p := w.start(script("touch "+name+".up; until test -e go; do sleep 0.02; done; "+viaProxy+server, flags)...)
		w.awaitFile(filepath.Join(w.dir, name+".up"))
		return p
	}
	w.redoubt("allow", server).refused("no run is live", "--allow")
	offline := start(w, "offline")
	w.redoubt("allow", server).refused("has no network", "--net allow")
	first := start(w, "first", "--net", "allow", "--deny", server)
	w.redoubt("allow", "http://"+server+"/").refused("write " + server)
	w.in("sub/deeper").redoubt("allow", server).ok().shows("run 2", "may now reach "+server).lacks("still denied")
	second := start(w, "second", "--net", "allow", "--deny", "127.0.0.0/8")
	w.redoubt("allow", server).refused("2 runs are live", "--run", "run 2", "run 3")
	w.redoubt("allow", "--run", "3", server).refused("while 127.0.0.0/8 is denied")
	w.redoubt("allow", "--run", "9", server).refused("run 9 is not live")
	w.in(w.beyond).redoubt("allow", server).refused("no run is live in "+w.beyond, "--run")
	nested := start(w.in("sub"), "nested", "--net", "allow")
	w.in("sub/deeper").redoubt("allow", server).ok().shows("run 4")

	w.write("go", "")
	w.write("sub/go", "")
	offline.wait().fails()
	first.wait().ok().prints("hello")
	second.wait().fails().says("was refused")
	nested.wait().ok().prints("hello")
	w.redoubt("log").ok().shows("run 2: its owner allowed " + server)
	w.sh("redoubt allow "+server+" || "+viaProxy+server, "--net", "allow").fails().says("cannot change its own rules", "was refused")
}

func TestPortsInBothDirections(t *testing.T) {
	w := newWorld(t)
	w.need("python3")
	open, shut := w.greeter(), w.greeter()
	_, port, _ := net.SplitHostPort(open)
	w.sh("curl -sf "+open+"; ! curl -sf "+shut, "--host-port", port).ok().prints("hello")

	w.sh("curl -sf "+open, "--allow", open).fails().says("use --host-port")

	// The host's port of that number is taken, so it gets another.
	w.write("page", "inside")
	p := w.start(script(`python3 -c "
import http.server as h, socketserver as s
server = s.TCPServer(('127.0.0.1', `+port+`), h.SimpleHTTPRequestHandler)
open('up', 'w').close()
server.handle_request()"`, []string{"--publish", port})...)
	w.awaitFile("up")
	said := regexp.MustCompile("port " + port + ` is published at (\S+)\n`)
	expect.Eventually(w.t, "the run says where", func() bool { return said.MatchString(p.stderr.String()) })
	response, err := http.Get("http://" + said.FindStringSubmatch(p.stderr.String())[1] + "/page")
	expect.OK(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "inside" {
		t.Errorf("got %q", body)
	}
	p.wait().ok()
	w.redoubt("log").ok().shows("run 3: port " + port + " is published at")
}

func TestASecretIsUsedAndNeverSeen(t *testing.T) {
	const key = "dummy-0123456789-abcdefghij"
	w, server := newWorld(t).keyChecker(key)
	w = w.with("APP_KEY="+key, "APP_COPY=Bearer "+key)
	ask := func(value string) string { return viaProxy + `-H "X-Key: ` + value + `" https://` + server + "; " }
	// The second is what a shell outside makes of "$APP_KEY".
	w.sh(ask("$APP_KEY")+ask(key)+"env; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true",
		"--secret", "APP_KEY@"+server, "--env", "APP_KEY", "--env", "APP_*").ok().shows("accepted", "APP_KEY=", "APP_COPY=Bearer ").lacks(key)
	w.with("APP_KEY=").sh(ask("$APP_KEY"), "--secret", "APP_KEY@"+server, "--env", "APP_KEY="+key).ok().shows("accepted").lacks(key)
	w.sh(ask("$APP_KEY"), "--allow", server).exits(22)
	// To take the network away must not bring the key in.
	w.write(w.beyond+"/p.json", `{"network": {"secrets": ["APP_KEY@a.test", "UNSET_KEY@a.test"]}, "env": ["APP_*"]}`)
	w.sh("env; echo "+key, "--policy", w.beyond+"/p.json", "--net", "none").ok().shows("APP_COPY=Bearer ").lacks(key)
	w.sh("true", "--secret", "ABCDEF0123456789ABCDEF@a.test").refused("is not set").lacks("0123456789")
	expect.OK(t, filepath.WalkDir(w.state, func(name string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(name); strings.Contains(string(data), key) {
			t.Errorf("%s holds the key", name)
		}
		return err
	}))
}

func TestAServerInsideMayTakeALowPort(t *testing.T) {
	w := newWorld(t)
	w.need("python3")
	const setting = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
	before, err := os.ReadFile(setting)
	expect.OK(t, err)
	w.sh(w.socketScript(`
server = create_server(("", 80))
create_connection(("localhost", 80))
for port in 53, 1017, 1018:
    fails([errno.EADDRINUSE], create_server, ("", port))
`), "--net", "allow").ok()
	w.sh("cat "+setting, "--net", "host").ok().prints(string(before))
}
