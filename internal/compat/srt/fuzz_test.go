package srt

import (
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func FuzzSettings(f *testing.F) {
	f.Add([]byte(`{"network":{"allowedDomains":["*.a.test"],"deniedDomains":[],"httpProxyPort":8080,"allowAllUnixSockets":true},
		"filesystem":{"denyRead":["~/.ssh","/"],"allowRead":["a"],"allowWrite":[".","/b/**"],"denyWrite":[".env"]}, /* c */}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parseSettings("settings.json", data)
		if err != nil {
			expect.Contains(t, err.Error(), "settings.json")
			return
		}
		expect.OK(t, s.Validate())
		protected, denied := slices.Clone(s.Protect), slices.Clone(s.Reach.Deny)
		p, err := s.translate(policy.Environ{"HOME": "/nonexistent"}, false)
		expect.OK(t, err)
		if !slices.Equal(p.Protect[:len(protected)], protected) || !slices.Equal(p.Reach.Deny, denied) || p.Network != s.Network {
			t.Errorf("%+v is weaker than %+v", p, s.Policy)
		}
	})
}

func FuzzFlags(f *testing.F) {
	f.Add("-d --settings=a -c b --control-fd 3 echo -s", "-c --debug --")
	f.Fuzz(func(t *testing.T, before, after string) {
		first, command := strings.Fields(before), strings.Split(after, " ")
		alone, err := parseFlags(first)
		if err != nil {
			expect.Equal(t, fault.From(err).Code, fault.Invalid)
			return
		} else if slices.Contains(first, "--") || slices.Contains(first, "-c") {
			return // -c may take the -- for its script
		}
		// Nothing after -- is ever an option.
		got, err := parseFlags(slices.Concat(first, []string{"--"}, command))
		if expect.OK(t, err); !slices.Equal(got.words, append(alone.words, command...)) || got.settings != alone.settings || got.controlFD != alone.controlFD {
			t.Errorf("got %+v, and without the command %+v", got, alone)
		}
	})
}
