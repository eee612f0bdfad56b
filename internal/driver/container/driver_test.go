package container

import (
	"os"
	"path/filepath"
	"testing"
)

func TestATicketThatAPowerCutEmptiedHoldsNothingUp(t *testing.T) {
	for text, alive := range map[string]bool{"": false, "of another release": true} {
		kept := t.TempDir()
		if err := os.WriteFile(filepath.Join(kept, ticketFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := new(Driver).Alive(kept); got != alive {
			t.Errorf("with %q, alive is %v", text, got)
		}
	}
}
