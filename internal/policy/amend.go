package policy

import (
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// Amended returns r with more rules, which are in their normal spelling. As a
// denial beats an allowance, a new allowance lifts the identical denial.
func (r Reach) Amended(allow, deny []string) Reach {
	without := func(rules, dropped []string) []string {
		drop := make(map[string]bool, len(dropped))
		for _, text := range dropped {
			drop[text] = true
		}
		return slices.DeleteFunc(slices.Clone(rules), func(text string) bool {
			rule, _ := hostrule.ParseDeny(text) // r is valid
			return drop[rule.String()]
		})
	}
	r.Allow, r.Deny = append(without(r.Allow, allow), allow...), append(without(r.Deny, slices.Concat(allow, deny)), deny...)
	return r
}

// CheckAmendment returns new rules in their normal spelling. It refuses an
// allowance that a denial would leave without any effect.
func (r Reach) CheckAmendment(allow, deny []string) (allowed, denied []string, err error) {
	if len(r.Allow)+len(allow) > MaxRules || len(r.Deny)+len(deny) > MaxRules {
		return nil, nil, fault.New(fault.TooLarge, "a sandbox may have %d rules of each kind", MaxRules).WithHint("a wildcard or a range stands for many")
	}
	added, err := hostrule.New(false, allow, deny)
	if err != nil {
		return nil, nil, err
	}
	for _, rule := range added.Allow {
		allowed = append(allowed, rule.String())
	}
	for _, rule := range added.Deny {
		denied = append(denied, rule.String())
	}
	after, err := hostrule.New(false, nil, slices.Concat(r.Amended(allowed, denied).Deny, r.DenyAddresses))
	for _, rule := range added.Allow {
		if i := slices.IndexFunc(after.Deny, func(denial hostrule.Rule) bool { return denial.Covers(rule) }); i >= 0 {
			return nil, nil, fault.New(fault.Denied, "%s cannot be allowed while %s is denied", rule, after.Deny[i]).
				WithHint("a denial beats an allowance; lift it by allowing that very rule, or start again without it")
		}
	}
	return allowed, denied, err
}
