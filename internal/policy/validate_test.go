package policy

import (
	"math"
	"strings"
	"testing"
)

func TestValidateAccepts(t *testing.T) {
	edge := Default()
	edge.Workspace, edge.SearchDepth = "/srv/a[1", 10
	edge.Hide = []string{"~/.ssh", "**/*.{pem,key}", `a\[1`}
	edge.Env = []string{"AWS_*", "EMPTY=", "A=[=b"}
	edge.Limits = Limits{Memory: 4 << 20, CPUs: 0.01, Pids: 4194304}
	for _, p := range []Policy{Default(), edge} {
		if err := p.Validate(); err != nil {
			t.Error(err)
		}
	}
}

func TestValidateRefuses(t *testing.T) {
	for cause, change := range map[string]func(*Policy){
		"workspace: a path is empty":    func(p *Policy) { p.Workspace = "" },
		"read-only paths: a path is":    func(p *Policy) { p.ReadOnly = []string{"a", ""} },
		"contains a NUL":                func(p *Policy) { p.ReadWrite = []string{"a\x00"} },
		`"a[" is not a valid glob`:      func(p *Policy) { p.Checkpoints.Exclude = []string{"a["} },
		"search depth: 0":               func(p *Policy) { p.SearchDepth = 0 },
		"search depth: 11":              func(p *Policy) { p.SearchDepth = 11 },
		"has no name":                   func(p *Policy) { p.Env = []string{"=secret"} },
		`variable "A" contains a NUL`:   func(p *Policy) { p.Env = []string{"A=secret\x00"} },
		`network mode ""`:               func(p *Policy) { p.Network = "" },
		`network mode "HOST"`:           func(p *Policy) { p.Network = "HOST" },
		"timeout: -1ns":                 func(p *Policy) { p.Limits.Timeout = -1 },
		"memory limit: 512 B":           func(p *Policy) { p.Limits.Memory = 512 },
		"cpu limit: NaN":                func(p *Policy) { p.Limits.CPUs = math.NaN() },
		"process limit: 4194305":        func(p *Policy) { p.Limits.Pids = 4194305 },
		"not relative to the workspace": func(p *Policy) { p.Checkpoints.Exclude = []string{"a/../../b"} },
		"quota: -1 B":                   func(p *Policy) { p.Checkpoints.Quota = -1 },
		"keepDays: -1":                  func(p *Policy) { p.Checkpoints.KeepDays = -1 },
	} {
		t.Run(cause, func(t *testing.T) {
			p := Default()
			change(&p)
			err := p.Validate()
			wantInvalid(t, err, cause)
			if strings.Contains(err.Error(), "secret") {
				t.Errorf("%q shows a variable's value", err)
			}
		})
	}
}
