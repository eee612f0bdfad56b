package egress

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestEveryWayInHasTheSameRules(t *testing.T) {
	codes := map[string][3]string{ // denied, refused, unresolved
		ViaConnect: {"403", "502", "502"}, ViaSOCKS: {"2", "5", "4"},
		ViaDirect: {fmt.Sprint(wire.Denied), fmt.Sprint(wire.Refused), fmt.Sprint(wire.Unreachable)},
	}
	r := newRig(t, "*.example.com !ads.example.com")
	r.serveTCP(publicAddr+":7", echo)
	r.name("gone.example.com")
	for _, via := range tunnels {
		expect.Equal(t, r.tunnel(via, "BÜCHER.Example.com.", 7).send("ping").expect("ping").send("!").finish(), "!")
		expect.Equal(t, r.next(), Decision{
			Via: via, Target: "xn--bcher-kva.example.com:7", Allowed: true, Rule: "*.example.com", Address: publicAddr + ":7", Sent: 5, Received: 5,
		})
		expect.Equal(t, fmt.Sprint(r.traffic()), "[xn--bcher-kva.example.com] [203.0.113.10:7]")

		_, code := r.try(via, "example.org", 7)
		expect.Equal(t, code, codes[via][0])
		expect.Equal(t, r.denial(), Decision{Via: via, Target: "example.org:7", Reason: "no rule allows it", Fix: "--allow example.org:7"})
		_, code = r.try(via, "ADS.example.com.", 7)
		expect.Equal(t, code, codes[via][0])
		expect.Equal(t, r.denial(), Decision{Via: via, Target: "ads.example.com:7", Rule: "ads.example.com", Reason: "the rule ads.example.com denies it"})
		expect.Equal(t, fmt.Sprint(r.traffic()), "[] []")

		_, code = r.try(via, "a.example.com", 8)
		expect.Equal(t, code, codes[via][1])
		expect.Equal(t, r.next().Error, "connection refused")
		_, code = r.try(via, "gone.example.com", 7)
		expect.Equal(t, code, codes[via][2])
		expect.Equal(t, r.next().Error, "no such host")
		r.traffic()
	}
}

func TestOnlyAnExactRuleLeadsInward(t *testing.T) {
	r := newRig(t, "")
	for _, addr := range []string{
		"127.0.0.1", "::1", "0.0.0.0", "10.1.2.3", "169.254.169.254", "100.100.100.200", "198.18.0.1", "224.0.0.1", "fd00:ec2::254",
		"64:ff9b::a9fe:a9fe", "2002:7f00:1::", ownAddr, "64:ff9b::" + ownAddr,
	} {
		r.name("a.example.com", addr)
		r.serveTCP(net.JoinHostPort(expect.Value(r.resolve(t.Context(), "a.example.com"))[0].String(), "7"), echo)
		r.traffic()
		for _, rules := range []string{"public", "*.example.com 0.0.0.0/0 ::/0", "a.example.com !" + addr} {
			r.setRules(rules)
			for _, host := range []string{"a.example.com", addr} {
				if c, _ := r.try(ViaDirect, host, 7); c != nil {
					t.Errorf("%q led to %s at %s", rules, host, addr)
				}
				r.denial()
			}
		}
		if _, dialled := r.traffic(); dialled != nil {
			t.Errorf("dialled %v", dialled)
		}
		for _, rules := range []string{"a.example.com", "*.example.com " + addr} {
			r.setRules(rules)
			expect.Equal(t, r.tunnel(ViaDirect, "a.example.com", 7).send("hi").finish(), "hi")
		}
	}
	r.setRules("public")
	r.traffic()
	for _, host := range []string{"localhost", "app.localhost", "0x7f.1", "2130706433", "::ffff:127.0.0.1"} {
		r.try(ViaSOCKS, host, 7)
		expect.Contains(t, r.denial().Reason, "127.0.0.1 is a loopback address")
	}
	expect.Equal(t, fmt.Sprint(r.traffic()), "[] []")
}

func TestEachAllowedAddressIsTried(t *testing.T) {
	r := newRig(t, "*.example.com !203.0.113.2")
	r.name("a.example.com", "10.0.0.1", "2001:db8::1", "2001:db8::2", "203.0.113.2", "::ffff:203.0.113.1")
	r.lead("[2001:db8::1]:7", "silent")
	r.serveTCP("[2001:db8::2]:7", echo)
	expect.Equal(t, r.tunnel(ViaSOCKS, "a.example.com", 7).send("hi").finish(), "hi")
	expect.Equal(t, r.next().Address, "[2001:db8::2]:7")
	resolved, dialled := r.traffic()
	expect.Equal(t, len(resolved), 1)
	for _, address := range dialled {
		expect.Contains(t, "[2001:db8::1]:7 203.0.113.1:7 [2001:db8::2]:7", address)
	}
	addrs := expect.Value(r.resolve(t.Context(), "a.example.com"))
	expect.Equal(t, fmt.Sprint(alternate(addrs[:4])), "[10.0.0.1 2001:db8::1 203.0.113.2 2001:db8::2]")
}

func TestALookupReachesNoResolver(t *testing.T) {
	r := newRig(t, "a.example.com:443 *.example.org !x.example.org !y.example.org:22")
	for name, want := range map[string]wire.Verdict{
		"A.example.com.": wire.Allowed, "y.example.org": wire.Allowed, "x.example.org": wire.Denied, "b.example.com": wire.Denied, "a b\x1b": wire.Denied,
	} {
		if expect.Equal(t, r.open(wire.Lookup, name, 0).verdict(), want); want == wire.Denied {
			expect.Equal(t, r.denial().Target, name)
		}
	}
	expect.Equal(t, fmt.Sprint(r.traffic()), "[] []")
}

func TestRulesChangeWhileTheSandboxRuns(t *testing.T) {
	r := newRig(t, "kept.example.com")
	r.name("kept.example.com", "203.0.113.1")
	r.serveTCP("203.0.113.1:7", echo)
	r.serveTCP(publicAddr+":7", echo)
	kept := r.tunnel(ViaDirect, "kept.example.com", 7)
	r.try(ViaDirect, "a.example.com", 7)
	expect.Equal(t, r.denial().Fix, "--allow a.example.com:7")
	for denial, notice := range map[string]func(){"a.example.com": r.Recheck, publicAddr: func() {}} {
		r.setRules("kept.example.com a.example.com:7")
		c := r.tunnel(ViaDirect, "a.example.com", 7).send("hi").expect("hi")
		r.setRules("kept.example.com a.example.com:7 !" + denial)
		notice()
		_, err := io.ReadAll(c)
		expect.Equal(t, err, wire.ErrReset)
		expect.Equal(t, r.denial().Rule, denial)
	}
	expect.Equal(t, kept.send("still").finish(), "still")
}

func TestConnectionsAreBounded(t *testing.T) {
	r := newRig(t, "a.example.com", func(_ *Config, w *world) { w.slots = 2 })
	r.serveTCP(publicAddr+":7", echo)
	first := r.tunnel(ViaDirect, "a.example.com", 7)
	r.tunnel(ViaDirect, "a.example.com", 7)
	expect.Equal(t, r.open(wire.ToHost, "a.example.com", 7).verdict(), wire.Busy)
	expect.Contains(t, r.denial().Reason, "2 connections open")
	expect.Contains(t, r.open(wire.ToProxy, "", 0).send("GET http://a.example.com/ HTTP/1.1\r\n\r\n").response(), "503 ", "the limit")
	first.finish()
	for deadline := time.Now().Add(patience); len(r.slots) == 2 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	r.tunnel(ViaDirect, "a.example.com", 7)
}

func TestOnlyAHandshakeHasATimeLimit(t *testing.T) {
	r := newRig(t, "a.example.com", func(_ *Config, w *world) { w.handshake = 100 * time.Millisecond })
	r.serveTCP(publicAddr+":7", echo)
	idle, begun := r.tunnel(ViaDirect, "a.example.com", 7), r.tunnel(ViaDirect, "a.example.com", 7).send("hi").expect("hi")
	var slow []*client
	for _, start := range []string{"", "GET http://a.example.com/ HTTP/1.1\r\nHo", "\x05\x02"} {
		c := r.open(wire.ToProxy, "", 0)
		_, _ = io.WriteString(c, start) // on a slow machine, the time may be up already
		slow = append(slow, c)
	}
	for _, c := range slow {
		expect.Equal(t, string(expect.Value(io.ReadAll(c))), "")
	}
	r.tunnel(ViaDirect, "a.example.com", 7).send("\x16\x03\x01\x02\x00\x01").expect(accessDenied)
	expect.Equal(t, idle.send("late").finish(), "late")
	expect.Equal(t, begun.send("late").finish(), "late")
}

func TestAGuestsTextIsBounded(t *testing.T) {
	r := newRig(t, "")
	expect.Equal(t, r.open(wire.ToHost, "\xff"+strings.Repeat("x", 4000), 1).verdict(), wire.Denied)
	expect.Equal(t, r.denial().Target, "?"+strings.Repeat("x", 299)+":1")
}

func TestCloseReportsWhatWasOpen(t *testing.T) {
	r := newRig(t, "a.example.com")
	r.serveTCP(publicAddr+":7", echo)
	r.lead(publicAddr+":8", "silent")
	c := r.tunnel(ViaConnect, "a.example.com", 7).send("hi").expect("hi")
	expect.Equal(t, r.open(wire.ToHost, "a.example.com", 8).verdict(), wire.Allowed)
	r.Close()
	expect.Equal(t, len(r.decisions), 2)
	expect.Equal(t, r.next().Received+r.next().Received, 2)
	_, err := io.ReadAll(c)
	expect.Equal(t, err, wire.ErrReset)
}

func TestThisMachinesAddressesAreKnown(t *testing.T) {
	expect.Contains(t, fmt.Sprint(expect.Value(new(interfaces).addrs())), "127.0.0.1")
}
