package daemon

import (
	"strings"
	"testing"
)

func TestThePromptAsksForMoreUntilTheLastLine(t *testing.T) {
	for _, code := range []string{
		"x = 1\n", "'if:' # (\n", "x = {'a':\n\n  1}\n", "1 + \\\n2\n", "'''(\n\n'''\n", `'\'('` + "\n", "'open\n", ")\n", "format(1)\n", "match = 1\n", "''\n",
		"if x:  # why\n  a\nelse:\n  b\n\n", "for i in x: print(i)\n\n", "@cache\ndef f(a,\n  b):\n  '''doc\n\n  '''\n  \n",
		"match x:\n  case 1: pass\n\n", "if x:\n  a\nb\n", "try:\n  a\n# why\nfinally: b\n\n",
	} {
		typed := ""
		for line := range strings.Lines(code) {
			if typed += line; isComplete(typed) != (typed == code) {
				t.Errorf("isComplete(%q) is %v", typed, typed != code)
			}
		}
	}
}

func TestCommonPrefixKeepsCharactersWhole(t *testing.T) {
	for want, names := range map[string][]string{"": nil, "df": {"df_b", "df", "df_a"}, "caf": {"café", "cafè"}, "one": {"one"}} {
		if got := commonPrefix(names); got != want {
			t.Errorf("commonPrefix(%q) is %q, want %q", names, got, want)
		}
	}
}
