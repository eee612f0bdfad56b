package engine

import (
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// printableAll is for texts that hold names which a sandbox chose.
func printableAll(texts []string) []string {
	for i, text := range texts {
		texts[i] = printable.Line(text)
	}
	return texts
}

func remark(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxRemark)], "") }

func remarks(texts []string) (cut []string) {
	for _, text := range printable.First(texts, maxLeftBehind) {
		cut = append(cut, remark(text))
	}
	return cut
}

// restate wraps an error, which is the format's first argument, and keeps its code and its hint.
func restate(err error, format string, args ...any) error {
	f := fault.From(err)
	return fault.New(f.Code, format, append([]any{err}, args...)...).WithHint("%s", f.Hint)
}
