package gateway

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestBodiesAreBoundedTogether(t *testing.T) {
	var b bodies
	var releases []func()
	// send holds a body until the end. One of no stated length is read.
	send := func(sandbox string, length int64, text string) int {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(text))
		r.ContentLength = length
		release, err := b.admit(Caller{Sandbox: sandbox}, r)
		if releases = append(releases, release); err == nil {
			_, err = readBody(r)
		}
		if err != nil {
			return statusOf(err)
		}
		return http.StatusOK
	}
	large := strings.Repeat(" ", 1<<20)
	for i, step := range []struct {
		sandbox string
		length  int64
		text    string
		want    int
	}{
		{"a", -1, large, 0}, {"a", maxBody, "", 0}, {"a", maxBody, "", http.StatusTooManyRequests}, {"a", maxBody - 1<<20, "", 0},
		{"a", -1, large, http.StatusTooManyRequests}, {"a", -1, "{}", 0}, {"a", maxBody + 1, "", http.StatusRequestEntityTooLarge},
		{"b", maxBody, "", 0}, {"b", maxBody, "", 0}, {"", maxBody, "", 0}, {"", maxBody, "", 0}, {"", maxBody, "", 0}, {"", maxBody, "", 0},
		{"", 1 << 20, "", http.StatusServiceUnavailable}, {"c", -1, large, http.StatusServiceUnavailable}, {"c", smallBody, "", 0},
	} {
		if got := send(step.sandbox, step.length, step.text); got != cmp.Or(step.want, http.StatusOK) {
			t.Errorf("step %d: got %d", i, got)
		}
	}
	for _, release := range releases {
		release()
	}
	if b.total != 0 || len(b.bySandbox) != 0 {
		t.Errorf("%d bytes are left: %v", b.total, b.bySandbox)
	}
}
