package engine

import (
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestNoAppCanTakeANamespaceOfOurs(t *testing.T) {
	for _, p := range Primitives() {
		if wire.IsAppName(p.Name + "_too") {
			t.Errorf("the namespace of %s is not reserved, and apps may already use it: see wire.IsReserved", p.Name)
		}
	}
	if !wire.IsAppName("notes.add") {
		t.Error("an app cannot have notes.add")
	}
}
