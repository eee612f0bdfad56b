package verify

import (
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// defaultRetries makes three tries in all.
const defaultRetries = 2

// The names of the kinds of check, in a step.
const (
	ByCommand   = "command"
	ByTests     = "test_suite"
	ByPython    = "python"
	ByPrimitive = "primitive"
)

// Strategy names the kind of a check, and refuses one that is of none or several.
func Strategy(c wire.Check) (string, error) {
	var name string
	for _, kind := range []struct {
		name, key, option string
		given, hasOption  bool
	}{
		{ByCommand, "command", "", c.Command != "", false},
		{ByTests, "tests", "min_tests and report go", c.Tests != "", c.MinTests != nil || c.Report != ""},
		{ByPython, "python", "session goes", c.Python != "", c.Session != ""},
		{ByPrimitive, "primitive", "params go", c.Primitive != "", len(c.Params) > 0},
	} {
		switch {
		case kind.hasOption && !kind.given:
			return "", fault.New(fault.Invalid, "in a check, %s only with %s", kind.option, kind.key).WithHint("see docs/checks.md")
		case kind.given && name != "":
			return "", fault.New(fault.Invalid, "a check is of one kind, and this has %s too", kind.key).WithHint("give one of command, tests, python and primitive")
		case kind.given:
			name = kind.name
		}
	}
	switch {
	case name == "":
		return "", fault.New(fault.Invalid, "the check has nothing to run").WithHint("give one of command, tests, python and primitive")
	case c.MinTests != nil && *c.MinTests < 0:
		return "", fault.New(fault.Invalid, "min_tests is negative").WithHint("give 0 for any number")
	case c.TimeoutS != nil && *c.TimeoutS < 0:
		return "", fault.New(fault.Invalid, "the check's timeout is negative").WithHint("give 0 for none")
	}
	return name, nil
}

// Plan says what to do about each try that fails.
type Plan struct {
	onFailure string // empty for the default of a reversible call
	retries   int
}

// NewPlan reads what a check asks for. Where it says nothing, the intent decides.
func NewPlan(c wire.Check, intent wire.Intent) (Plan, error) {
	p := Plan{onFailure: c.OnFailure, retries: defaultRetries}
	if !slices.Contains([]string{"", wire.RollBack, wire.Retry, wire.Escalate}, c.OnFailure) {
		return p, fault.New(fault.Invalid, "cannot %.40q on failure", c.OnFailure).WithHint("choose rollback, retry or escalate")
	}
	switch {
	case c.Retries == nil:
	case *c.Retries < 0 || *c.Retries > wire.MaxRetries:
		return p, fault.New(fault.Invalid, "cannot retry %d times", *c.Retries).WithHint("give 0 to %d", wire.MaxRetries)
	case c.OnFailure == "" || c.OnFailure == wire.Retry:
		p.onFailure, p.retries = wire.Retry, *c.Retries
	case *c.Retries > 0:
		return p, fault.New(fault.Invalid, "retries do not go with %s on failure", c.OnFailure).WithHint("leave one of them out")
	}
	if p.onFailure == "" && !intent.Reversible {
		p.onFailure = wire.RollBack
	}
	return p, nil
}

// Try is one that failed.
type Try struct {
	Number int // from 1
	// Found is what its check found, and Before what that of the try before did.
	Found, Before wire.Judgement
	// Final is set if it cannot be made again.
	Final bool
}

// Decide returns wire.RollBack, wire.Retry, wire.Escalate or wire.Abort.
func (p Plan) Decide(t Try) string {
	spent := t.Number > p.retries
	switch {
	case p.onFailure == wire.Escalate, p.onFailure == "" && spent:
		return wire.Escalate
	case p.onFailure == wire.RollBack, spent, t.Final:
		return wire.RollBack
	case p.onFailure == "" && t.Number > 1 && same(t.Found, t.Before):
		return wire.Abort
	}
	return wire.Retry
}

// same leaves the output aside, which may hold times.
func same(a, b wire.Judgement) bool {
	return a.Outcome == b.Outcome && a.Summary == b.Summary && (a.Tests == nil || b.Tests == nil || slices.Equal(a.Tests.Failing, b.Tests.Failing))
}
