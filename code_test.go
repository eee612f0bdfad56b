//go:build linux

package redoubt_test

import (
	"reflect"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestSearchAndSymbols(t *testing.T) {
	sb := open(t, redoubt.Options{})
	expect.OK(t, sb.Files().Write(t.Context(), "src/a.py", []byte("class A:\n  def f(self): pass\n  def g(self): pass\n")))

	matches, more, err := sb.Search(t.Context(), `DEF \w`, &redoubt.SearchOptions{Regex: true, Globs: []string{"*.py"}, Context: 1, MaxResults: 1})
	want := []redoubt.Match{{File: "src/a.py", Line: 2, Content: "def f(self): pass", Indent: "  ", Before: []string{"class A:"}, After: []string{"  def g(self): pass"}}}
	if expect.OK(t, err); !more || !reflect.DeepEqual(matches, want) {
		t.Errorf("got %+v, %v", matches, more)
	}
	_, _, err = sb.Search(t.Context(), "", nil)
	wantError(t, err, redoubt.ErrInvalid, "query")

	symbols, err := sb.Symbols(t.Context(), "src/a.py")
	if expect.OK(t, err); len(symbols) != 3 || symbols[2] != (redoubt.Symbol{Name: "g", Parent: "A", Kind: "method", StartLine: 3, EndLine: 3, Signature: "def g(self)"}) {
		t.Errorf("got %+v", symbols)
	}
}
