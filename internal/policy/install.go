package policy

import (
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Install says which Python packages may be added to a lasting sandbox.
type Install string

// The install modes.
const (
	InstallNone   Install = "none"
	InstallWheels Install = "wheels" // by name, from the user's index, and only what needs no building
	InstallAny    Install = "any"    // also from source and from URLs
)

// ParseInstall reads an install mode.
func ParseInstall(s string) (Install, error) {
	switch mode := Install(strings.ToLower(strings.TrimSpace(s))); mode {
	case InstallNone, InstallWheels, InstallAny:
		return mode, nil
	}
	err := fault.New(fault.Invalid, "unknown install mode %.40q", s)
	if likely := Closest(s, []string{string(InstallNone), string(InstallWheels), string(InstallAny)}); likely != "" {
		return "", err.WithHint("did you mean %q?", likely)
	}
	return "", err.WithHint(`use "none", "wheels" or "any"`)
}

// SetInstall lays a caller's install mode, if it gave one, over the policy
// file's. A file that forbids installs has the last word.
func (p *Policy) SetInstall(s string) error {
	if s == "" {
		return nil
	}
	mode, err := ParseInstall(s)
	if err != nil {
		return err
	}
	if p.Install == InstallNone && mode != InstallNone {
		return fault.New(fault.Denied, "install %q: the policy file %s forbids installs", mode, p.File).
			WithHint(`leave the option out, or change "install" in that file`)
	}
	p.Install = mode
	return nil
}

func (m *merger) readInstall(n node) error {
	mode, err := n.text()
	if err != nil {
		return err
	}
	m.policy.Install, err = ParseInstall(mode)
	return n.locate(err)
}

func checkInstall(i Install) error {
	mode, err := ParseInstall(string(i))
	if err == nil && mode != i {
		return fault.New(fault.Invalid, "unknown install mode %.40q", i).WithHint("did you mean %q?", mode)
	}
	return err
}
