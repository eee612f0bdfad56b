package gitfile

import (
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestIgnoresAgreeWithGit(t *testing.T) {
	s := newScratch(t)
	s.git("init")
	g := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[g.IntN(len(choices))] }
	rules := func() (text string) {
		for range 1 + g.IntN(4) {
			text += pick("", "", "", "!", "/", "!/", "#", `\!`, `\#`)
			for i := range 1 + g.IntN(5)/2 {
				text += strings.Repeat("/", min(i, 1)) + pick("a", "b", "d", "e", "*", "**", "***", "*.o", "?", "??", "*a*", "*b**", "[a-d]", "[!a]", "[^d-e]*", "[]a]",
					"[[:upper:]]", "[[:alpha:][:digit:]].o", "[[:nope:]]", "[a-]", "[a", `\*`, `a\ `, `a\`, "{a,b}", "é", "")
			}
			text += pick("", "", "", "/", " ", "/ ") + pick("\n", "\n", "\r\n")
		}
		return text
	}
	var files []string
	for _, dir := range []string{"", "d/", "d/e/", "e/d/d/"} {
		for _, name := range []string{"a", "b", "ab", "B", "1.o", "a ", "*", "]", "-", "!a", "#a", "{a,b}", "é"} {
			files = append(files, "top/"+dir+name)
			s.write("top/"+dir+name, "")
		}
	}
	ignored := 0
	for round := range 250 {
		outer, inner := pick("", "", "\ufeff")+rules(), rules()
		s.write("top/.gitignore", outer)
		s.write("top/d/.gitignore", inner)
		shown := strings.Split(s.git("ls-files -z --others --exclude-standard"), "\x00")
		ignores := Ignores{}.With("top/", []byte(outer)).With("top/d/", []byte(inner))
		for _, file := range files {
			got := ignores.Match(file, false)
			for dir := path.Dir(file); dir != "."; dir = path.Dir(dir) {
				got = got || ignores.Match(dir, true)
			}
			if got == slices.Contains(shown, file) {
				t.Fatalf("round %d: %q is ignored: %v, and git disagrees\ntop: %q\ntop/d: %q", round, file, got, outer, inner)
			} else if got {
				ignored++
			}
		}
	}
	if total := 250 * len(files); ignored < total/20 || ignored > total/2 {
		t.Errorf("the rules test too little: they ignore %d of %d", ignored, total)
	}
}

func TestNoPatternMakesAMatchEndless(t *testing.T) {
	ignores := Ignores{}.With("", []byte(strings.Repeat("**/"+strings.Repeat("*a", 30)+"/", 10)+"b"))
	dir := strings.Repeat(strings.Repeat("a", 60)+"/", 50)
	if ignores.Match(dir+"c", false) || !ignores.Match(dir+"b", false) {
		t.Error("only the path that ends in b should match")
	}
}
