package code

import (
	"fmt"
	"go/ast"
	"go/parser"
	gotoken "go/token"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func FuzzSearch(f *testing.F) {
	f.Add(`(ab|ks)+\b[^a]?$`, "xAB\r\n\u212a\u017f \n\xff", true, false)
	f.Add("a.é", "long enough for eight at a time: A.É", false, false)
	f.Add(`^\pL{2}(?-i:k)|\B@`, "語жk\n @", true, true)
	f.Fuzz(func(t *testing.T, query, text string, regex, caseSensitive bool) {
		p, err := compile(query, regex, caseSensitive)
		if err != nil || len(p.program.Inst) > 500 || strings.Contains(text, "\x00") || strings.Count(text, "\n") >= maxResultsInTests {
			return
		}
		expression := query
		if !regex {
			expression = regexp.QuoteMeta(query)
		}
		reference, err := regexp.Compile(map[bool]string{false: "(?i)"}[caseSensitive] + expression)
		if err != nil {
			return // such as "*", which the flag seems to give something to repeat
		}
		var got, want []int
		for n, line := range slices.Collect(strings.Lines(strings.TrimPrefix(text, bom))) {
			if reference.MatchString(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) {
				want = append(want, n+1)
			}
		}
		for _, m := range searchText(t, newLineSearch(p, 1, maxResultsInTests, func() error { return nil }), text) {
			got = append(got, m.Line)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s in %q: got the lines %v, want %v", reference, text, got, want)
		}
	})
}

func FuzzSymbols(f *testing.F) {
	names, texts := []string{"a.py", "a.go", "a.tsx", "a.rs", "a.java"}, samples(f)
	for i, name := range names {
		for piece := range strings.SplitSeq(texts[name], "\n\n") {
			f.Add(uint8(i), piece)
		}
	}
	f.Fuzz(func(t *testing.T, language uint8, text string) {
		src, err := parse(names[int(language)%len(names)], text)
		if err != nil {
			return
		}
		for _, s := range src.symbols {
			if s.start >= s.end || s.end > len(text) || s.StartLine != 1+strings.Count(text[:s.start], "\n") || s.EndLine != 1+strings.Count(text[:s.end], "\n") {
				t.Fatalf("%q has %+v", text, s)
			}
			_, _ = src.fit(s, text) // it may well be refused, but a panic would end the guest
		}
	})
}

func FuzzGoFunctions(f *testing.F) {
	f.Add("func a[T any](x struct{}) func() { return nil }\n\n// }\nfunc (r *R[T]) b() {\n\t_ = `}`\n}\nvar c = func() {}\nfunc d(); type E interface{ f() }")
	f.Fuzz(func(t *testing.T, text string) {
		text = "package p\n" + text
		set := gotoken.NewFileSet()
		file, err := parser.ParseFile(set, "", text, parser.SkipObjectResolution)
		src, tooLarge := parse("a.go", text)
		if err != nil || tooLarge != nil || len(text) > maxShown {
			return
		}
		var got []string
		for _, s := range src.symbols {
			got = append(got, fmt.Sprint(s.Name, " ", s.StartLine, s.EndLine))
		}
		for _, declaration := range file.Decls {
			if d, ok := declaration.(*ast.FuncDecl); ok && d.Body != nil && (d.Recv == nil || len(d.Recv.List) == 1) {
				if want := fmt.Sprint(d.Name.Name, " ", set.PositionFor(d.Pos(), false).Line, set.PositionFor(d.End(), false).Line); !slices.Contains(got, want) {
					t.Errorf("%q has %q, which lacks %q", text, got, want)
				}
			}
		}
	})
}
