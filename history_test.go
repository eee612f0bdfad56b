//go:build linux

package redoubt_test

import (
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestHistoryNamesTheCheckpointBeforeAStep(t *testing.T) {
	sb := open(t, redoubt.Options{})
	sh(t, sb, "echo good > a")
	sh(t, sb, "echo bad > a")

	h, err := sb.History(t.Context(), redoubt.HistoryOptions{Limit: 1})
	if expect.OK(t, err); len(h.Steps) != 1 || !h.Truncated || h.Steps[0].Title != "echo bad > a" || !slices.Equal(h.Steps[0].Files, []string{"a"}) {
		t.Fatalf("got %+v", h)
	}
	_, err = sb.Restore(t.Context(), h.Steps[0].CheckpointID, nil)
	if expect.OK(t, err); sh(t, sb, "cat a") != "good\n" {
		t.Error("the checkpoint is not from just before the step")
	}
}
