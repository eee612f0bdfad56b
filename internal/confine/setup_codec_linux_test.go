package confine

import (
	"fmt"
	"math/rand"
	"testing"
	"testing/quick"
)

func TestAnySetupSurvivesTheTrip(t *testing.T) {
	survives := func(s Setup) bool {
		s.Plan.Workspace += "\xff"
		got, err := decodeSetup(s.encode())
		_, cut := decodeSetup(s.encode()[:len(s.encode())-1])
		return err == nil && cut != nil && fmt.Sprintf("%+v", got) == fmt.Sprintf("%+v", s)
	}
	if err := quick.Check(survives, &quick.Config{MaxCount: 50, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}
