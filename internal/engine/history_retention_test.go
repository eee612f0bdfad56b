package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
)

// A sandbox lives for days, in bursts of calls, and retention is applied as it goes.
func TestThinningIsDenseOfLateAndSparseOfOld(t *testing.T) {
	for seed := range uint64(4) {
		g := rand.New(rand.NewPCG(seed, 0))
		r, now := retention{count: 200}, time.Unix(0, 0)
		var all, kept []checkpoint.Checkpoint
		for i := range 6000 {
			now = now.Add(time.Duration(1 + g.Int64N([]int64{1e6, 1e9, 3e11}[g.IntN(3)])))
			all = append(all, checkpoint.Checkpoint{ID: fmt.Sprint(i), Time: now})
			if kept = append(kept, all[i]); i%20 == 19 {
				for _, old := range r.thin(kept, now) {
					kept = slices.DeleteFunc(kept, func(cp checkpoint.Checkpoint) bool { return cp.ID == old.ID })
				}
			}
		}
		if len(kept) != 200 || kept[0].ID != "0" || kept[100].ID != "5900" {
			t.Fatalf("seed %d: kept %d, from %s, and all from %s", seed, len(kept), kept[0].ID, kept[100].ID)
		}
		// Whatever moment is wanted, one that is kept is not much older.
		for _, wanted := range all {
			i, found := slices.BinarySearchFunc(kept, wanted.Time, func(cp checkpoint.Checkpoint, at time.Time) int { return cp.Time.Compare(at) })
			if age := now.Sub(wanted.Time); !found && wanted.Time.Sub(kept[i-1].Time) > age/4 {
				t.Fatalf("seed %d: for %v ago, the nearest is %v old", seed, age, now.Sub(kept[i-1].Time))
			}
		}
	}
}

func TestThinningAtItsLimits(t *testing.T) {
	var loose []checkpoint.Checkpoint
	for i := range int64(5) {
		loose = append(loose, checkpoint.Checkpoint{ID: fmt.Sprint(i), Time: time.Unix(i, 0)})
	}
	for r, want := range map[retention]string{
		{count: -1}: "", {count: 0}: "01234", {count: 1}: "0123", {count: 2}: "123",
		{-1, time.Unix(1, 0)}: "01", {5, time.Unix(9, 0)}: "0123",
	} {
		var ids []byte
		for _, cp := range r.thin(loose, time.Unix(10, 0)) {
			ids = append(ids, cp.ID...)
		}
		if slices.Sort(ids); string(ids) != want {
			t.Errorf("%+v drops %q, want %q", r, ids, want)
		}
	}
}
