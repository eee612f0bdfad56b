package wire

// The primitives on source code. Paths are as for the file primitives.
var (
	// SearchCode finds the lines that match a text or a regular expression.
	SearchCode = Primitive[SearchParams, SearchResult]{"code.search", Reads}
	// SearchRepo is SearchCode by another name.
	SearchRepo = Primitive[SearchParams, SearchResult]{"repo.search", Reads}
	// ListSymbols lists what a file declares.
	ListSymbols = Primitive[SymbolsParams, SymbolList]{"code.symbols", Reads}
	// ReadSymbol returns one declaration.
	ReadSymbol = Primitive[SymbolParams, SymbolSource]{"repo.read_symbol", Reads}
	// PatchSymbol replaces one, with tests as its check. The engine serves it.
	PatchSymbol = Primitive[TestedPatchParams, TestedPatch]{"repo.patch_symbol", Runs}
	// ReplaceSymbol is the guest's part of that.
	ReplaceSymbol = Primitive[PatchParams, Patched]{"repo.patch_symbol", Writes}
	// RunRepoTests is another name for VerifyTests.
	RunRepoTests = Primitive[TestParams, TestRun]{"repo.run_tests", Runs}
)

// SearchParams describes a search.
type SearchParams struct {
	Query         string   `json:"query" jsonschema:"What to find within a line."`
	Path          Text     `json:"path,omitempty" jsonschema:"A folder or a file. By default, the workspace."`
	Regex         bool     `json:"regex,omitempty" jsonschema:"Read the query as a regular expression, in RE2's syntax."`
	CaseSensitive bool     `json:"case_sensitive,omitempty" jsonschema:"Tell upper case from lower."`
	Globs         []string `json:"globs,omitempty" jsonschema:"Search only the files that match one of these, such as *.py or src/**/*.{js,ts}. One that starts with ! excludes."`
	All           bool     `json:"all,omitempty" jsonschema:"Also search what .gitignore and .ignore files exclude."`
	Context       int      `json:"context,omitempty" jsonschema:"How many lines to give before and after each match, up to 10."`
	MaxResults    int      `json:"max_results,omitempty" jsonschema:"The most matches to return: 50 by default, and up to 10000."`
	Within
}

// SearchResult has the first matches, by path and then by line.
type SearchResult struct {
	Matches []Match `json:"matches"`
	Total   int     `json:"total"` // how many those are
	// Truncated says that there are more.
	Truncated bool `json:"truncated,omitempty"`
	// Skipped lists the first of the paths that could not be searched, or not to their end.
	Skipped []Skipped `json:"skipped,omitempty"`
}

// Match is a line. Content has no space at either end; Indent has what began it.
type Match struct {
	File    Text     `json:"file"`
	Line    int      `json:"line"`
	Content string   `json:"content"`
	Indent  string   `json:"indent,omitempty"`
	Before  []string `json:"before,omitempty"`
	After   []string `json:"after,omitempty"`
}

// SymbolsParams names a file.
type SymbolsParams struct {
	Path  Text     `json:"path" jsonschema:"A file of Python, Go, JavaScript, TypeScript, Rust or Java."`
	Kinds []string `json:"kinds,omitempty" jsonschema:"List only these: function, method, class, interface, trait or type."`
	Within
}

// SymbolList has a file's symbols, in order.
type SymbolList struct {
	Symbols  []Symbol `json:"symbols"`
	Language string   `json:"language"`
	Total    int      `json:"total"`
	Note     string   `json:"note,omitempty"`
}

// Symbol is a declaration. Its lines include its decorators, and not the comment above it.
type Symbol struct {
	Name      string `json:"name"`
	Parent    string `json:"parent,omitempty"` // what it is in, such as Outer.Inner
	Kind      string `json:"kind"`
	StartLine int    `json:"start_line"`
	EndLine   int    `json:"end_line"`
	Signature string `json:"signature"`
}

// SymbolParams names one symbol.
type SymbolParams struct {
	Path   Text   `json:"path" jsonschema:"The file that declares it."`
	Symbol string `json:"symbol" jsonschema:"Its name, alone or as Class.method."`
	Line   int    `json:"line,omitempty" jsonschema:"Any of its lines, to choose among several of that name."`
	Within
}

// SymbolSource is a declaration's text.
type SymbolSource struct {
	Path      Text   `json:"path"`
	Symbol    string `json:"symbol"` // in full
	Kind      string `json:"kind"`
	StartLine int    `json:"start_line"`
	EndLine   int    `json:"end_line"`
	Content   Text   `json:"content"`
}

// PatchParams has a symbol's new text.
type PatchParams struct {
	SymbolParams
	Body Text `json:"body" jsonschema:"The whole new declaration, with its decorators and signature, at any indentation."`
}

// Patched says what a patch did.
type Patched struct {
	Path   Text   `json:"path"`
	Symbol string `json:"symbol"`
	WriteResult
}

// TestedPatchParams describes a patch, and the tests that must pass after it.
type TestedPatchParams struct {
	PatchParams
	TestCommand *Text    `json:"test_command,omitempty" jsonschema:"A command that runs tests; if they fail, the patch is taken back. By default pytest, go test or cargo test, as the file is. Empty for none."`
	TimeoutS    *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds that the tests may take; 0 for no limit."`
}

// TestedPatch is the result of PatchSymbol. One that was rolled back has written no bytes.
type TestedPatch struct {
	Patched
	Passed     bool     `json:"passed"`
	RolledBack bool     `json:"rolled_back"`
	TestOutput Text     `json:"test_output"`
	Check      *Checked `json:"check,omitempty"`
}
