package execserver

import (
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// Only spaces and commas are lost, and a requirement that was parted off stays whole.
func FuzzSplitRequirements(f *testing.F) {
	f.Add("a >= 1, <2, b[c, d] e==1")
	f.Add("a; python_version < '3.11'")
	bare := func(text string) string { return strings.Join(strings.Fields(strings.ReplaceAll(text, ",", " ")), " ") }
	f.Fuzz(func(t *testing.T, text string) {
		parts := splitRequirements(text)
		expect.Equal(t, bare(strings.Join(parts, " ")), bare(text))
		for _, part := range parts {
			if again := splitRequirements(part); len(again) > 1 {
				t.Errorf("%q has %q, which is %q", text, part, again)
			}
		}
	})
}
