package capture

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func randomText(r *rand.Rand) string {
	var text strings.Builder
	for range r.IntN(60) {
		text.WriteRune([]rune("aé€😀")[r.IntN(4)])
	}
	return text.String()
}

func TestBufferKeepsBothEndsHoweverItIsWritten(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text, limit := randomText(r), r.IntN(80)
		b := New(limit)
		for rest := text; rest != ""; {
			n, _ := b.Write([]byte(rest[:1+r.IntN(len(rest))]))
			rest = rest[n:]
		}
		got := b.String()
		if b.Size() != int64(len(text)) || b.Truncated() != (len(text) > limit) || got != Clip(text, limit) {
			t.Fatalf("%q in %d bytes: size %d, truncated %v, %q", text, limit, b.Size(), b.Truncated(), got)
		}
		if !b.Truncated() {
			continue
		}
		parts := strings.Split(got, "\n")
		head, gap, tail := parts[0], parts[1], parts[2]
		kept := len(head) + len(tail)
		if !utf8.ValidString(got) || !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) ||
			kept > limit || kept < limit-6 || !strings.Contains(gap, fmt.Sprintf(" %d ", len(text)-kept)) {
			t.Fatalf("%q in %d bytes: %q", text, limit, got)
		}
	}
}

func TestLogAccountsForEveryByte(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		text, log := randomText(r), NewLog(4+r.IntN(30))
		var offset int64
		for rest := text; rest != ""; {
			n, _ := log.Write([]byte(rest[:1+r.IntN(len(rest))]))
			rest = rest[n:]
			data, next, dropped := log.Read(offset, rest != "")
			if string(data) != text[offset+dropped:next] || !utf8.Valid(data) {
				t.Fatalf("%q from %d: %q, next %d, dropped %d", text, offset, data, next, dropped)
			}
			offset = next
		}
		if offset != int64(len(text)) {
			t.Fatalf("%q: read up to %d", text, offset)
		}
	}
}
