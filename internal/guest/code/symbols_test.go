package code

import (
	"fmt"
	"go/ast"
	"go/parser"
	gotoken "go/token"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// samples returns the files in testdata, by a name that gives their language. In
// their comments, "<name kind" is on a symbol's first line and ">name" on its last.
func samples(t testing.TB) map[string]string {
	texts := map[string]string{}
	for name, file := range map[string]string{"a.py": "python", "a.go": "go", "a.tsx": "tsx", "a.rs": "rust", "a.java": "java"} {
		data, err := os.ReadFile("testdata/" + file + ".txt")
		if err != nil {
			t.Fatal(err)
		}
		texts[name] = string(data)
	}
	return texts
}

func mustParse(t *testing.T, name, text string) *source {
	t.Helper()
	src, err := parse(name, text)
	if err != nil || src.broken > 0 {
		t.Fatalf("%s: %v, %+v", name, err, src.broken)
	}
	return src
}

func TestSymbolsHaveTheirTrueLines(t *testing.T) {
	mark := regexp.MustCompile(`<(\S+) (\w+)|>(\S+)`)
	for name, text := range samples(t) {
		var want []string
		opened := map[string]int{}
		for i, line := range strings.Split(text, "\n") {
			for _, m := range mark.FindAllStringSubmatch(regexp.MustCompile(` (#|//) [<>].*`).FindString(line), -1) {
				if m[1] != "" {
					opened[m[1]], want = len(want), append(want, fmt.Sprintf("%s %s %d", m[1], m[2], i+1))
				} else {
					want[opened[m[3]]] += fmt.Sprintf("-%d", i+1)
				}
			}
		}
		for _, variant := range []string{text, bom + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(strings.TrimSpace(text), "    ", "\t")} {
			var got []string
			for _, s := range mustParse(t, name, variant).symbols {
				got = append(got, fmt.Sprintf("%s %s %d-%d", s.fullName(), s.Kind, s.StartLine, s.EndLine))
			}
			if len(want) == 0 || !slices.Equal(got, want) {
				t.Errorf("%s:\n got %q\nwant %q", name, got, want)
				break
			}
		}
	}
}

func TestGoFunctionsAreWhereGoSaysTheyAre(t *testing.T) {
	names, _ := filepath.Glob("../../engine/*.go")
	if len(names) == 0 {
		t.Fatal("there are no sources")
	}
	for _, name := range names {
		text, _ := os.ReadFile(name) // or else the parser fails
		set := gotoken.NewFileSet()
		file, err := parser.ParseFile(set, name, text, 0)
		if err != nil {
			t.Fatal(err)
		}
		var want, got []string
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok {
				want = append(want, fmt.Sprint(f.Name, set.Position(f.Pos()).Line, set.Position(f.End()).Line))
			}
		}
		for _, s := range mustParse(t, name, string(text)).symbols {
			if s.Kind == kindFunction || s.Kind == kindMethod {
				got = append(got, fmt.Sprintf("%s %d %d", s.Name, s.StartLine, s.EndLine))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s:\n got %q\nwant %q", name, got, want)
		}
	}
}

func TestASignatureIsOneLine(t *testing.T) {
	texts := samples(t)
	for _, c := range [][3]string{
		{"a.py", "plain", `async def plain(a: int, b={"k": ":"}) -> dict[str, int]`},
		{"a.go", "Add", "func (s *Set[K]) Add(k K) interface{ Done() }"},
		{"a.tsx", "View", "export const View: FC<A, B> = ({ items }) =>"},
		{"a.rs", "Speak::speak", "fn speak(&self) -> String"},
		{"a.java", "Listener", "interface Listener"},
	} {
		if _, s, err := lookUp(wire.SymbolParams{Path: wire.Text(c[0]), Symbol: c[1]}, texts[c[0]]); err != nil || s.Signature != c[2] {
			t.Errorf("%s: got %q, %v", c[1], s.Signature, err)
		}
	}
}

func TestLookingUpAName(t *testing.T) {
	const text = "def f(): 1\nclass A:\n def f(s): 3\n def g(s): 4\n def h(s): 5\n def h(s): 6\nclass B:\n def g(s): 8\n def only(s): 9\n"
	for in, want := range map[wire.SymbolParams]string{
		{Symbol: "f"}: "line 1", {Symbol: "A.f"}: "line 3", {Symbol: "only"}: "line 9", {Symbol: "h", Line: 6}: "line 6", {Symbol: "f", Line: 3}: "line 3",
		{Symbol: "g"}: "A.g (line 4), B.g (line 8)", {Symbol: "A.h"}: "A.h (line 5), A.h (line 6)",
		{Symbol: "B.onli"}: "did you mean B.only?", {Symbol: "nly"}: "no symbol", {Symbol: "only", Line: 1}: "at line 1",
	} {
		in.Path = "a.py"
		_, s, err := lookUp(in, text)
		got := fmt.Sprint("line ", s.StartLine)
		if err != nil {
			got = err.Error() + fault.From(err).Hint
		}
		if !strings.Contains(got, want) || (err == nil) != strings.HasPrefix(want, "line") {
			t.Errorf("%+v: got %q, want %q", in, got, want)
		}
	}
	if _, _, err := lookUp(wire.SymbolParams{Path: "a.go", Symbol: "f"}, "\nfunc f() {\nfunc g() {}\n"); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("a function with no end gave %v", err)
	}
}

func patch(name, text, symbol, body string) (string, error) {
	src, s, err := lookUp(wire.SymbolParams{Path: wire.Text(name), Symbol: symbol}, text)
	if err != nil {
		return "", err
	}
	replacement, err := src.fit(s, body)
	return text[:s.start] + replacement + text[s.end:], err
}

func TestABodyTakesTheSymbolsIndentation(t *testing.T) {
	const class, braces = "class A:\n    def f(s):\n        return 1  # old\n\n    x = 1\n", "class A {\n\tint f() {\n\t\treturn 1;\n\t}\n}\n"
	for _, c := range [][4]string{
		{"a.py", class, "\n\ndef f(s):\r\n    return 2\r\n\r\n", "class A:\n    def f(s):\n        return 2\n\n    x = 1\n"},
		{"a.py", class, "@d\n    def f(s):\n        return 2", "class A:\n    @d\n    def f(s):\n        return 2\n\n    x = 1\n"},
		{"a.py", class, "\t\tdef f(s):\n\t\t\treturn 2", "class A:\n    def f(s):\n        return 2\n\n    x = 1\n"},
		{
			"a.py", class, "def f(s):\n    '''One.\n\n    Two.'''\n    return '''\nkept\n    '''",
			"class A:\n    def f(s):\n        '''One.\n\n        Two.'''\n        return '''\nkept\n    '''\n\n    x = 1\n",
		},
		{"a.java", braces, "int f() {\n  if (a)\n    b();\n}", "class A {\n\tint f() {\n\t\tif (a)\n\t\t\tb();\n\t}\n}\n"},
		{"a.java", braces, "int f() {\n\t\treturn 2;\n\t}", "class A {\n\tint f() {\n\t\treturn 2;\n\t}\n}\n"},
		{"a.js", "class A { e() {} f() {} g() {} }", "f() { 2 }", "class A { e() {} f() { 2 } g() {} }"},
		{"a.js", "class A { f() {} g() {} }", "f() {} // new", "class A { f() {} // new\n g() {} }"},
	} {
		if got, err := patch(c[0], c[1], "f", c[2]); err != nil || got != c[3] {
			t.Errorf("%q: got %q, %v; want %q", c[2], got, err, c[3])
		}
	}
	if _, err := patch("a.java", braces, "f", "int f() {\n"); !fault.Is(err, fault.Invalid) {
		t.Errorf("half a body gave %v", err)
	}
}

func TestPatchingASymbolWithItselfChangesNothing(t *testing.T) {
	for name, text := range samples(t) {
		for _, s := range mustParse(t, name, text).symbols {
			if got, err := patch(name, text, s.fullName(), text[s.start:s.end]); err != nil || got != text {
				t.Errorf("%s of %s: %v\n%s", s.fullName(), name, err, got)
			}
		}
	}
}

// A panic would end the guest, and with it the sandbox.
func TestMangledSourceHasSymbolsWithinIt(t *testing.T) {
	texts := samples(t)
	for _, name := range []string{"a.py", "a.go", "a.tsx", "a.rs", "a.java"} {
		rng, whole := rand.New(rand.NewPCG(7, 8)), texts[name]
		for range 4000 {
			var text string
			for range 1 + rng.IntN(6) {
				start := rng.IntN(len(whole))
				text += whole[start:min(len(whole), start+1+rng.IntN(1<<rng.IntN(9)))]
			}
			src, err := parse(name, text)
			if err != nil {
				t.Fatalf("%q: %v", text, err)
			}
			for _, s := range src.symbols {
				if s.start >= s.end || s.end > len(text) || s.StartLine > s.EndLine {
					t.Fatalf("%q has %+v", text, s)
				}
				_, _ = src.fit(s, text) // it may well be refused
			}
		}
	}
}

func TestEndlessNestingIsRefused(t *testing.T) {
	for name, text := range map[string]string{
		"a.js": strings.Repeat("`${", 1e5), "a.jsx": "x = " + strings.Repeat("<a>{", 1e5), "b.jsx": "x = " + strings.Repeat("<a>{", 60),
		"a.py": strings.Repeat("f'{", 1e5), "a.ts": strings.Repeat("(", 1e5) + strings.Repeat(")", 1e5),
	} {
		if _, err := parse(name, text); !fault.Is(err, fault.TooLarge) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
