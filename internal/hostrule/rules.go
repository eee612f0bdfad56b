package hostrule

import (
	"fmt"
	"net/netip"
	"slices"
)

// Rules says what a sandbox may reach. The zero value allows nothing.
type Rules struct {
	Public      bool // every public address is allowed
	Allow, Deny []Rule
	// Ceiling, if set, must allow a connection too.
	Ceiling *Rules
}

// New parses the rules.
func New(public bool, allow, deny []string) (rules Rules, err error) {
	rules = Rules{Public: public, Allow: make([]Rule, len(allow)), Deny: make([]Rule, len(deny))}
	for i, text := range allow {
		if rules.Allow[i], err = ParseAllow(text); err != nil {
			return Rules{}, err
		}
	}
	for i, text := range deny {
		if rules.Deny[i], err = ParseDeny(text); err != nil {
			return Rules{}, err
		}
	}
	return rules, nil
}

// Verdict is a decision with its grounds. The zero value denies.
type Verdict struct {
	Allowed bool
	Rule    string // the rule that decided, "public" for that mode, or empty if none matched
	Reason  string // why it is denied
	Fix     string // the rule that would allow it, if one would

	deliberate bool
}

// Denies reports whether a denial covers the target, in any spelling of its address.
func (rs Rules) Denies(t Target) (Verdict, bool) {
	hosts := []Host{t.Host}
	if addr, ok := t.Host.Addr(); ok {
		for _, spelling := range spellings(addr)[1:] {
			hosts = append(hosts, HostOf(spelling))
		}
		if addr.IsUnspecified() {
			hosts = append(hosts, HostOf(netip.IPv6Loopback()), HostOf(netip.AddrFrom4([4]byte{127, 0, 0, 1})))
		}
	}
	for _, rule := range rs.Deny {
		if slices.ContainsFunc(hosts, func(h Host) bool { return rule.Matches(Target{h, t.Port}) }) {
			return Verdict{Rule: rule.String(), Reason: fmt.Sprintf("the rule %s denies it", rule)}, true
		}
	}
	if rs.Ceiling != nil {
		verdict, denied := rs.Ceiling.Denies(t)
		return above(verdict), denied
	}
	return Verdict{}, false
}

// above words a denial of the ceiling's, which no rule of the sandbox's would lift.
func above(denial Verdict) Verdict {
	return Verdict{Rule: denial.Rule, Reason: "the gateway's ceiling does not permit it"}
}

// Check decides by the target alone, so that a denied name need never reach DNS.
// For port 0, it says whether any port could be allowed.
func (rs Rules) Check(t Target) Verdict {
	verdict, denied := rs.Denies(t)
	if denied {
		return verdict
	} else if rs.Ceiling != nil && !rs.Ceiling.Check(t).Allowed {
		return above(verdict)
	}
	for _, rule := range rs.Allow {
		if rule.Matches(t) || t.Port == 0 && rule.matchesHost(t.Host) {
			if rule.deliberate() {
				return Verdict{Allowed: true, Rule: rule.String(), deliberate: true}
			}
			verdict = Verdict{Allowed: true, Rule: rule.String()}
		}
	}
	switch {
	case verdict.Allowed:
		return verdict
	case rs.Public:
		return Verdict{Allowed: true, Rule: "public"}
	}
	return Verdict{Reason: "no rule allows it", Fix: t.String()}
}

// CheckAddr decides whether the target may be reached at one of its addresses.
// own holds this machine's addresses.
func (rs Rules) CheckAddr(t Target, addr netip.Addr, own []netip.Addr) Verdict {
	verdict, resolved := rs.Check(t), Target{HostOf(addr), t.Port}
	if !verdict.Allowed {
		return verdict
	}
	if denial, denied := rs.Denies(resolved); denied {
		denial.Reason = fmt.Sprintf("the rule %s denies its address, %s", denial.Rule, resolved.Host)
		return denial
	}
	if rs.Ceiling != nil && !rs.Ceiling.CheckAddr(t, addr, own).Allowed {
		return above(Verdict{})
	}
	class := Classify(addr, own)
	if verdict.deliberate || class == Public {
		return verdict
	}
	if byAddress := rs.Check(resolved); byAddress.deliberate {
		return byAddress
	}
	return Verdict{Reason: fmt.Sprintf("%s is a %s address, which only an exact rule leads to", resolved.Host, class), Fix: t.String()}
}

// AnyAddr reports whether CheckAddr would allow the target whatever its address.
func (rs Rules) AnyAddr(t Target) bool {
	return rs.Check(t).deliberate && !slices.ContainsFunc(rs.Deny, func(r Rule) bool { return r.prefix.IsValid() }) &&
		(rs.Ceiling == nil || rs.Ceiling.AnyAddr(t))
}
