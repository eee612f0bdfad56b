// Package browser is the built-in app that drives Chromium.
//
//	browser.New(folder, 5*time.Minute).Handle(table)
//
// Chromium's own sandbox needs user namespaces, which ours forbids. So a page that
// takes over its renderer has a command's rights.
package browser

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/chromedp/cdproto/target"
	"github.com/chromedp/chromedp"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxSessions   = 16
	startPatience = time.Minute
)

// Browser is one Chromium, once it is needed, and its sessions.
type Browser struct {
	folder string
	idle   time.Duration

	mu       sync.Mutex      // guards the rest, and each session's users
	chromium context.Context // ends with the process
	sessions map[string]*session
}

// New returns one that keeps its files in folder, and a session until it has been idle for that long.
func New(folder string, idle time.Duration) *Browser {
	return &Browser{folder: folder, idle: idle, sessions: map[string]*session{}}
}

// Handle adds the primitives to a table.
func (b *Browser) Handle(table wire.LineHandlers) {
	wire.OpenPage.HandleLine(table, b.open)
	wire.ReadPage.HandleLine(table, b.read)
	wire.ExtractText.HandleLine(table, b.extract)
	wire.ClickElement.HandleLine(table, b.click)
	wire.TakeScreenshot.HandleLine(table, b.screenshot)
}

func findChromium() (string, error) {
	names := []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "chrome-headless-shell"}
	for _, name := range names {
		if found, err := exec.LookPath(name); err == nil {
			return found, nil
		}
	}
	return "", fault.New(fault.NoCommand, "browser.* needs Chromium, and the sandbox's PATH has none of %s", strings.Join(names, ", ")).
		WithHint("install it, as with apt install chromium; a snap cannot run in a sandbox, and one in /opt needs the option ro")
}

// start has Chromium running. The caller holds mu.
func (b *Browser) start() error {
	if b.chromium != nil && b.chromium.Err() == nil {
		return nil
	}
	program, err := findChromium()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.folder, 0o700); err != nil {
		return err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(windowWidth, windowHeight),
		chromedp.StartTimeout(startPatience),
		// The sandbox's home lasts, and may be the workspace.
		chromedp.Env("HOME="+b.folder, "XDG_CONFIG_HOME="+b.folder, "XDG_CACHE_HOME="+b.folder, "XDG_DATA_HOME="+b.folder),
		chromedp.ModifyCmdFunc(func(cmd *exec.Cmd) { cmd.Dir = b.folder }),
		chromedp.Flag("no-zygote", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-features", "Translate,OptimizationHints,MediaRouter,AutofillServerCommunication,HttpsUpgrades"),
		// No flag stops all of Chromium's own requests, so they go to a proxy that is nowhere. Each session has the real one.
		chromedp.ProxyServer("nowhere.invalid:80"), chromedp.Flag("host-resolver-rules", "MAP nowhere.invalid ~NOTFOUND"),
	)
	if key := authorityKey(); key != "" {
		options = append(options, chromedp.Flag("ignore-certificate-errors-spki-list", key))
	}
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	chromium, _ := chromedp.NewContext(allocator)
	context.AfterFunc(chromium, free)
	if err := chromedp.Do(chromium); err != nil {
		free()
		return fault.New(fault.NotRunnable, "%s did not start: %s", program, capture.Clip(err.Error(), 2000)).
			WithHint("it needs about 500 MB of memory and 200 processes and threads; a snap cannot run in a sandbox")
	}
	b.chromium = chromium
	return nil
}

// authorityKey returns the hash of the key of the sandbox's own certificate authority, if it
// has secrets. Chromium reads no file of certificates, and this is its one flag for trusting more.
func authorityKey() string {
	data, _ := os.ReadFile(os.Getenv("SSL_CERT_FILE")) // without it there are no secrets
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil && strings.HasPrefix(c.Subject.CommonName, "Redoubt sandbox ") {
			sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
			return base64.StdEncoding.EncodeToString(sum[:])
		}
	}
	return ""
}

// throughProxy gives a session the proxy that the sandbox's variables name, if any.
func throughProxy(p *target.CreateBrowserContextParams) {
	variable := func(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }
	var rules []string
	for _, scheme := range []string{"http", "https"} {
		proxy := cmp.Or(variable(scheme+"_proxy"), variable("all_proxy"), "direct://")
		if u, err := url.Parse(proxy); err == nil && u.Host != "" {
			proxy = u.Scheme + "://" + u.Host // Chromium takes no more
		}
		rules = append(rules, scheme+"="+proxy)
	}
	p.ProxyServer, p.ProxyBypassList = strings.Join(rules, ";"), variable("no_proxy")
}

// acquire returns a session, which is new if id is empty. The caller must release it.
func (b *Browser) acquire(id string) (*session, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.sessions[id]
	if id == "" {
		if err := b.start(); err != nil {
			return nil, err
		} else if err := b.makeRoom(); err != nil {
			return nil, err
		}
		var err error
		if s, err = newSession(b.chromium, fmt.Sprintf("browser-%08x", rand.Uint32())); err != nil {
			return nil, err
		}
		b.sessions[s.id] = s
		s.expiry = time.AfterFunc(b.idle, func() { b.expire(s) })
	} else if s == nil || s.tab.Err() != nil {
		return nil, fault.New(fault.Invalid, "unknown browser session %.40q", id).
			WithHint("a session ends after %v unused, or with its page's process; call %s without it for a new one", b.idle, wire.OpenPage.Name)
	}
	s.users++
	return s, nil
}

// makeRoom ends the session that has been idle for longest, if there are too many. The caller holds mu.
func (b *Browser) makeRoom() error {
	if len(b.sessions) < maxSessions {
		return nil
	}
	var oldest *session
	for _, s := range b.sessions {
		if s.users == 0 && (oldest == nil || s.used.Before(oldest.used)) {
			oldest = s
		}
	}
	if oldest == nil {
		return fault.New(fault.TooLarge, "%d browser sessions are busy, which is the limit", maxSessions).WithHint("wait for one")
	}
	b.drop(oldest)
	return nil
}

func (b *Browser) release(s *session, keep bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.users, s.used = s.users-1, time.Now()
	if s.expiry.Reset(b.idle); !keep {
		b.drop(s)
	}
}

func (b *Browser) expire(s *session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.users == 0 && time.Since(s.used) >= b.idle {
		b.drop(s)
	}
}

func (b *Browser) drop(s *session) {
	s.expiry.Stop()
	delete(b.sessions, s.id)
	go s.close() // which waits for Chromium
}
