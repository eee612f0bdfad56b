package fleet

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// PrimitiveBox's defaults, which mean the same whether a client spells them out or not.
const usualTarget, usualUser, usualImage = "/workspace", "1000:1000", "primitivebox-sandbox:latest"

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
