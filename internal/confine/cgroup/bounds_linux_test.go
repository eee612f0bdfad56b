package cgroup

import (
	"math"
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// writes lists what b would write, as "file=value".
func writes(b bounds, version func(bounds, controller) []setting) []string {
	var all []string
	for _, c := range b.controllers() {
		for _, s := range version(b, c) {
			all = append(all, s.file+"="+s.value)
		}
	}
	return all
}

func TestLimitsBecomeWrites(t *testing.T) {
	quota := func(quota, period string) []string {
		return []string{"cpu.cfs_period_us=" + period, "cpu.cfs_quota_us=" + quota}
	}
	for _, tt := range []struct {
		name   string
		limits policy.Limits
		v1, v2 []string
	}{
		{name: "nothing"},
		{name: "negative values", limits: policy.Limits{Memory: -1, CPUs: -1, Pids: -1}},
		{name: "not a number", limits: policy.Limits{CPUs: math.NaN()}},
		{
			"memory forbids swap", policy.Limits{Memory: 4096},
			[]string{"memory.limit_in_bytes=4096", "memory.memsw.limit_in_bytes=4096", "memory.swappiness=0"},
			[]string{"memory.max=4096", "memory.swap.max=0"},
		},
		{"several CPUs", policy.Limits{CPUs: 2.5}, quota("250000", "100000"), []string{"cpu.max=250000 100000"}},
		{"least quota", policy.Limits{CPUs: 0.01}, quota("1000", "100000"), []string{"cpu.max=1000 100000"}},
		{"longer period", policy.Limits{CPUs: 0.005}, quota("5000", "1000000"), []string{"cpu.max=5000 1000000"}},
		{"too little CPU", policy.Limits{CPUs: 1e-9}, quota("1000", "1000000"), []string{"cpu.max=1000 1000000"}},
		{
			"too much CPU", policy.Limits{CPUs: math.Inf(1)},
			quota("104857600000", "100000"), []string{"cpu.max=104857600000 100000"},
		},
		{"tasks", policy.Limits{Pids: 7}, []string{"pids.max=7"}, []string{"pids.max=7"}},
		{"too many tasks", policy.Limits{Pids: math.MaxInt}, []string{"pids.max=4194304"}, []string{"pids.max=4194304"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			b := boundsOf(tt.limits)
			if got := writes(b, bounds.v1); !slices.Equal(got, tt.v1) {
				t.Errorf("v1 writes = %q, want %q", got, tt.v1)
			}
			if got := writes(b, bounds.v2); !slices.Equal(got, tt.v2) {
				t.Errorf("v2 writes = %q, want %q", got, tt.v2)
			}
		})
	}
}

func TestInheritedLimitsTightenTheAskedOnes(t *testing.T) {
	type files = map[string]string
	for _, tt := range []struct {
		name      string
		asked     policy.Limits
		inherited files
		want      []string
	}{
		{name: "no controllers"},
		{
			name:      "no limits",
			inherited: files{"memory.max": "max", "memory.swap.max": "max", "cpu.max": "max 100000", "pids.max": "max"},
		},
		{"inherited is lower", policy.Limits{Pids: 9}, files{"pids.max": "5"}, []string{"pids.max=5"}},
		{"asked is lower", policy.Limits{Pids: 3}, files{"pids.max": "5"}, []string{"pids.max=3"}},
		{"zero is a limit", policy.Limits{}, files{"memory.swap.max": "0"}, []string{"memory.swap.max=0"}},
		{
			"another controller", policy.Limits{Pids: 3}, files{"memory.high": "8192"},
			[]string{"memory.high=8192", "pids.max=3"},
		},
		{
			"quotas compare as rates", policy.Limits{CPUs: 0.75}, files{"cpu.max": "250000 500000"},
			[]string{"cpu.max=50000 100000"},
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			b := boundsOf(tt.asked).tighten(parseBounds(func(file string) string { return tt.inherited[file] }))
			if got := writes(b, bounds.v2); !slices.Equal(got, tt.want) {
				t.Errorf("writes = %q, want %q", got, tt.want)
			}
		})
	}
}
