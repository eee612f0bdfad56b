package python

import (
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Retain implements wire.RetainStates.
func (s *Sessions) Retain(p wire.DropParams, _ *wire.Stream) (held wire.DropParams, _ error) {
	t := &s.states
	t.mu.Lock()
	all := slices.Clone(t.all)
	t.mu.Unlock()
	for _, one := range all {
		if !slices.Contains(p.IDs, one.ID) {
			t.drop(one.ID)
			continue
		}
		held.IDs = append(held.IDs, one.ID)
		t.mu.Lock()
		if one.Pinned && len(one.images) > 0 && slices.Contains(t.all, one) {
			one.Pinned = false
			t.admit(one)
		}
		t.mu.Unlock()
	}
	return held, nil
}
