package main

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

// inspectedCalls make twice as many events. Every failingCall'th fails.
const inspectedCalls, failingCall = 50_000, 50

//go:embed inspector.js
var pageProbes string

// inspector measures the page in a headless Chromium, over a long log.
func (l *lab) inspector() (err error) {
	home := filepath.Join(l.dir, "inspector")
	if err := cmp.Or(os.MkdirAll(home, 0o700), fillTimeline(home+"/state"), l.flush()); err != nil {
		return err
	}
	command := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(l.ctx, filepath.Join(l.dir, "bin", "redoubt"), args...)
		cmd.Env = []string{"HOME=" + home, "REDOUBT_HOME=" + home + "/state", "REDOUBT_TOKEN=" + benchToken}
		return cmd
	}
	_, stop, err := startGateway(command("serve", "--listen", "127.0.0.1:0", "--workspace", ""))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	tab, closeBrowser, err := l.openBrowser(home)
	if err != nil {
		return err
	}
	defer closeBrowser()

	// Each redoubt ui reads the log anew. The last stays, for the rest.
	var link string
	endUI := func() {}
	defer func() { endUI() }()
	load := func() (time.Duration, error) {
		if err := chromedp.Do(tab, chromedp.Navigate("about:blank"), chromedp.Navigate(link)); err != nil {
			return 0, err
		}
		return timeInPage(tab, fmt.Sprintf("loaded(%d)", inspectedCalls))
	}
	first, err := race{rounds: 3, prepare: func() (err error) {
		endUI()
		link, endUI, err = startUI(command("ui", "--no-open"))
		return err
	}}.run(load)
	if err != nil {
		return err
	}
	const among = "The inspector at 100,000 events: "
	l.report.inform(among+"first load, to the newest step's details", first[0])

	random := rand.New(rand.NewPCG(3, 4))
	anyCall := func(probe string) contender {
		return func() (time.Duration, error) {
			return timeInPage(tab, fmt.Sprintf("%s(%d)", probe, 1+random.IntN(inspectedCalls)))
		}
	}
	for _, action := range []struct {
		name string
		do   contender
	}{
		{"a later load", load},
		{"drag the scroll bar anywhere", anyCall("jump")},
		{"open a step", anyCall("open")},
		{"filter", func() (time.Duration, error) {
			return timeInPage(tab, fmt.Sprintf("filter(%d)", inspectedCalls/failingCall))
		}},
		{"search all output", anyCall("search")},
	} {
		times, err := race{warmUps: 1, rounds: 7}.run(action.do)
		if err != nil {
			return fmt.Errorf("%s: %w", action.name, err)
		}
		l.report.inform(among+action.name, times[0])
	}
	if _, err := load(); err != nil {
		return err
	}
	scrolled, err := inPage[struct {
		Frames []float64
		Blank  int
	}](tab, "scroll()")
	if err != nil {
		return err
	}
	var frames samples
	for _, milliseconds := range scrolled.Frames {
		frames = append(frames, time.Duration(milliseconds*float64(time.Millisecond)))
	}
	l.report.inform(among+"a frame while scrolling", frames)
	l.report.note("The inspector: headless Chromium without a GPU, timed in the page to the frame that shows the result, over %d commands of ten lines of output. "+
		"Scrolling moves 100 pixels in each of %d frames, at up to 60 a second: 99 in 100 took at most %s ms, and %d lacked a row.",
		inspectedCalls, len(frames), figure(float64(frames.quantile(0.99))/float64(time.Millisecond)), scrolled.Blank)
	return nil
}

// openBrowser returns a tab that reaches only 127.0.0.1.
func (l *lab) openBrowser(home string) (tab context.Context, end func(), err error) {
	program, err := findProgram("chromium")
	if err != nil {
		return nil, nil, err
	}
	allocator, free := chromedp.NewExecAllocator(l.ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1400, 1000), chromedp.StartTimeout(2*time.Minute),
		chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home), chromedp.Flag("no-zygote", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	tab, closeTab := chromedp.NewContext(allocator)
	end = func() { closeTab(); free() }
	if err := chromedp.Do(tab); err != nil {
		end()
		return nil, nil, err
	}
	return tab, end, nil
}

// startUI returns the link that the command prints.
func startUI(cmd *exec.Cmd) (link string, end func(), err error) {
	out, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return "", func() {}, err
	}
	link, err = bufio.NewReader(out).ReadString('\n')
	return strings.TrimSpace(link), func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() }, err
}

// inPage calls one of the functions of inspector.js.
func inPage[T any](tab context.Context, call string) (T, error) {
	ctx, cancel := context.WithTimeout(tab, 2*time.Minute)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf("(() => { %s\nreturn %s })()", pageProbes, call), func(p *runtime.EvaluateParams) {
		p.AwaitPromise = new(true)
	}))
}

func timeInPage(tab context.Context, call string) (time.Duration, error) {
	milliseconds, err := inPage[float64](tab, call)
	return time.Duration(milliseconds * float64(time.Millisecond)), err
}

// fillTimeline writes what the engine does for one sandbox's commands.
func fillTimeline(state string) error {
	db, err := eventlog.Open(state)
	if err != nil {
		return err
	}
	const workspace = "/home/user/project"
	return errors.Join(db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		for call := int64(1); call <= inspectedCalls && err == nil; call++ {
			status := 0
			if call%failingCall == 0 {
				status = 1
			}
			result, _ := json.Marshal(map[string]any{ // it holds only strings and numbers
				"exit_code": status, "stdout": strings.Repeat("tests/test_module.py ........ [100%]\n", 9) + fmt.Sprintf("report-%d-end\n", call),
			})
			params := json.RawMessage(fmt.Sprintf(`{"command":"make test SEED=%d;"}`, call))
			if _, err = tx.Append(workspace, engine.EventCallStarted, engine.CallStarted{Sandbox: 1, Call: call, Method: "shell.exec", Params: params}); err == nil {
				_, err = tx.Append(workspace, engine.EventCallFinished, engine.CallFinished{Sandbox: 1, Call: call, Method: "shell.exec", Duration: time.Second, Result: result})
			}
		}
		return err
	}), db.Close())
}
