package redoubt

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// SearchOptions narrows a search, and shapes its result.
type SearchOptions struct {
	Path          string // a folder or a file; by default, the workspace
	Regex         bool   // the query is in the syntax of package regexp
	CaseSensitive bool
	Globs         []string // the files to search; one that starts with ! excludes
	All           bool     // also search what .gitignore and .ignore files name
	Context       int      // lines before and after each match, up to 10
	MaxResults    int      // 50 if it is zero
}

// Match is a line. Content has no space at either end; Indent has what began it.
type Match struct {
	File            string
	Line            int
	Content, Indent string
	Before, After   []string
}

// Search returns the first lines that match, by path and then by line, and whether there are more. o may be nil.
func (sb *Sandbox) Search(ctx context.Context, query string, o *SearchOptions) (matches []Match, more bool, err error) {
	o = orZero(o)
	var out wire.SearchResult
	err = sb.do(ctx, call{Method: wire.SearchCode.Name, Params: wire.SearchParams{
		Query: query, Path: wire.Text(o.Path), Regex: o.Regex, CaseSensitive: o.CaseSensitive,
		Globs: o.Globs, All: o.All, Context: o.Context, MaxResults: o.MaxResults,
	}}, &out)
	return convert(out.Matches, func(m wire.Match) Match {
		return Match{string(m.File), m.Line, m.Content, m.Indent, m.Before, m.After}
	}), out.Truncated, err
}

// Symbol is a declaration. Its lines include its decorators, and not the comment above it.
type Symbol struct {
	Name, Parent       string
	Kind               string // "function", "method", "class", "interface", "trait" or "type"
	StartLine, EndLine int
	Signature          string
}

// Symbols lists what a file of Python, Go, JavaScript, TypeScript, Rust or Java declares.
func (sb *Sandbox) Symbols(ctx context.Context, path string) ([]Symbol, error) {
	var out wire.SymbolList
	err := sb.do(ctx, call{Method: wire.ListSymbols.Name, Params: wire.SymbolsParams{Path: wire.Text(path)}}, &out)
	return convert(out.Symbols, func(s wire.Symbol) Symbol { return Symbol(s) }), err
}
