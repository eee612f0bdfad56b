package code

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func searchText(t *testing.T, s *lineSearch, text string) []wire.Match {
	t.Helper()
	found, err := s.search(strings.NewReader(text), func([]byte) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func searcher(t *testing.T, query string, regex, caseSensitive bool, context int) *lineSearch {
	t.Helper()
	p, err := compile(query, regex, caseSensitive)
	if err != nil {
		t.Fatal(err)
	}
	return newLineSearch(p, context, maxResultsInTests, func() error { return nil })
}

const maxResultsInTests = 1000

func randomExpression(rng *rand.Rand, depth int) string {
	atoms := []string{"a", "ab", "ks", "B", "é", "ж", "語", " ", ".", `\w`, `\s`, `\b`, `\B`, "^", "$", "[ab]", "[^a]", `\pL`, `\x{fffd}`, "(?-i:k)", "@"}
	if depth == 0 {
		return atoms[rng.IntN(len(atoms))]
	}
	shapes := []string{"%s%s", "%s%s", "%s%s", "(%s|%s)", "(%s)*%s", "(%s)+%s", "%s(%s)?", "(%s){0,2}%s", "(%s){2}%s"}
	return fmt.Sprintf(shapes[rng.IntN(len(shapes))], randomExpression(rng, depth-1), randomExpression(rng, rng.IntN(depth)))
}

func TestLinesMatchAsPackageRegexpSays(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "A", "b", "B", "k", "K", "s", "S", "é", "É", "ж", "Ж", "語", " ", "`", "@", "\xff", "\u212a", "\u017f"}
	matches := 0
	for range 1500 {
		query, caseSensitive := randomExpression(rng, rng.IntN(4)), rng.IntN(2) == 0
		reference := regexp.MustCompile(map[bool]string{false: "(?i)"}[caseSensitive] + query)
		var text strings.Builder
		var want, got []int
		alphabet := pieces[:len(pieces)-2*rng.IntN(2)] // the last two turn the sieve off
		for n := range 30 {
			var line string
			for range rng.IntN(12) {
				line += alphabet[rng.IntN(len(alphabet))]
			}
			if text.WriteString(line + []string{"\n", "\r\n"}[rng.IntN(2)]); reference.MatchString(line) {
				want = append(want, n+1)
			}
		}
		for _, m := range searchText(t, searcher(t, query, true, caseSensitive, 0), text.String()) {
			got = append(got, m.Line)
		}
		if matches += len(want); !reflect.DeepEqual(got, want) {
			t.Fatalf("%s in %q: got the lines %v, want %v", reference, text.String(), got, want)
		}
	}
	if matches < 1000 {
		t.Errorf("only %d lines matched", matches)
	}
}

func TestAnAutomatonThatOutgrowsItsTableStaysRightAndCanBeStopped(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	line := make([]byte, 20_000)
	for i := range line {
		line[i] = "ab"[rng.IntN(2)]
	}
	s, restarts := searcher(t, "a[ab]{14}$", true, true, 0), 0
	s.breathe = func() error { restarts++; return nil }
	for _, b := range []byte("ab") {
		line[len(line)-15] = b
		if end, err := s.match(line); err != nil || (end >= 0) != (b == 'a') {
			t.Errorf("with %c: got %d, %v", b, end, err)
		}
	}
	stop := errors.New("stop")
	s.breathe = func() error { return stop }
	if _, err := s.match(line); restarts == 0 || !errors.Is(err, stop) {
		t.Errorf("it restarted %d times, and then gave %v", restarts, err)
	}
}

func TestContextAndNumbersCrossBlocks(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	var lines, shown []string
	for i := range 400 {
		line := fmt.Sprintf("%s%d ", []string{"needle", "hay", "hay"}[rng.IntN(3)], i) + strings.Repeat("x", []int{0, 10, 50_000, 300_000}[rng.IntN(20)/6])
		lines, shown = append(lines, line), append(shown, excerpt([]byte(line), 0))
	}
	var want []wire.Match
	for i, line := range shown {
		if strings.HasPrefix(line, "needle") {
			want = append(want, wire.Match{Line: i + 1, Before: shown[max(0, i-3):i], After: shown[i+1 : min(i+4, len(lines))]})
		}
	}
	got := searchText(t, searcher(t, "^NEEDLE", true, false, 3), bom+strings.Join(lines, "\r\n"))
	if len(got) != len(want) {
		t.Fatalf("got %d matches, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i].Content = ""; fmt.Sprint(got[i]) != fmt.Sprint(want[i]) {
			t.Fatalf("got %.20v, want %.20v", got[i], want[i])
		}
	}
}

func TestALongLineIsShownAroundItsMatch(t *testing.T) {
	found := searchText(t, searcher(t, "a.b", false, true, 0), "axb\n"+strings.Repeat("é", 1<<19)+"a.b"+strings.Repeat("é", 1<<19))
	if len(found) != 1 || found[0].Line != 2 || !regexp.MustCompile(`^…é{100,}a\.bé{50,}…$`).MatchString(found[0].Content) || len(found[0].Content) > maxShown+6 {
		t.Errorf("got %v", found)
	}
}

func TestWhatStopsASearchIsSaid(t *testing.T) {
	s := searcher(t, "needle", false, true, 0)
	if found := searchText(t, s, "needle\n\x00"); found != nil {
		t.Errorf("a binary file gave %v", found)
	}
	for phrase, rest := range map[string][]byte{"binary": append(bytes.Repeat([]byte("\n"), blockSize), 0), "over 64 MiB": bytes.Repeat([]byte("x"), maxLine)} {
		found, err := s.search(bytes.NewReader(append([]byte("needle\n"), rest...)), func([]byte) bool { return false })
		if len(found) != 1 || err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%s: got %v, %v", phrase, found, err)
		}
	}
}

func TestBadQueriesAreRefused(t *testing.T) {
	for _, query := range []string{"", "(", "(?=a)", `a\nb`, "a\nb", strings.Repeat("a", maxQuery+1), strings.Repeat("a{1000}", 60)} {
		if _, err := compile(query, true, false); err == nil || fault.From(err).Hint == "" {
			t.Errorf("%.20q: got %v", query, err)
		}
	}
}
