package browser

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	briefTimeout = 10 * time.Second
	// maxText is in UTF-16 units, and maxSide in pixels.
	maxText = 1 << 20
	maxSide = 16384
	// The most pixels of a screenshot: a page of the window's width, at full length.
	maxArea = windowWidth * maxSide
)

// in gives work its turn at a session's tab, and the call's time. If there is no id, the session is new, and stays only if work succeeds.
func (b *Browser) in(ctx context.Context, p wire.PageParams, timeout time.Duration, work func(context.Context, *session) error) (err error) {
	if p.TimeoutS < 0 {
		return fault.New(fault.Invalid, "timeout_s is negative")
	}
	s, err := b.acquire(p.SessionID)
	if err != nil {
		return err
	}
	defer func() { b.release(s, s.tab.Err() == nil && (p.SessionID != "" || err == nil && ctx.Err() == nil)) }()
	timeout = cmp.Or(wire.Seconds(&p.TimeoutS), timeout)
	timed, cancel := context.WithTimeout(s.tab, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	select {
	case s.turn <- struct{}{}:
		err = work(timed, s)
		<-s.turn
	case <-timed.Done():
		err = timed.Err()
	}
	switch {
	case err == nil || fault.From(err).Code != fault.Internal:
	case s.tab.Err() != nil:
		return fault.New(fault.Internal, "the browser's process ended, and the session with it").
			WithHint("call %s for a new one; Chromium counts towards the sandbox's limits on memory and processes", wire.OpenPage.Name)
	case timed.Err() != nil:
		return fault.New(fault.TimedOut, "the page did not answer within %v", timeout).WithHint("give a longer timeout_s")
	}
	return err
}

// at is in for a session that exists.
func (b *Browser) at(ctx context.Context, p wire.PageParams, timeout time.Duration, work func(context.Context, *session) error) error {
	if p.SessionID == "" {
		return fault.New(fault.Invalid, "session_id is required").WithHint("%s returns one", wire.OpenPage.Name)
	}
	return b.in(ctx, p, timeout, work)
}

func (b *Browser) open(ctx context.Context, p wire.GotoParams) (content wire.Page, err error) {
	if p.URL == "" {
		return content, fault.New(fault.Invalid, "url is required")
	} else if scheme, rest, _ := strings.Cut(strings.ToLower(p.URL), "://"); scheme != "http" && scheme != "https" || rest == "" {
		return content, fault.New(fault.Invalid, "the url %.100q is not an http or https one", p.URL).WithHint("to see a file, serve its folder: python3 -m http.server")
	}
	err = b.in(ctx, wire.PageParams{SessionID: p.SessionID, TimeoutS: p.TimeoutS}, wire.AppTimeout, func(ctx context.Context, s *session) error {
		arrived, err := chromedp.Call(ctx, page.Navigate, page.NavigateParams{URL: p.URL})
		switch {
		case err != nil && ctx.Err() == nil:
			return fault.New(fault.Invalid, "cannot load %.100q: %w", p.URL, err)
		case err != nil:
			s.stopLoading()
			return err
		case arrived.IsDownload:
			return fault.New(fault.Invalid, "%.100q is a download, and no page", p.URL).WithHint("fetch it with a command, such as curl")
		case arrived.ErrorText != "" && s.lastLoad().status == 0: // or it is an error of HTTP's, with no body
			return unreachable(cmp.Or(s.lastLoad().url, p.URL), arrived.ErrorText)
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
		content, err = s.content(ctx)
		return err
	})
	return content, err
}

func unreachable(address, why string) error {
	u, err := url.Parse(address)
	if err != nil {
		u = new(url.URL)
	}
	failure := fault.New(fault.Unreachable, "cannot load %.200s: %s", u.Redacted(), why)
	if failure.Target = []byte(u.Hostname()); u.Hostname() == "localhost" || u.Hostname() == "127.0.0.1" {
		failure.Hint = "inside a sandbox, localhost is its own: a server on the host needs the option host_port"
	}
	return failure
}

func (s *session) stopLoading() {
	ctx, cancel := context.WithTimeout(s.tab, time.Second)
	defer cancel()
	_, _ = chromedp.Call(ctx, page.StopLoading, cdp.Empty{}) // a page that is stuck stays so
}

// settle waits for a page to load, and for its scripts to fill it in. One that is
// still loading when three quarters of the time are over is taken as it is.
func (s *session) settle(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	waiting, cancel := context.WithTimeout(ctx, time.Until(deadline)*3/4)
	defer cancel()
	_ = until(waiting, func() (bool, error) {
		if s.lastLoad().pending {
			return false, nil
		}
		return s.ask(waiting, new(any), "calm") != nil || !s.lastLoad().pending, nil
	})
	if last := s.lastLoad(); last.failure != "" && last.status == 0 {
		return unreachable(last.url, last.failure)
	}
	return ctx.Err()
}

func (s *session) content(ctx context.Context) (content wire.Page, err error) {
	err = s.ask(ctx, &content, "content", maxText)
	last := s.lastLoad()
	if content.SessionID, content.Status = s.id, last.status; strings.HasPrefix(content.URL, "chrome-error:") {
		content.URL = last.url
	}
	return content, err
}

func (b *Browser) read(ctx context.Context, p wire.PageParams) (content wire.Page, err error) {
	err = b.at(ctx, p, briefTimeout, func(ctx context.Context, s *session) (err error) {
		content, err = s.content(ctx)
		return err
	})
	return content, err
}

// find waits until a function of page.js has an answer about an element.
func find[T any](ctx context.Context, s *session, function, selector, what string) (found *T, err error) {
	if selector == "" {
		return nil, fault.New(fault.Invalid, "selector is required")
	}
	answered := false
	err = until(ctx, func() (bool, error) {
		err := s.ask(ctx, &found, function, selector, maxText)
		answered = answered || err == nil
		return found != nil, err
	})
	if t, ok := errors.AsType[thrown](err); ok && strings.HasPrefix(t.text, "SyntaxError") {
		return nil, fault.New(fault.Invalid, "%.100q is not a CSS selector", selector)
	} else if answered && errors.Is(err, context.DeadlineExceeded) {
		return nil, fault.New(fault.NotFound, "no %s matches %.100q", what, selector).
			WithHint("%s shows what the page has; for one that is slow, give a longer timeout_s", wire.ReadPage.Name)
	}
	return found, err
}

func (b *Browser) extract(ctx context.Context, p wire.ElementParams) (result wire.Extracted, err error) {
	err = b.at(ctx, p.PageParams, briefTimeout, func(ctx context.Context, s *session) error {
		found, err := find[wire.Extracted](ctx, s, "extract", p.Selector, "element")
		if err == nil {
			result = *found
		}
		return err
	})
	result.SessionID, result.Selector = p.SessionID, p.Selector
	return result, err
}

func (b *Browser) click(ctx context.Context, p wire.ElementParams) (result wire.Clicked, err error) {
	result.SessionID, result.Selector = p.SessionID, p.Selector
	err = b.at(ctx, p.PageParams, briefTimeout, func(ctx context.Context, s *session) error {
		at, err := find[struct{ X, Y float64 }](ctx, s, "aim", p.Selector, "element that can be clicked")
		if err != nil {
			return err
		}
		if err := chromedp.Do(ctx, chromedp.MouseClickXY(at.X, at.Y)); err != nil {
			return err
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
		return s.ask(ctx, &result.URL, "address")
	})
	return result, err
}

func (b *Browser) screenshot(ctx context.Context, p wire.ScreenshotParams) (result wire.Screenshot, err error) {
	result.SessionID, result.ContentType = p.SessionID, "image/png"
	err = b.at(ctx, p.PageParams, wire.AppTimeout, func(ctx context.Context, _ *session) error {
		params := page.CaptureScreenshotParams{Format: page.CaptureScreenshotFormatPng}
		if p.FullPage {
			layout, err := chromedp.Call(ctx, page.GetLayoutMetrics, cdp.Empty{})
			if err != nil {
				return err
			}
			whole := layout.CSSContentSize
			width := max(windowWidth, min(whole.Width, maxSide))
			params.Clip = &page.Viewport{Width: width, Height: min(whole.Height, float64(int(maxArea/width))), Scale: 1}
			params.CaptureBeyondViewport, result.Truncated = new(true), whole.Width > width || whole.Height > params.Clip.Height
		}
		image, err := chromedp.Call(ctx, page.CaptureScreenshot, params)
		result.ImageBase64 = base64.StdEncoding.EncodeToString(image.Data)
		return err
	})
	return result, err
}
