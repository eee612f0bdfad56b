package gitfile

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// listedByGit returns "key\nvalue" for each setting that git finds in text.
func (s scratch) listedByGit(text string) (list []string, ok bool) {
	s.write("config", text)
	out, err := s.try("config", "--file", "config", "--list", "-z")
	for entry := range strings.SplitSeq(out, "\x00") {
		if strings.Contains(entry, "\n") {
			list = append(list, entry)
		} else if entry != "" {
			list = append(list, entry+"\ntrue")
		}
	}
	return list, err == nil
}

func (s scratch) compareWithGit(text string) {
	s.t.Helper()
	settings, err := ParseConfig([]byte(text))
	var got []string
	for _, setting := range settings {
		got = append(got, setting.Key()+"\n"+setting.Value)
	}
	want, ok := s.listedByGit(text)
	if ok != (err == nil) || ok && !slices.Equal(got, want) {
		s.t.Errorf("%q: got %q, %v; git has %q, %v", text, got, err, want, ok)
	}
	if err == nil {
		formatted := string(FormatConfig(settings))
		if again, ok := s.listedByGit(formatted); !ok || !slices.Equal(again, got) {
			s.t.Errorf("git reads %q as %q, want %q", formatted, again, got)
		}
	}
}

func TestConfigSyntaxMatchesGit(t *testing.T) {
	s := newScratch(t)
	for _, text := range []string{
		"", "\ufeff[Core]\r\n\tBare\r\n\tHooksPath = a b  \r\n", "\xef\xbb[a]",
		"[a] b = c ; d\n# e\n[f][g]h=\"; #\" i # j\\\nk",
		"[a]\nb = \"c\\\n d\" \\\r\n e\\n\\t\\b\\\\\\\"\nf =\ng = \"\" h\ni = j\\",
		"[A.B]c=1\n[a \"B.\\c\\\"\\\\\"]d=2\n[a.b \t\"C\"]e=3",
		"[a \"\"]b=1\n[a.]c=2\n[ \"d\"]e=3\n[.]f=4", "top = 1\n[a]b=\"\r\t\xff\r\"",
		"[]", "[a", "[a b]", "[a \"b\" ]", "[a \"b\nc\"]", "[a_b]", "[a]1b=c", "[a]b_c=d",
		"[a]b # c", "[a]b=\"c", "[a]b=\\q", "[a]\vb=c", "[a]b\r=c",
	} {
		s.compareWithGit(text)
	}
}

func TestRandomConfigsMatchGit(t *testing.T) {
	s := newScratch(t)
	// No tabs: versions of git disagree on one between the words of a value.
	pieces := []string{
		"\n[a]", "\n[B \"c\"]", "\nk=", "\nK-2 = ", "\nk=", "\n", "\r\n", " ", " ", "x", "x", "n",
		"\"", "\" \"", "\\", "\\\n", "#", ";", "=", ".", "[", "]",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		text := "[s]v="
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		s.compareWithGit(text)
	}
}

func TestParseConfigNamesTheLine(t *testing.T) {
	for _, text := range []string{"[a]\nb=\"c\nd=e", "[a]\r\n[core \"hookspath\x00\"]x=y", "\n["} {
		if _, err := ParseConfig([]byte(text)); !fault.Is(err, fault.Invalid) || !strings.HasPrefix(err.Error(), "line 2 ") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestLast(t *testing.T) {
	settings, err := ParseConfig([]byte("[core]hooksPath=a\nhookspath=b\n[core \"\"]hookspath=c\n[remote \"Up.x\"]url=d"))
	if err != nil {
		t.Fatal(err)
	}
	for key, want := range map[string]string{"Core.hooksPath": "b", "remote.Up.x.URL": "d", "remote.up.x.url": "", "core": ""} {
		if got := Last(settings, key); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func TestFormatConfigCannotBeInjected(t *testing.T) {
	got := string(FormatConfig([]Setting{
		{"user", "", "name", "a\"\n[core]\npager=x"},
		{"a]\n[core", "", "pager", "x"},
		{"a", "\"]\n[core", "pager", "x"},
		{"core", "", "pager=x\nb", ""},
		{"a", "", "b", "\x00"},
		{"", "", "email", "x"},
	}))
	if want := "[user]\n\tname = \"a\\\"\\n[core]\\npager=x\"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzConfigRoundTrip(f *testing.F) {
	f.Add([]byte("a=1\n[b \"c\\\"\"]\n\td = \"e\\n\" f # g\r\n[h.I]j"))
	f.Fuzz(func(t *testing.T, data []byte) {
		settings, _ := ParseConfig(data)
		if again, err := ParseConfig(FormatConfig(settings)); err != nil || !slices.Equal(again, settings) {
			t.Errorf("got %q, %v, want %q", again, err, settings)
		}
	})
}
