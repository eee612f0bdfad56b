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

func TestRedactorSparesCommonplaceValues(t *testing.T) {
	for pair, spared := range map[[2]string]bool{
		{"DB_HOST", "localhost"}: true, {"API_URL", "http://127.0.0.1:8080/"}: true, {"NODE_ENV", "production"}: true, {"TOKENIZERS_PARALLELISM", "false"}: true,
		{"DB_PASSWORD", "localhost"}: false, {"API_URL", "http://localhost:8080/dummy"}: false, {"LOGIN", "localhost:dummy"}: false, {"DB_HOST", "db.internal"}: false,
	} {
		if got := (Policy{}).Redactor(Environ{pair[0]: pair[1]}).Replace(pair[1]); (got == pair[1]) != spared {
			t.Errorf("%s became %s", pair, got)
		}
	}
}
