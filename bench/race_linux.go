package main

import (
	"slices"
	"time"
)

// contender takes one sample, and checks that the work was done.
type contender func() (time.Duration, error)

// race says how to sample contenders against each other.
type race struct {
	warmUps, rounds int
	pause           time.Duration // before each sample
	prepare         func() error  // before each round, if set
}

// run returns the samples of each contender. All take a turn in every round, so
// that a slow spell of the machine falls on all alike, and the order rotates.
func (r race) run(contenders ...contender) ([]samples, error) {
	results := make([]samples, len(contenders))
	for round := range r.warmUps + r.rounds {
		if r.prepare != nil {
			if err := r.prepare(); err != nil {
				return nil, err
			}
		}
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			time.Sleep(r.pause)
			took, err := contenders[i]()
			if err != nil {
				return nil, err
			}
			if round >= r.warmUps {
				results[i] = append(results[i], took)
			}
		}
	}
	return results, nil
}

type samples []time.Duration

func (s samples) median() time.Duration { return s.quantile(0.5) }

// quantile interpolates between the two nearest samples.
func (s samples) quantile(q float64) time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	rank := q * float64(len(s)-1)
	below := int(rank)
	above := min(below+1, len(s)-1)
	return sorted[below] + time.Duration((rank-float64(below))*float64(sorted[above]-sorted[below]))
}
