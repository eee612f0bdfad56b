//go:build linux

package gateway

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// markup would be seen to have run, or to have become elements.
const markup = `<img id=planted src=x onerror="document.title='ran'"><script>document.title='ran'</script><b id=planted>bold`

// background starts a command that ends with the test, and returns the lines that it prints.
func background(t *testing.T, cmd *exec.Cmd) (next func() string) {
	out, err := cmd.StdoutPipe()
	expect.OK(t, err)
	var messages testmain.Buffer
	cmd.Stderr = &messages
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() })
	lines := bufio.NewReader(out)
	return func() string {
		t.Helper()
		line, err := lines.ReadString('\n')
		if err != nil {
			t.Fatalf("%q printed no more: %s", cmd.Args, messages.String())
		}
		return strings.TrimSpace(line)
	}
}

// inspect runs redoubt ui, and returns the link that it prints and the one that it gives a browser.
func (m *machine) inspect(t *testing.T) (cmd *exec.Cmd, link, ticket string) {
	expect.OK(t, os.WriteFile(m.root+"/opener", []byte(`echo "$1" >"$0.link"`), 0o600))
	cmd = exec.Command(bin+"/redoubt", "ui")
	cmd.Dir, cmd.Env = m.ws, append(slices.Clip(m.env), "BROWSER=sh "+m.root+"/opener")
	link = background(t, cmd)()
	expect.Eventually(t, "the browser is started", func() bool {
		given, _ := os.ReadFile(m.root + "/opener.link")
		ticket = string(given)
		return strings.HasSuffix(ticket, "\n")
	})
	return cmd, link, strings.TrimSpace(ticket)
}

func (m *machine) holds(t *testing.T, name, want string) {
	t.Helper()
	if got, _ := os.ReadFile(m.ws + "/" + name); string(got) != want {
		t.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

func TestInspectorFollowsAPlainRun(t *testing.T) {
	m := newMachine(t)
	for _, tool := range []string{"unshare", "nsenter", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			testmain.Missing(t, tool+" is not installed")
		}
	}
	etc := t.TempDir()
	expect.OK(t, os.WriteFile(etc+"/hosts", []byte("127.0.0.1 localhost api.example.com\n"), 0o644))
	network, err := testnet.New(nil, etc, 80)
	expect.OK(t, err)
	site := &httptest.Server{Listener: network.Listeners[80], Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "from the site")
	})}}
	site.Start()
	t.Cleanup(func() { site.Close(); expect.OK(t, network.Close()) })
	expect.OK(t, os.WriteFile(m.ws+"/notes.txt", []byte("first\nmine\n"), 0o644))
	expect.OK(t, os.WriteFile(m.ws+"/.env", []byte("KEY=dummy-secret\n"), 0o644))

	c := m.serve(t)
	_, _, ticket := m.inspect(t)
	b := m.browse(t, ticket)
	b.sees(".empty", "Nothing has run yet")
	if address := b.eval("location.href"); strings.Contains(address, "#") {
		t.Errorf("the address is still %s", address)
	}

	// It waits for the host to be allowed.
	args := slices.Concat(network.Enter(m.ws), []string{"redoubt", "run", "--net", "allow", "--", "sh", "-c",
		`printf 'first\ntheirs\n' >notes.txt; until curl -fs http://api.example.com >fetched.txt; do echo waiting >&2; sleep 0.2; done; echo all done`})
	run := exec.Command(args[0], args[1:]...)
	run.Env = m.env
	printed := background(t, run)
	b.sees(".row.running", "until curl")
	b.sees(".figures", "Memory")
	b.sees(".live.stderr", "waiting\nwaiting")
	b.sees(".denial", "api.example.com")
	b.click(".denial button", "Allow")
	b.confirm("Allow")
	if got := printed(); got != "all done" {
		t.Fatalf("the run printed %q", got)
	}
	m.holds(t, "fetched.txt", "from the site\n")

	b.click(".row.ok", "until curl")
	b.sees(".output", "all done")
	b.sees(".line.removed", "mine")
	b.sees(".line.added", "theirs")
	b.click(".segments button", "Files before")
	b.sees(".entry", "not saved: hidden")
	b.click("button.entry", "notes.txt")
	b.sees(".browser .line", "mine")

	b.click(".detail button", "Restore to before")
	b.sees("dialog", "This changes 2 files in your folder ~/project")
	b.sees("dialog .line.added", "mine")
	m.holds(t, "notes.txt", "first\ntheirs\n")
	b.confirm("Restore")
	m.holds(t, "notes.txt", "first\nmine\n")
	m.holds(t, "fetched.txt", "")
	m.holds(t, ".env", "KEY=dummy-secret\n")
	b.sees(".row.kind-restore", "restore")

	b.click(".tabs a", "Policy")
	b.sees(".facts", "Only the allowed hosts")
	b.sees(".tokens code", "api.example.com")

	// What the restore took away lives on in a fork.
	b.click(".tabs a", "Checkpoints")
	b.click(".row.node", "until curl")
	b.click(".detail button", "Fork")
	b.until(`document.activeElement.matches("dialog input")`)
	b.press("theirs")
	b.confirm("Fork")
	b.sees("h1", "theirs")
	b.sees(".row.node .badge", "theirs")
	b.loses(".subject", "scratch")
	b.loses(".subjects h2", "Ended")
	if got := c.on("theirs").sh("cat notes.txt"); !strings.Contains(got, "theirs") {
		t.Errorf("the fork has %q", got)
	}

	b.click(".subject", "~/project")
	b.click(".tabs a", "Timeline")
	printed = background(t, m.command(t.Context(), "run", "--", "sh", "-c", `trap 'echo told; exit 3' TERM; echo ready; while :; do sleep 1; done`))
	printed()
	b.click(".heading button", "Stop run")
	b.confirm("Stop")
	if got := printed(); got != "told" {
		t.Errorf("the run printed %q", got)
	}
	b.sees(".row.failed", "exit status 3")
}

func TestInspectorShowsASandboxAsText(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t).create(obj{"name": "agent"})
	c.call("python.run", obj{"code": "x = 1"})
	c.call("state.checkpoint", obj{"label": "start"})
	c.call("fs.write", obj{"path": `<b id=planted>"é`, "content": markup + "\n"})
	c.call("shell.exec", obj{"command": "cat ./*planted*; printf '\\033[31mred\\033[0m \\342\\200\\256'; touch junk", "verify": obj{"command": "false"}})
	c.call("python.run", obj{"code": fmt.Sprintf(`import base64
class Shown:
    def _repr_html_(self): return %q
class Dot:
    def _repr_png_(self): return base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==")
x = 2
Shown()`, markup)})
	c.call("python.run", obj{"code": "Dot()"})
	c.call("state.checkpoint", obj{"label": "<b id=planted>end"})

	_, link, _ := m.inspect(t)
	b := m.browse(t, link)
	harmless := func() {
		t.Helper()
		if got := b.eval(`[document.title, document.querySelectorAll("#planted, body script, iframe").length]`); got != "agent · Redoubt,0" {
			t.Fatalf("the title and the planted elements are %s", got)
		}
	}
	b.sees(".row[aria-selected=true]", "<b id=planted>end")
	b.press("k")
	b.until(`document.querySelector(".picture img")?.naturalWidth === 1`)
	b.press("k")
	b.sees(".output", markup)
	b.sees(".variables tr", "x12changed")
	harmless()
	b.press("k")
	b.sees(".output", markup+"\nred \\u202e")
	b.sees(".ansi1", "red")
	b.sees(".file .path", "junk")
	b.sees(".callout", "The check failed, so the step was rolled back")
	harmless()
	b.press("k")
	b.sees(".file .path", `<b id=planted>"é`)
	b.sees(".line.added", markup)
	harmless()
	if got := b.eval(`(() => { try { document.body.innerHTML = "x" } catch (e) { return e.name } })()`); got != "TypeError" {
		t.Errorf("a string could become markup: %q", got)
	}

	b.click(".chips button", "Failed")
	b.sees(".tally", "1 step")
	b.sees(".row", "touch junk")

	b.press("2")
	b.sees(".row.node[aria-selected=true]", "planted>end")
	b.click("button", "Compare with another")
	b.click(".row.node", "start")
	b.click("button", "Compare the variables")
	b.sees(".variables tr", "x12changed")
	harmless()
	b.click(".detail button", "Restore")
	b.confirm("Restore")
	if got := c.call("python.run", obj{"code": "x"}).text("value"); got != "1" {
		t.Errorf("after the restore x is %s", got)
	}

	// The theme is the system's until it is switched, and text can be read in both.
	b.press("1")
	b.click(".row", "touch junk")
	b.sees(".file .path", "junk")
	b.do(chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		_, err := cdp.Call(ctx, t, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}})
		return err
	}))
	b.readable(true)
	b.click(".rail footer button", "")
	b.readable(false)

	// In a narrow window the details take the place of the list.
	b.do(chromedp.EmulateViewport(400, 800))
	b.press(kb.Escape)
	b.click(".row", "x = 1")
	b.loses(".row", "")
	b.sees(".source", "x = 1")
	if got := b.eval("document.documentElement.scrollWidth"); got != "400" {
		t.Errorf("the page is %s wide", got)
	}
	b.press(kb.Escape)
	b.sees(".row", "x = 1")
	b.until(`(document.activeElement.blur(), true)`)
	b.press("j" + kb.Enter)
	b.sees(".detail h2", "Checkpoint")
	b.press(kb.Escape)
	b.loses(".subject", "agent")
	b.click(".heading .narrow", "")
	b.click(".subject", "agent")
	for _, view := range []string{"Checkpoints", "Policy"} {
		b.click(".tabs a", view)
		b.sees(".tabs [aria-current]", view)
		b.until(`find(".row.node, .facts", "") && document.documentElement.scrollWidth === 400`)
	}
	b.click(".heading button", "Stop")
	b.confirm("Stop")
	c.get("/sandboxes/agent").json().want("status", "stopped")
}

func TestInspectorOverALongLog(t *testing.T) {
	const calls = 50_000
	m := newMachine(t)
	db, err := eventlog.Open(m.state)
	expect.OK(t, err)
	expect.OK(t, db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		for n := 1; n <= calls && err == nil; n++ {
			result := fmt.Sprintf(`{"stdout":"printed <%d>"}`, n)
			if n == calls {
				result = `{"tables":[{"columns":["<b id=planted>name"],"dtypes":["str"],"index":[0],"rows":[["<b id=planted>cell"]],"total_rows":1,"total_columns":1}]}`
			}
			call := fmt.Sprintf(`{"sandbox":1,"call":%d,"method":"python.run",`, n)
			if _, err = tx.Append(m.ws, "call.started", json.RawMessage(fmt.Sprintf(`%s"params":{"code":"cell(%d)"}}`, call, n))); err == nil {
				_, err = tx.Append(m.ws, "call.finished", json.RawMessage(call+`"result":`+result+`}`))
			}
		}
		return err
	}))
	expect.OK(t, db.Close())
	m.serve(t)
	_, link, _ := m.inspect(t)
	b := m.browse(t, link)
	b.sees(".row[aria-selected=true]", "cell(50000)")
	b.sees("table", "<b id=planted>namestr0<b id=planted>cell")
	b.until(`(document.querySelector(".list").scrollTop = document.querySelector(".list").scrollHeight / 2)`)
	b.sees(".row", "cell(25005)")
	b.until(`document.querySelectorAll(".row").length < 60`)

	// A row that stays in sight is the same element, and those that join it come in order.
	b.until(`(window.kept = find(".row", "cell(25005)")) && (find(".list", "").scrollTop -= 3 * 52)`)
	b.sees(".row", "cell(24990)")
	b.until(`kept.isConnected && [...document.querySelectorAll(".row")].every((row, i, all) => row.ariaPosInSet - all[0].ariaPosInSet === i)`)
	b.until(`(find(".latest", "").focus(), true)`)
	b.press(kb.Enter)
	b.sees(".list:focus .row[aria-selected=true]", "cell(50000)")
	b.press(kb.Home)
	b.sees(".output", "printed <1>")
	b.press("/")
	b.press(kb.Backspace + "TED <31415>") // chromedp types a key that the page has taken
	b.sees(".tally", "1 step")
	b.sees(".source", "cell(31415)")
}

func TestInspectorsKey(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t)
	c.do(http.MethodPost, "/inspector", nil).want(http.StatusForbidden, "on its socket")
	c.get("/ui/").want(http.StatusNotFound)

	ui, link, ticket := m.inspect(t)
	address, key, _ := strings.Cut(link, "/ui/#key=")
	_, ticket, _ = strings.Cut(ticket, "#ticket=")
	page := (&server{Gateway: &testmain.Gateway{URL: address}, token: key}).client(t)
	page.get("/ui/api/state").want(http.StatusOK, `"subjects":[]`)
	page.get("/sandboxes").want(http.StatusNotFound)
	page.as(c.token).get("/sandboxes").want(http.StatusNotFound)
	c.as(key).get("/sandboxes").want(http.StatusUnauthorized)
	for _, token := range []string{c.token, ticket, ""} {
		page.as(token).get("/ui/api/state").want(http.StatusUnauthorized)
		page.as(token).do(http.MethodPost, "/ui/api/restore", obj{}).want(http.StatusUnauthorized)
	}
	page.with("Origin", "http://localhost:1").get("/ui/api/state").want(http.StatusForbidden)
	page.with("Host", "rebound.example.com").get("/ui/").want(http.StatusForbidden)
	page.do(http.MethodPost, "/ui/api/restore", obj{"subject": m.ws, "checkpoint": "abcd"}).want(http.StatusNotFound, "knows no")
	page.do(http.MethodPost, "/ui/api/restore", "{").want(http.StatusBadRequest)

	stranger := page.with("Authorization", "")
	stranger.do(http.MethodPost, "/ui/api/key", obj{"ticket": "wrong"}).want(http.StatusUnauthorized)
	stranger.do(http.MethodPost, "/ui/api/key", obj{"ticket": ticket}).want(http.StatusOK, key)
	stranger.do(http.MethodPost, "/ui/api/key", obj{"ticket": ticket}).want(http.StatusUnauthorized)
	response, err := stranger.open(t.Context(), http.MethodGet, "/ui/", nil)
	expect.OK(t, err)
	expect.OK(t, response.Body.Close())
	if policy := response.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page's policy is %q", policy)
	}

	// A secret that one run was shown is in its checkpoints, and still not on the page.
	expect.OK(t, os.WriteFile(m.ws+"/.env", []byte("KEY=dummy-secret\n"), 0o644))
	m.redoubt(t, "run", "--unhide", ".env", "--", "sh", "-c", "echo MORE=dummy-secret >>.env; echo plain >a.txt")
	row := page.get("/ui/api/steps?subject=" + m.ws).json().list("rows")[0]
	step := page.get("/ui/api/step?id=" + row.at("id").String()).want(http.StatusOK).json()
	for path, want := range map[string]string{
		"diff?from=" + step.text("before") + "&to=" + step.text("after"): "+plain",
		"files?path=.env&checkpoint=" + step.text("after"):               `"withheld":true`,
		"files?path=a.txt&checkpoint=" + step.text("after"):              `"text":"plain\n"`,
	} {
		if got := page.get("/ui/api/"+path).want(http.StatusOK, want); strings.Contains(got.body, "dummy-secret") {
			t.Errorf("%s gave %s", path, got.body)
		}
	}

	// Nor is one that no rule hides any more, as it has gone.
	m.redoubt(t, "run", "--", "sh", "-c", "echo KEY=dummy-secret >.env.local")
	expect.OK(t, os.Remove(m.ws+"/.env.local"))
	row = page.get("/ui/api/steps?subject=" + m.ws).json().list("rows")[1]
	step = page.get("/ui/api/step?id=" + row.at("id").String()).json()
	if got := page.get("/ui/api/diff?from="+step.text("before")+"&to="+step.text("after")).want(http.StatusOK, ".env.local"); strings.Contains(got.body, "dummy-secret") {
		t.Errorf("its diff is %s", got.body)
	}

	if out, status := m.redoubt(t, "ui", "--no-open", "--port", address[strings.LastIndex(address, ":")+1:]); status != 125 || !strings.Contains(out, "already listens") {
		t.Errorf("a port that is taken gave %d: %s", status, out)
	}
	expect.OK(t, ui.Process.Signal(syscall.SIGTERM))
	expect.Eventually(t, "the port is closed", func() bool {
		_, err := page.try(t.Context(), http.MethodGet, "/ui/", nil)
		return err != nil
	})
}
