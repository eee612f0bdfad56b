package engine

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Only the secrets have the letters Q, X and Z, so none may be left, wherever a stream is cut.
func TestNoPartOfASecretIsGlimpsed(t *testing.T) {
	values := []string{"QZX QQZ", "QZX QQZ XXXX", "ZZXQZ", "XQXQ\nZQZQZQZQZQZQZQZQZQ"}
	p := policy.Policy{Env: []string{"A_KEY=" + values[0], "B_KEY=" + values[1], "C_KEY=" + values[2], "D_KEY=" + values[3]}}
	secrets, redactor := p.Redacted(nil), p.Redactor(nil)
	pieces := append([]string{"https://me:QZ@host/", "plain words", "line\n"}, values...)
	random := rand.New(rand.NewPCG(1, 2))
	var stream strings.Builder
	for stream.Len() < 2*wire.GlimpseSize {
		stream.WriteString(pieces[random.IntN(len(pieces))] + ".")
	}
	for range 300 {
		size := random.IntN(stream.Len())
		got := redactPart(stream.String()[max(0, size-wire.GlimpseSize):size], int64(size), secrets, redactor)
		if i := strings.IndexAny(got, "QXZ"); i >= 0 || len(got) < min(size, wire.GlimpseSize)/2-100 {
			t.Fatalf("of %d bytes, %d are shown, with a secret's at %d", size, len(got), i)
		}
	}
	if got := redactPart("50% ...", 7, secrets, redactor); got != "50% ..." {
		t.Errorf("an unfinished line became %q", got)
	}
}
