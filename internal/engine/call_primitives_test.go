package engine

import (
	"os"
	"strings"
	"testing"
)

func TestEachPrimitiveIsDeclaredOnceAndDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for _, p := range Primitives() {
		if seen[p.Name] {
			t.Errorf("%s is in the table twice", p.Name)
		}
		if seen[p.Name] = true; !strings.Contains(string(doc), "`"+p.Name+"`") {
			t.Errorf("%s is not in docs/protocol.md", p.Name)
		}
	}
}
