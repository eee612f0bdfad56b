//go:build linux

package redoubt_test

import (
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestForkAndMerge(t *testing.T) {
	sb, ctx := openWithPython(t), t.Context()
	_, err := sb.Python("").Run(ctx, "numbers = (n for n in (1, 2)); next(numbers)", nil)
	expect.OK(t, err)
	sh(t, sb, "echo old > both")
	fork, err := sb.Fork(ctx, nil)
	expect.OK(t, err)
	defer fork.Close()
	if sessions := fork.Origin().Sessions; len(sessions) != 1 || sessions[0].Source != redoubt.MemoryLive || sb.Origin() != nil {
		t.Errorf("%+v", fork.Origin())
	}
	sh(t, fork, "echo fork > both; echo fork > new")
	sh(t, sb, "echo parent > both")

	_, err = sb.Merge(ctx, fork, nil)
	wantError(t, err, redoubt.ErrConflict, "both")
	_, err = open(t, redoubt.Options{}).Merge(ctx, fork, nil)
	wantError(t, err, redoubt.ErrInvalid)
	merged, err := sb.Merge(ctx, fork, &redoubt.MergeOptions{Paths: []string{"new"}})
	if expect.OK(t, err); !slices.Equal(merged.Files, []string{"new"}) || sh(t, sb, "cat both new") != "parent\nfork\n" {
		t.Errorf("%+v", merged)
	}

	expect.OK(t, sb.Close())
	_, err = sb.Fork(ctx, nil)
	wantError(t, err, redoubt.ErrClosed)
	cell, err := fork.Python("").Run(ctx, "next(numbers)", nil)
	if expect.OK(t, err); cell.Value != "2" || fork.LastCheckpoint() != nil {
		t.Errorf("%+v", cell)
	}
	if expect.OK(t, fork.Close()); fork.LastCheckpoint() == nil || fork.LastCheckpoint().Files != 2 {
		t.Errorf("%+v", fork.LastCheckpoint())
	}
}
