package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	idPrefix, idDigits = "sb-", 8

	usualNamespace = "default"

	maxName                               = 63
	maxLabels, maxLabelKey, maxLabelValue = 64, 128, 1024
)

func isID(ref string) bool {
	digits, ok := strings.CutPrefix(ref, idPrefix)
	return ok && len(digits) == idDigits && strings.Trim(digits, "0123456789abcdef") == ""
}

// checkIdentity checks what a fork has of its own too: the name, the labels and the lifecycle.
func (f *Fleet) checkIdentity(c wire.SandboxConfig) error {
	life := c.Lifecycle
	if !(life.TTLSeconds >= 0 && life.IdleTTLSeconds >= 0) {
		return fault.New(fault.Invalid, "a time in lifecycle is negative").WithHint("give seconds, or 0 for no limit")
	} else if f.ceiling != nil && life.TTLSeconds > 0 {
		if err := policy.CheckLimit("lifetime", wire.Seconds(&life.TTLSeconds), f.ceiling.Lifetime); err != nil {
			return err
		}
	}
	return cmp.Or(checkName(c.Name), checkLabels(c.Labels))
}

// checkName admits what needs no quoting in a URL or a shell, and is no flag.
func checkName(name string) error {
	const first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	switch {
	case name == "":
	case isID(name):
		return fault.New(fault.Invalid, "the name %q has the form of an id", name).WithHint("choose another")
	case len(name) > maxName || !strings.Contains(first, name[:1]) || strings.Trim(name, first+"._-") != "":
		return fault.New(fault.Invalid, "%.80q cannot be a sandbox's name", name).
			WithHint("use up to %d ASCII letters, digits, dots, dashes and underscores, starting with a letter or digit; a label can hold any text", maxName)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return fault.New(fault.TooLarge, "there are %d labels", len(labels)).WithHint("use at most %d", maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch value := labels[key]; {
		case key == "" || len(key) > maxLabelKey || strings.Contains(key, "=") || strings.ContainsFunc(key, unicode.IsControl) || !utf8.ValidString(key):
			return fault.New(fault.Invalid, "%.80q cannot be a label's key", key).WithHint("use 1 to %d bytes of text, without = or control characters", maxLabelKey)
		case len(value) > maxLabelValue || !utf8.ValidString(value):
			return fault.New(fault.Invalid, "the value of the label %q is too long, or is not UTF-8", key).WithHint("use at most %d bytes of text", maxLabelValue)
		}
	}
	return nil
}

// shownConfig is what a record says was asked for.
func shownConfig(c wire.SandboxConfig, made *recipe) wire.SandboxConfig {
	in := made.Policy.Container
	if c.Driver, c.Namespace, c.Workdir, c.Runtime = in.DriverName(), cmp.Or(in.Namespace, usualNamespace), in.Workdir, in.Runtime; in.Used() {
		c.Image = in.ImageName()
	}
	if c.Env, c.Caller = nil, nil; !made.Scratch {
		c.Workspace = wire.Text(made.Policy.Workspace)
		c.MountSource, c.MountTarget = c.Workspace, c.Workspace
	}
	return c
}

func envNames(entries []string) []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i], _, _ = strings.Cut(entry, "=")
	}
	slices.Sort(names)
	return slices.Compact(names)
}
