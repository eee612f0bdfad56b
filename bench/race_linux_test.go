package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestARaceTakesTurnsAndDropsItsWarmUp(t *testing.T) {
	var order string
	named := func(name string) contender {
		return func() (time.Duration, error) {
			order += name
			return time.Duration(len(order)), nil
		}
	}
	times, err := race{warmUps: 1, rounds: 2}.run(named("a"), named("b"))
	if err != nil || order != "abbaab" || !slices.Equal(times[0], samples{4, 5}) || !slices.Equal(times[1], samples{3, 6}) {
		t.Errorf("ran %q, and got %v, %v", order, times, err)
	}
}

func TestAFailedSampleEndsTheRace(t *testing.T) {
	failure := errors.New("no work was done")
	if _, err := (race{warmUps: 1}).run(func() (time.Duration, error) { return 0, failure }); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}

func TestVerdictsFollowTheMedians(t *testing.T) {
	const ms = time.Millisecond
	var r report
	r.compare("even", samples{90 * ms, 10 * ms, 30 * ms, 10 * ms}, "peer", samples{10 * ms}, 2)
	r.compare("odd", samples{21 * ms, ms, 22 * ms}, "peer", samples{10 * ms}, 2)
	for _, want := range []string{"| 2.00 | at most 2 | yes |", "| 2.10 | at most 2 | **no** |"} {
		if got := r.markdown(""); !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}
