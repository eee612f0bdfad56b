package view

import (
	"path"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Copy is something of the real home that the private one starts with.
type Copy struct {
	Source string
	Name   string // relative to the home
}

// addCopies resolves --copy-home, whose relative paths start in the home.
// Naming a credential copies it; naming a folder above one does not.
func (b *builder) addCopies() error {
	for _, given := range b.policy.CopyHome {
		if !path.IsAbs(given) && !strings.HasPrefix(given, "~/") {
			given = "~/" + given
		}
		err := b.each("--copy-home", []string{given}, func(name string, p place, reason string) error {
			rel, inHome := policy.Below(b.Home, name)
			if !inHome {
				rel, inHome = policy.Below(path.Clean(b.host.Env["HOME"]), name)
			}
			switch verdict := b.decide(p.path); {
			case b.Home == "" || !inHome || rel == ".":
				return fault.New(fault.Invalid, "%s is not a path inside your home", reason).WithHint("to let the sandbox read it, use --ro")
			case b.planted(p) != "" || verdict.Access == Hidden && verdict.Rule.Origin != ByDefault:
				return fault.New(fault.Invalid, "%s leads to %s, which must stay out of the sandbox", reason, p.path).WithHint("leave it out")
			case !p.missing():
				b.Copies = append(b.Copies, Copy{p.path, rel})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Secret reports whether a rule hides exactly this path.
func (v *View) Secret(name string) bool {
	_, hidden := v.hides[name]
	return hidden
}
