package browser

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/inspector"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

const (
	windowWidth, windowHeight = 1280, 800
	pollInterval              = 25 * time.Millisecond
)

//go:embed page.js
var pageScript string

// session is a tab with cookies and storage of its own.
type session struct {
	id    string
	tab   context.Context
	close context.CancelFunc
	frame cdp.FrameID
	turn  chan struct{} // held by the call that uses the tab

	// Browser.mu guards these.
	users  int
	used   time.Time
	expiry *time.Timer

	mu   sync.Mutex
	load load
}

// load is what is known of the last attempt to load a page.
type load struct {
	request network.RequestID
	url     string
	status  int
	failure string
	// pending is set from when a navigation is asked for until the page has stopped loading.
	pending bool
}

func newSession(chromium context.Context, id string) (*session, error) {
	s := &session{id: id, turn: make(chan struct{}, 1)}
	s.tab, s.close = chromedp.NewContext(chromium, chromedp.WithNewBrowserContext(throughProxy))
	watchdog := time.AfterFunc(startPatience, s.close)
	defer watchdog.Stop()
	tree, err := chromedp.Call(s.tab, page.GetFrameTree, cdp.Empty{})
	if err == nil {
		s.frame = tree.FrameTree.Frame.ID
		_, err = chromedp.CallBrowser(s.tab, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
			Behavior: cdpbrowser.SetDownloadBehaviorBehaviorDeny, BrowserContextID: chromedp.FromContext(s.tab).BrowserContextID,
		})
		err = errors.Join(err, chromedp.Listen(s.tab, s.hear), chromedp.Do(s.tab, chromedp.EmulateViewport(windowWidth, windowHeight)))
	}
	if err != nil {
		go s.close()
		return nil, fmt.Errorf("open a tab: %w", err)
	}
	return s, nil
}

// hear must not wait for Chromium.
func (s *session) hear(event any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := event.(type) {
	case *page.EventFrameRequestedNavigation:
		s.load.pending = s.load.pending || e.FrameID == s.frame && e.Disposition == page.ClientNavigationDispositionCurrentTab
	case *page.EventFrameStartedLoading:
		s.load.pending = s.load.pending || e.FrameID == s.frame
	case *page.EventFrameStoppedLoading:
		s.load.pending = s.load.pending && e.FrameID != s.frame
	case *network.EventRequestWillBeSent:
		if e.FrameID == s.frame && e.Type == network.ResourceTypeDocument {
			s.load = load{request: e.RequestID, url: e.Request.URL, pending: true}
		}
	case *network.EventResponseReceived:
		if e.RequestID == s.load.request {
			s.load.status = int(e.Response.Status)
		}
	case *network.EventLoadingFailed:
		if e.RequestID == s.load.request && !e.Canceled {
			s.load.failure = e.ErrorText
		}
	case *page.EventJavascriptDialogOpening: // the page stands still until it is answered
		go chromedp.Call(s.tab, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true, PromptText: e.DefaultPrompt}) //nolint:errcheck // it may have gone
	case *inspector.EventTargetCrashed:
		go s.close()
	}
}

func (s *session) lastLoad() load {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.load
}

// until calls done until it returns true or an error, or ctx ends.
func until(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// thrown is an exception of our script's.
type thrown struct{ text string }

func (t thrown) Error() string { return t.text }

// ask calls a function of page.js, in a world that the page's own scripts cannot alter. If
// the page is replaced meanwhile, it asks the next one.
func (s *session) ask(ctx context.Context, into any, function string, args ...any) error {
	list, _ := json.Marshal(append([]any{}, args...)) // they are strings and numbers
	return until(ctx, func() (bool, error) {
		world, err := chromedp.Call(ctx, page.CreateIsolatedWorld, page.CreateIsolatedWorldParams{FrameID: s.frame, WorldName: "redoubt"})
		if err != nil {
			return false, ctx.Err()
		}
		answer, err := chromedp.Call(ctx, runtime.Evaluate, runtime.EvaluateParams{
			Expression: fmt.Sprintf("(async () => {\n%s\nreturn JSON.stringify(await %s(...%s) ?? null)})()", pageScript, function, list),
			ContextID:  world.ExecutionContextID, ReturnByValue: new(true), AwaitPromise: new(true),
		})
		if err != nil {
			return false, ctx.Err()
		} else if e := answer.ExceptionDetails; e != nil && e.Exception != nil {
			return false, thrown{e.Exception.Description}
		}
		var text string
		if err := json.Unmarshal(answer.Result.Value, &text); err != nil {
			return false, err
		}
		return true, json.Unmarshal([]byte(text), into)
	})
}
