package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

	// PrimitiveBox's defaults, which mean the same whether a client spells them out or not.
	usualTarget, usualUser, usualImage = "/workspace", "1000:1000", "primitivebox-sandbox:latest"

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

// checkSupported refuses those of PrimitiveBox's settings that no driver honours.
func checkSupported(c wire.SandboxConfig) error {
	unsupported := func(format string, args ...any) *fault.Error { return fault.New(fault.Unsupported, format, args...) }
	switch {
	case c.DiskLimit != 0:
		return unsupported("disk_limit cannot be enforced").WithHint("leave it out, and put the workspace on a volume of that size")
	case !slices.Contains([]string{"", strconv.Itoa(os.Geteuid()), ownUser(), usualUser}, c.User):
		return unsupported("user %.40q: a sandbox runs as the gateway's user, %s, without any privilege", c.User, ownUser()).WithHint("leave user out")
	case len(c.Packages) > 0:
		return unsupported("packages names PrimitiveBox's adapters, which are unsupported").WithHint("leave it out; python.install adds Python packages")
	}
	return nil
}

func ownUser() string { return fmt.Sprint(os.Geteuid(), ":", os.Getegid()) }

// unheeded names those of PrimitiveBox's defaults that were spelt out, and do not hold.
func unheeded(c wire.SandboxConfig, made *recipe) (warnings []string) {
	if c.User == usualUser && c.User != ownUser() {
		warnings = append(warnings, fmt.Sprintf("user %s has no effect: the sandbox runs as the gateway's user, %s, without any privilege", usualUser, ownUser()))
	}
	if filepath.Clean(string(c.MountTarget)) == usualTarget && (made.Scratch || made.Policy.Workspace != usualTarget) && !hasUsualTarget(made) {
		warnings = append(warnings, fmt.Sprintf("mount_target %s has no effect: the workspace is at its own path, where commands and relative paths start", usualTarget))
	}
	return warnings
}

// hasUsualTarget reports whether a container has its workspace there.
func hasUsualTarget(made *recipe) bool {
	c := made.Policy.Container
	return c.Workdir == "" && c.Driver == policy.Kubernetes && made.Scratch || filepath.Clean(c.Workdir) == usualTarget
}

// translate lays PrimitiveBox's spellings over the options.
func translate(c wire.SandboxConfig) (wire.Options, error) {
	o := c.Options
	both := func(theirs, ours string) error {
		return fault.New(fault.Invalid, "%s and %s are two spellings of one setting", theirs, ours).WithHint("give one of them")
	}
	switch {
	case c.MountSource != "" && o.Workspace != "" && c.MountSource != o.Workspace:
		return o, both("mount_source", "workspace")
	case c.CPULimit != 0 && o.CPUs != nil:
		return o, both("cpu_limit", "cpus")
	case c.MemoryLimit != 0 && o.Memory != nil:
		return o, both("memory_limit", "memory")
	case (c.NetworkPolicy.Mode != "" || c.NetworkEnabled) && o.Net != nil:
		return o, both("network_policy.mode or network_enabled", "net")
	}
	if o.Workspace = cmp.Or(o.Workspace, c.MountSource); c.CPULimit != 0 {
		o.CPUs = new(strconv.FormatFloat(c.CPULimit, 'f', -1, 64))
	}
	if o.Image == usualImage {
		o.Image = policy.DefaultImage
	}
	if c.MemoryLimit != 0 {
		o.Memory = new(fmt.Sprint(c.MemoryLimit, "M"))
	}
	return o, cmp.Or(checkSupported(c), translateNetwork(c, &o))
}

func translateNetwork(c wire.SandboxConfig, o *wire.Options) error {
	theirs := c.NetworkPolicy
	hosts, ports := slices.Concat(c.AllowedHosts, theirs.AllowHosts, theirs.AllowCIDRs), slices.Sorted(slices.Values(theirs.AllowPorts))
	if len(ports) > 0 && (ports[0] < 1 || ports[len(ports)-1] > math.MaxUint16) {
		return fault.New(fault.Invalid, "allow_ports has a number that is no port").WithHint("write numbers from 1 to 65535")
	} else if len(hosts)*len(ports) > policy.MaxRules {
		return fault.New(fault.TooLarge, "each host with each of allow_ports makes more than %d rules", policy.MaxRules).WithHint("name fewer")
	}
	mode, known := map[string]policy.Network{"none": policy.NetNone, "full": policy.NetPublic, "policy": policy.NetAllow}[theirs.Mode]
	switch {
	case !known && theirs.Mode != "":
		return fault.New(fault.Invalid, "unknown network_policy.mode %.40q", theirs.Mode).WithHint(`use "none", "full" or "policy"`)
	case len(ports) > 0 && len(hosts) == 0 && mode != policy.NetNone: // any host, on those ports
		mode, o.Deny = policy.NetPublic, slices.Concat(o.Deny, allBut(ports))
	case !known && c.NetworkEnabled && len(hosts)+len(o.Allow) == 0:
		mode = policy.NetPublic
	}
	if mode != "" && o.Net == nil {
		o.Net = new(string(mode))
	}
	o.Allow = slices.Clip(o.Allow)
	for _, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err == nil || len(ports) == 0 {
			o.Allow = append(o.Allow, host)
			continue
		}
		for _, port := range ports {
			o.Allow = append(o.Allow, net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port)))
		}
	}
	return nil
}

// allBut returns the rules for every port but those, which are sorted.
func allBut(ports []int) (rules []string) {
	from := 1
	for _, port := range append(slices.Clip(ports), math.MaxUint16+1) {
		if from < port {
			rules = append(rules, fmt.Sprintf("*:%d-%d", from, port-1))
		}
		from = port + 1
	}
	return rules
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
