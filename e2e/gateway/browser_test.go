//go:build linux

package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// tab is a page in a headless Chromium of its own, which reaches only 127.0.0.1.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func (m *machine) browse(t *testing.T, link string) tab {
	program, err := exec.LookPath("chromium")
	if err != nil {
		testmain.Missing(t, "chromium is not installed")
	}
	folder := m.root + "/browser"
	expect.OK(t, os.MkdirAll(folder, 0o700))
	allocator, free := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1400, 1000), chromedp.StartTimeout(expect.Patience),
		chromedp.Env("HOME="+folder, "XDG_CONFIG_HOME="+folder, "XDG_CACHE_HOME="+folder), chromedp.Flag("no-zygote", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(allocator)
	var thrown testmain.Buffer
	t.Cleanup(func() {
		closeTab()
		if free(); thrown.String() != "" {
			t.Errorf("the page threw:\n%s", thrown.String())
		}
	})
	expect.OK(t, chromedp.Do(ctx))
	expect.OK(t, chromedp.Listen(ctx, func(event any) {
		if e, ok := event.(*runtime.EventExceptionThrown); ok {
			details, _ := json.Marshal(e.ExceptionDetails)
			fmt.Fprintf(&thrown, "%s\n", details)
		}
	}))
	b := tab{t, ctx}
	b.do(chromedp.Navigate(link))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, expect.Patience)
	defer cancel()
	expect.OK(b.t, chromedp.Do(ctx, steps...))
}

// eval returns an expression's value as a string, or "" if it has none yet. In it, find(selector, text)
// is the first element in sight that matches the one and holds the other.
func (b tab) eval(expression string) string {
	const find = `(selector, text) => [...document.querySelectorAll(selector)].find((e) => e.checkVisibility({visibilityProperty: true}) && e.textContent.includes(text))`
	ctx, cancel := context.WithTimeout(b.ctx, expect.Patience)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[string](fmt.Sprintf("((find) => String((%s) ?? ''))(%s)", expression, find)))
	return value
}

func (b tab) until(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(expect.Patience); b.eval("Boolean("+expression+")") != "true"; time.Sleep(30 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s; the page says:\n%s", expression, b.eval("document.body.innerText"))
		}
	}
}

func finding(selector, text string) string {
	arguments, _ := json.Marshal([]string{selector, text})
	return "find(..." + string(arguments) + ")"
}

func (b tab) sees(selector, text string) {
	b.t.Helper()
	b.until(finding(selector, text))
}

func (b tab) loses(selector, text string) {
	b.t.Helper()
	b.until("!" + finding(selector, text))
}

// click waits for an element that is enabled and that nothing covers, and clicks it.
func (b tab) click(selector, text string) {
	b.t.Helper()
	b.until(`((e) => {
		if (!e || e.disabled) return false;
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		return e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)) && (e.click(), true);
	})(` + finding(selector, text) + `)`)
}

func (b tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// confirm presses a dialog's main button, and waits until it has closed.
func (b tab) confirm(verb string) {
	b.t.Helper()
	b.click("dialog .primary", verb)
	b.until(`!find("dialog .primary", "")`)
	if strings.Contains(b.eval(`find("dialog footer", "")?.textContent`), "Close") {
		b.click("dialog button", "Close")
	}
	b.loses("dialog", "")
}

// readable waits for a dark page or a light one, and wants WCAG's contrast of 4.5 for all the text in sight.
func (b tab) readable(dark bool) {
	b.t.Helper()
	const tools = `
		const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
		const luminance = (...colours) => {
			for (paint.fillStyle of ["white", ...colours]) paint.fillRect(0, 0, 1, 1);
			const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((c) => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
			return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
		};
		const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];`
	b.until(fmt.Sprintf(`(() => { %s return luminance(...behind(find(".detail", ""))) < 0.2 === %t })()`, tools, dark))
	if faint := b.eval(`(() => {` + tools + `
		const texts = [...document.querySelectorAll("body *")].filter((e) => e.checkVisibility({visibilityProperty: true}) && [...e.childNodes].some((n) => n.data?.trim()));
		return [texts.length > 20, ...new Set(texts.flatMap((e) => {
			const [ground, ink] = [luminance(...behind(e)), luminance(...behind(e), getComputedStyle(e).color)];
			const ratio = Math.max(ground / ink, ink / ground);
			return ratio < 4.5 ? e.localName + "." + e.className + " " + ratio.toFixed(1) : [];
		}))];
	})()`); faint != "true" {
		b.t.Errorf("with dark %t, these are faint: %s", dark, faint)
	}
}
