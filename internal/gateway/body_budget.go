package gateway

import (
	"io"
	"net/http"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	// maxBodies bounds the JSON bodies in progress together, and maxSandboxBodies those with one sandbox's tokens.
	maxBodies        = 8 * maxBody
	maxSandboxBodies = 2 * maxBody
	// smallBody is how much of each does not count, so that large ones hold up no ordinary call.
	smallBody = 64 << 10
)

// bodies counts the bytes of those that are held in memory.
type bodies struct {
	mu        sync.Mutex
	total     int64
	bySandbox map[string]int64
}

// add counts more bytes, or fewer.
func (b *bodies) add(sandbox string, n int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	tooMuch := func(status, limit int, where string) error {
		return withStatus(status, fault.New(fault.TooLarge, "the bodies in progress %s would be over %d MiB", where, limit>>20).
			WithHint("wait for some, or send a large file by PUT %s/files", apiSandbox))
	}
	if sandbox != "" && b.bySandbox[sandbox]+n > maxSandboxBodies {
		return tooMuch(http.StatusTooManyRequests, maxSandboxBodies, "with this sandbox's tokens")
	} else if b.total+n > maxBodies {
		return tooMuch(http.StatusServiceUnavailable, maxBodies, "on this gateway")
	}
	if b.bySandbox == nil {
		b.bySandbox = map[string]int64{}
	}
	b.total += n
	if b.bySandbox[sandbox] += n; b.bySandbox[sandbox] == 0 {
		delete(b.bySandbox, sandbox)
	}
	return nil
}

// admit counts a request's body until release: at once if its length is known, and otherwise as it is read.
func (b *bodies) admit(who Caller, r *http.Request) (release func(), err error) {
	body := &countedBody{ReadCloser: r.Body, all: b, sandbox: who.Sandbox, covered: smallBody}
	if r.Body = body; r.ContentLength <= maxBody { // a longer one is refused for that
		err = body.cover(r.ContentLength)
	}
	return func() { _ = b.add(who.Sandbox, smallBody-body.covered) }, err // only more can fail
}

type countedBody struct {
	io.ReadCloser
	all           *bodies
	sandbox       string
	read, covered int64
}

func (c *countedBody) cover(size int64) (err error) {
	if size > c.covered {
		if err = c.all.add(c.sandbox, size-c.covered); err == nil {
			c.covered = size
		}
	}
	return err
}

func (c *countedBody) Read(into []byte) (int, error) {
	n, err := c.ReadCloser.Read(into)
	c.read += int64(n)
	if refusal := c.cover(c.read); refusal != nil {
		return 0, refusal
	}
	return n, err
}
