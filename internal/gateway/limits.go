package gateway

import (
	"context"
	"net/http"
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
