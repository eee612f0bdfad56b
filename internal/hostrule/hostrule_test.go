package hostrule

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func TestSpellings(t *testing.T) {
	for normal, texts := range map[string][]string{
		"example.com":           {"Example.COM.", "ｅｘａｍｐｌｅ。com", "exam\u00adple.com"},
		"xn--bcher-kva.example": {"Bücher.example", "XN--BCHER-KVA.example"},
		"_a.r3---sn.example":    {"_a.r3---sn.example"},
		"127.0.0.1":             {"127.1", "0x7F.0.0.1", "0177.0.1", "2130706433", "0x7f000001", "127.0.0.1.", "１２７.0.0.1", "::ffff:7f00:1", "[::ffff:127.0.0.1]", "127.0.0.1/32"},
		"[2001:db8::1]:443":     {"[2001:DB8:0::1]:0443"},
		"10.0.0.0/8:80-90":      {"10.1.2.3/8:80-90", "[::ffff:10.0.0.0/104]:80-90"},
		"[fd00::/8]:22":         {"[fd00::/8]:22"},
		"*.example.com:443":     {"*.Example.com.:443-443"},
	} {
		for _, text := range texts {
			if rule, err := ParseAllow(text); err != nil || rule.String() != normal {
				t.Errorf("%q is %q, %v; want %q", text, rule, err, normal)
			}
		}
	}
}

func TestABadRuleComesWithAWayOut(t *testing.T) {
	for hint, texts := range map[string][]string{
		"write api.example.com:8443": {"https://me@API.example.com:8443/v1", "api.example.com:8443/"},
		"--net public":               {"*", "*.com", "*:443"},
		"write *.example.com":        {".example.com"},
		"one rule for each":          {"a.com,b.com", "a.com:80,443"},
		forms: {
			"", ".", "a..b", "a b", "a\x00b", "a.com..", "a.*.com", "*a.com", "*.10.0.1", "a.com:", "a.com:0", "a.com:65536", "a.com:9-8", "a.com:+1", ":80",
			"256.1.1.1", "1.2.3.4.5", "08.1.1.1", "a.1", "4294967296", "10.0.0.0/33", "fe80::1%eth0", "[a.com]", "\xff.com",
			strings.Repeat("a", 64) + ".com", strings.Repeat("a.", 127) + "a",
		},
	} {
		for _, text := range texts {
			if rule, err := ParseAllow(text); !fault.Is(err, fault.Invalid) || !strings.Contains(fault.From(err).Hint, hint) {
				t.Errorf("%q is %q, %#v; want the hint %q", text, rule, err, hint)
			}
		}
	}
}

func TestMatching(t *testing.T) {
	for rule, targets := range map[string][2]string{
		"example.com":       {"example.com:1", "a.example.com:1 example.com.evil.test:1 1.2.3.4:1"},
		"*.example.com":     {"a.example.com:1 a.b.example.com:1", "example.com:1 badexample.com:1"},
		"example.com:80-81": {"example.com:80 example.com:81", "example.com:79 example.com:82 example.com"},
		"10.0.0.0/8":        {"10.9.9.9:1 [::ffff:10.0.0.1]:1 012.1:1", "11.0.0.0:1 10.0.0.1.example:1"},
		"*:22":              {"a.com:22 [::1]:22", "a.com:23"},
	} {
		for i, want := range []bool{true, false} {
			for _, target := range strings.Fields(targets[i]) {
				if expect.Value(ParseDeny(rule)).Matches(expect.Value(ParseTarget(target, 0))) != want {
					t.Errorf("%s matches %s: want %v", rule, target, want)
				}
			}
		}
	}
}

func TestCovering(t *testing.T) {
	for _, chain := range []string{"* *.com *.a.com b.a.com b.a.com:1-9 b.a.com:5", "* 10.0.0.0/8 10.0.0.0/9 10.0.0.0 10.0.0.0:1"} {
		for i, a := range strings.Fields(chain) {
			for j, b := range strings.Fields(chain) {
				if expect.Value(ParseDeny(a)).Covers(expect.Value(ParseDeny(b))) != (i <= j) {
					t.Errorf("%s covers %s: want %v", a, b, i <= j)
				}
			}
		}
	}
}

func TestClasses(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("198.51.100.7"), netip.MustParseAddr("2001:db8::7")}
	for want, addrs := range map[Class]string{
		Public:    "203.0.113.1 172.32.0.1 100.128.0.1 198.20.0.1 2001:db8::1 64:ff9b::203.0.113.1 ::ffff:203.0.113.1",
		Loopback:  "127.9.9.9 ::1 :: 0.0.0.0",
		Private:   "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 168.63.129.16 fd00::1 fec0::1 64:ff9b:1::1",
		LinkLocal: "169.254.169.254 fe80::1%eth0",
		Multicast: "224.0.0.1 ff02::1",
		Reserved:  "0.1.1.1 192.0.0.192 198.19.0.1 255.255.255.255 100::1 ::203.0.113.1",
		Own:       "198.51.100.7 2001:db8::7 2002:c633:6407::",
	} {
		for _, addr := range strings.Fields(addrs) {
			if got := Classify(netip.MustParseAddr(addr), own); got != want {
				t.Errorf("%s is %s, want %s", addr, got, want)
			}
		}
	}
}

func TestNoSpellingHidesAnAddress(t *testing.T) {
	random, target := rand.New(rand.NewPCG(1, 2)), expect.Value(ParseTarget("a.example.com:1", 0))
	wide := expect.Value(New(true, []string{"*.example.com", "0.0.0.0/0", "::/0", "8.0.0.0/5"}, nil))
	exact := expect.Value(New(false, []string{"a.example.com"}, nil))
	for range 200 {
		v4 := [4]byte{[]byte{10, 127, 224}[random.IntN(3)], byte(random.IntN(256)), byte(random.IntN(256)), byte(random.IntN(256))}
		denying := expect.Value(New(false, []string{"a.example.com"}, []string{netip.AddrFrom4(v4).String() + "/24"}))
		for outer, at := range map[string]int{
			"::ffff:0:0": 12, "::": 12, "::ffff:0:0:0": 12, "64:ff9b::": 12, "2002::1": 2, "2001:db8::5efe:0:0": 12, "2001::ffff:ffff": 12,
		} {
			b := netip.MustParseAddr(outer).As16()
			for i := range v4 {
				b[at+i] ^= v4[i]
			}
			addr := netip.AddrFrom16(b)
			if wide.CheckAddr(target, addr, nil).Allowed || denying.CheckAddr(target, addr, nil).Allowed || !exact.CheckAddr(target, addr, nil).Allowed {
				t.Fatalf("%s is not taken for %v", addr, v4)
			}
		}
	}
	inside := netip.MustParseAddr("10.1.0.1")
	if !expect.Value(New(true, []string{"10.1.0.0/16"}, nil)).CheckAddr(target, inside, nil).Allowed {
		t.Error("a private range does not lead to its addresses")
	}
}

func FuzzRule(f *testing.F) {
	for _, seed := range []string{"*.Bücher.example.:1-2", "[::ffff:1.2.3.4/120]:80", "0x7f.1", "https://a@b.c/d", "*", "::1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseDeny(text); err == nil {
			if again, err := ParseDeny(rule.String()); err != nil || again != rule || !rule.Covers(rule) {
				t.Errorf("%q is %q, and that is %q, %v", text, rule, again, err)
			}
		}
		// A denial's hint is the target, written as a rule.
		if target, err := ParseTarget(text, 1); err == nil {
			if rule, err := ParseAllow(target.String()); err != nil || !rule.Matches(target) || !rule.deliberate() {
				t.Errorf("%q is %q, which the rule %q, %v does not allow", text, target, rule, err)
			}
		}
	})
}
