package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The limits, which docs/api.md lists.
const (
	maxHeader = 64 << 10
	maxBody   = 32 << 20 // of JSON
	maxDepth  = 100      // of JSON

	maxConnections = 8192 // on each listener
	maxRequests    = 4096
	// maxSandboxRequests is for one sandbox's tokens together, so that they cannot crowd out the rest.
	maxSandboxRequests = 256

	headerTimeout = 10 * time.Second
	// stallTimeout bounds the reading of a JSON body, and each step of an upload or of a reply.
	stallTimeout = time.Minute
	idleTimeout  = 5 * time.Minute
)

// requests are those in progress, from callers that have been identified.
type requests struct {
	mu      sync.Mutex
	count   int
	last    time.Time // when the last one ended
	limited map[string]map[*limitedRequest]struct{}
}

// limitedRequest is one by a token for one sandbox.
type limitedRequest struct {
	token  string
	cancel context.CancelCauseFunc
}

// enter admits a request, if there is room.
func (q *requests) enter(who Caller, cancel context.CancelCauseFunc) (leave func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.count >= maxRequests {
		return nil, tooMany(http.StatusServiceUnavailable, maxRequests, "on this gateway")
	} else if len(q.limited[who.Sandbox]) >= maxSandboxRequests {
		return nil, tooMany(http.StatusTooManyRequests, maxSandboxRequests, "with this sandbox's tokens")
	}
	q.count++
	var entry *limitedRequest
	if who.Sandbox != "" {
		if q.limited == nil {
			q.limited = map[string]map[*limitedRequest]struct{}{}
		}
		if q.limited[who.Sandbox] == nil {
			q.limited[who.Sandbox] = map[*limitedRequest]struct{}{}
		}
		entry = &limitedRequest{who.Token, cancel}
		q.limited[who.Sandbox][entry] = struct{}{}
	}
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.count, q.last = q.count-1, time.Now()
		if delete(q.limited[who.Sandbox], entry); len(q.limited[who.Sandbox]) == 0 {
			delete(q.limited, who.Sandbox)
		}
	}, nil
}

func tooMany(status, limit int, where string) error {
	return withStatus(status, fault.New(fault.TooLarge, "%d requests are in progress %s, which is the limit", limit, where).WithHint("wait for some, or close them"))
}

// cancelRevoked ends the requests of every limited token that does not stand any more.
func (q *requests) cancelRevoked(stands func(token string) bool) {
	q.mu.Lock()
	byToken := map[string][]context.CancelCauseFunc{}
	for _, entries := range q.limited {
		for entry := range entries {
			byToken[entry.token] = append(byToken[entry.token], entry.cancel)
		}
	}
	q.mu.Unlock()
	for token, cancels := range byToken {
		if !stands(token) {
			for _, cancel := range cancels {
				cancel(fault.New(fault.Denied, "the token was revoked, or its sandbox was destroyed"))
			}
		}
	}
}

// state returns how many are in progress, and when the last one ended.
func (q *requests) state() (count int, last time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count, q.last
}

// readBody returns a body that is meant to be JSON, without a byte order mark.
func readBody(r *http.Request) ([]byte, error) {
	var body bytes.Buffer
	var err error
	if r.ContentLength <= maxBody {
		body.Grow(int(min(max(r.ContentLength, 0), 1<<20)) + bytes.MinRead) // a mere claim gets no more
		_, err = body.ReadFrom(io.LimitReader(r.Body, maxBody+1))
	}
	switch {
	case max(r.ContentLength, int64(body.Len())) > maxBody:
		return nil, withStatus(http.StatusRequestEntityTooLarge, fault.New(fault.TooLarge, "the body is over %d MiB", maxBody>>20).
			WithHint("send a large file by PUT %s/files", apiSandbox))
	case err != nil:
		return nil, unreadable(err)
	}
	return bytes.TrimPrefix(body.Bytes(), []byte("\ufeff")), nil
}

func unreadable(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return withStatus(http.StatusRequestTimeout, fault.New(fault.TimedOut, "the body did not arrive within %v", stallTimeout))
	}
	return fault.New(fault.Invalid, "cannot read the body: %w", err).WithHint("send as many bytes as Content-Length says")
}

// checkDepth refuses JSON that is nested too deeply, without parsing it.
func checkDepth(data []byte) error {
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return fault.New(fault.Invalid, "the JSON is nested more than %d levels deep", maxDepth).WithHint("send such a value as a string, or in a file")
			}
		}
	}
	return nil
}

// readJSON is readBody and checkDepth.
func readJSON(r *http.Request) ([]byte, error) {
	body, err := readBody(r)
	return body, cmp.Or(err, checkDepth(body))
}

// patientWriter gives up on a client that stops reading, however long the whole reply takes.
type patientWriter struct{ http.ResponseWriter }

func (w patientWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout)) // the server clears it after each request
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(len(data), written+256<<10)])
		written += n
	}
	return written, err
}

// queryBool reads a parameter of the query.
func queryBool(r *http.Request, name string, otherwise bool) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fault.New(fault.Invalid, "%s cannot be %.40q", name, text).WithHint("write true or false")
	}
	return value, nil
}
