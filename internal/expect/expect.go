// Package expect has the assertions that tests share.
package expect

import (
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Patience is how long anything may take on a loaded machine before it counts as hung.
const Patience = 4 * time.Minute

// OK ends the test if there is an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		return
	}
	if hint := fault.From(err).Hint; hint != "" {
		t.Fatalf("%v (%s)", err, hint)
	}
	t.Fatal(err)
}

// Value returns v, and panics if there is an error. It is for setting a test up.
func Value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Equal fails the test, and lets it go on, if the two differ.
func Equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

// Contains fails the test, and lets it go on, if the text lacks any of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.5000q lacks %q", text, part)
		}
	}
}

// Eventually waits for a condition, and ends the test if it never holds. One that is slow to ask is asked less often.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); ; {
		asked := time.Now()
		if holds() {
			return
		} else if asked.Sub(began) > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5*time.Millisecond + min(2*time.Since(asked), 300*time.Millisecond))
	}
}
