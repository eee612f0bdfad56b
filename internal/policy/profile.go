package policy

import (
	"embed"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

//go:embed profiles/*.json
var profiles embed.FS

// Profiles returns the names of the policy files that come with Redoubt, one for each agent.
func Profiles() (names []string) {
	files, _ := profiles.ReadDir("profiles") // it is part of the program
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".json"))
	}
	return names
}

// MergeProfile is Merge for one of those. As it serves every way of installing
// and setting up its agent, none of its paths need exist.
func (p *Policy) MergeProfile(name string) error {
	data, err := profiles.ReadFile("profiles/" + name + ".json")
	if err != nil {
		unknown := fault.New(fault.Invalid, "there is no profile %.40q", name)
		if likely := Closest(name, Profiles()); likely != "" {
			return unknown.WithHint("did you mean %q?", likely)
		}
		return unknown.WithHint("use one of %s; a file of your own goes with --policy", strings.Join(Profiles(), ", "))
	}
	readable, copied := len(p.ReadOnly), len(p.CopyHome)
	if err := p.Merge("profile "+name, data); err != nil {
		return err
	}
	p.Profile, p.Optional = name, slices.Concat(p.Optional, p.ReadOnly[readable:], p.CopyHome[copied:])
	return nil
}
