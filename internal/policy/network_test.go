package policy

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

func TestALaterSourceChoosesTheMode(t *testing.T) {
	hosts, secret, denial := Reach{Allow: []string{"a.example"}}, Reach{Secrets: []string{"KEY@a.example"}}, Reach{Deny: []string{"a.example"}}
	for _, tc := range []struct {
		earlier, named Network
		more           Reach
		want           Network // empty for a refusal
	}{
		{NetNone, "", hosts, NetAllow}, {NetNone, "", secret, NetAllow}, {NetNone, "", denial, NetNone},
		{NetHost, "", hosts, NetAllow}, {NetPublic, "", hosts, NetPublic}, {NetNone, NetPublic, secret, NetPublic},
		{NetAllow, NetNone, Reach{}, NetNone}, {NetAllow, NetHost, Reach{}, NetHost},
		{NetAllow, NetNone, hosts, ""}, {NetAllow, NetHost, secret, ""},
	} {
		p := Policy{Network: tc.earlier}
		if err := p.Extend(tc.named, tc.more); (err != nil) != (tc.want == "") || err == nil && p.Network != tc.want {
			t.Errorf("%+v: got %q, %v", tc, p.Network, err)
		}
	}
}

func TestAnAcceptedAmendmentIsInForce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	targets := []string{"a.b.example:443", "A.b.example.:443", "c.example:22", "192.0.2.1:80"}
	rules := append([]string{"*.b.example", "a.b.example", "192.0.2.0/24"}, targets...)
	r, refusals := Reach{Deny: []string{"C.example:22"}}, 0
	for range 500 {
		text, allowing := rules[random.IntN(len(rules))], random.IntN(3) > 0
		allow, deny := []string{text}, []string(nil)
		if !allowing {
			allow, deny = deny, allow
		}
		allow, deny, err := r.CheckAmendment(allow, deny)
		if err == nil {
			r = r.Amended(allow, deny)
		} else {
			refusals++
		}
		if slices.Contains(targets, text) {
			inForce, _ := hostrule.New(false, r.Allow, r.Deny)
			target, _ := hostrule.ParseTarget(text, 0)
			if got := inForce.Check(target).Allowed; got != (allowing && err == nil) {
				t.Fatalf("%s, allowing %v: got %v, %v with %+v", text, allowing, got, err, r)
			}
		}
	}
	if refusals == 0 || len(r.Allow) > len(rules) || len(r.Deny) > len(rules) {
		t.Errorf("%d refusals, and %+v", refusals, r)
	}
}

func TestTheHostsNetworkRefusesWhatItCannotEnforce(t *testing.T) {
	for cause, r := range map[string]Reach{
		"denial": {DenyAddresses: []string{"192.0.2.1"}}, "no proxy": {Secrets: []string{"KEY@a.example"}},
		"publish": {Publish: []string{"80"}}, "Unix sockets": {UnixSockets: []string{"/s"}},
	} {
		wantInvalid(t, checkReach(NetHost, r), cause)
		if err := checkReach(NetPublic, r); err != nil {
			t.Error(err)
		}
	}
}

func TestABadSecretIsNeverQuoted(t *testing.T) {
	for text, cause := range map[string]string{
		"dummy": "no host", "dummy-1@a.example": "variable's name", "K=dummy@x@a.example": "variable's name", "@a.example": "variable's name",
		"dummy@*.a.example": "one host", "dummy@https://a.example/": "write a.example",
	} {
		_, err := ParseSecret(text)
		if wantInvalid(t, err, cause); strings.Contains(err.Error(), "dummy") {
			t.Errorf("%q shows what may be the value", err)
		}
	}
}

func TestNoEntryPassesOrLogsASecret(t *testing.T) {
	host := Environ{"APP_A": "/real", "APP_B": "plain"}
	for _, entry := range []string{"APP_A", "APP_*", "APP_A=/real"} {
		p := Policy{Env: []string{"APP_B", entry}, Reach: Reach{Secrets: []string{"APP_A?@a.example"}}}
		if env := p.Environment(host, nil); !slices.Equal(env.Names(), []string{"APP_B", "PATH"}) {
			t.Errorf("with %s: got %v", entry, env)
		}
		if got := p.Redactor(host).Replace("/real plain"); got != "${APP_A} plain" {
			t.Errorf("with %s: the log has %q", entry, got)
		}
	}
}

func TestProfilesAreValidAndNeedNothingSetUp(t *testing.T) {
	if !slices.Equal(Profiles(), []string{"aider", "claude", "codex"}) {
		t.Errorf("got %q", Profiles())
	}
	for _, name := range Profiles() {
		p := Default()
		p.CopyHome = []string{"mine"}
		if err := p.MergeProfile(name); err != nil || p.Validate() != nil || p.Network != NetAllow || len(p.ReadWrite) > 0 {
			t.Errorf("%s: got %+v, %v", name, p, err)
		}
		if slices.ContainsFunc(p.Secrets(), func(s Secret) bool { return !s.Optional }) || !slices.Equal(p.Optional, slices.Concat(p.ReadOnly, p.CopyHome[1:])) {
			t.Errorf("%s: got secrets %q and optional paths %q", name, p.Reach.Secrets, p.Optional)
		}
	}
	wantInvalid(t, new(Policy).MergeProfile("cluade"), `did you mean "claude"`)
	wantInvalid(t, new(Policy).MergeProfile("../profiles/claude"), "no profile")
}
