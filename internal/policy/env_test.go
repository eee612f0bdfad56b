package policy

import "testing"

func TestRedactorKnowsEscapedSpellings(t *testing.T) {
	redactor := Policy{Env: []string{"A_KEY=dummy\\it's \"so\"\nand a long second line"}}.Redactor(Environ{"N": "1", "DIR": "/some/where"})
	for text, want := range map[string]string{
		`'dummy\\it\'s "so"\nand a long second line'`:  "'${A_KEY}'",
		`"dummy\\it's \"so\"\nand a long second line"`: `"${A_KEY}"`,
		"> and a long second line":                     "> ${A_KEY}",
		"ls -1 /some/where":                            "ls -1 /some/where",
	} {
		if got := redactor.Replace(text); got != want {
			t.Errorf("%s became %s, want %s", text, got, want)
		}
	}
}
