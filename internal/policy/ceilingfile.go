package policy

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// ParseCeiling reads a ceiling file. It is written as a policy file is, and has
// that one's keys wherever it bounds the same thing. Its folders are not resolved yet.
func ParseCeiling(name string, data []byte) (*Ceiling, error) {
	src, err := decodeSource(name, data)
	if err != nil {
		return nil, err
	}
	root, err := src.parse()
	if err != nil {
		return nil, err
	}
	c := &Ceiling{Install: InstallNone}
	src.format = c.keys()
	file := node{src: src, value: root}
	if err := file.object(src.format); err != nil {
		return nil, err
	}
	// The mode follows from the hosts, and must suit them, as in a policy.
	p, reach := Policy{Network: NetNone}, Reach{Allow: c.Allow, Deny: c.Deny, Secrets: c.Secrets}
	if c.Network == NetHost {
		reach.Allow, reach.Secrets = nil, nil // for the sandboxes that choose another mode
	}
	if err = p.Extend(c.Network, reach); err == nil {
		err = checkReach(p.Network, p.Reach)
	}
	if section, _ := file.member("network"); err != nil {
		return nil, section.locate(err)
	}
	c.Network = p.Network
	return c, nil
}

func (c *Ceiling) keys() []key {
	folders := func(to *Trees) reader { return stringList((*[]string)(to), checkFolder) }
	f := &c.Folders
	return []key{
		{name: "filesystem", keys: []key{
			{name: "allowRead", read: folders(&f.ReadOnly)},
			{name: "allowWrite", read: folders(&f.ReadWrite)},
			{name: "denyRead", read: folders(&f.Hide)},
			{name: "denyWrite", read: folders(&f.Protect)},
			{name: "unhide", read: folders(&f.Unhide)},
			{name: "unprotect", read: folders(&f.Unprotect)},
		}},
		{name: "network", keys: []key{
			{name: "mode", read: quantity(&c.Network, ParseNetwork)},
			{name: "allowedDomains", read: stringList(&c.Allow, checkAllow)},
			{name: "deniedDomains", read: stringList(&c.Deny, checkDeny)},
			{name: "publish", read: list((*[][2]int)(&c.Publish), parsePorts)},
			{name: "hostPorts", read: list((*[][2]int)(&c.HostPorts), parsePorts)},
			{name: "secrets", read: stringList(&c.Secrets, checkSecret)},
			{name: "allowUnixSockets", read: stringList(&c.UnixSockets, checkPathText)},
		}},
		{name: "limits", keys: []key{
			{name: "timeout", read: quantity(&c.Limits.Timeout, ParseDuration)},
			{name: "memory", read: quantity(&c.Limits.Memory, parseMemory)},
			{name: "cpus", read: quantity(&c.Limits.CPUs, parseCPULimit)},
			{name: "pids", read: integer(&c.Limits.Pids, 0, maxPids)},
			{name: "lifetime", read: quantity(&c.Lifetime, ParseDuration)},
			{name: "sandboxes", read: integer(&c.Sandboxes, 0, maxCount)},
		}},
		{name: "container", keys: c.Container.keys()},
		{name: "env", read: stringList((*[]string)(&c.Env), checkEnvName)},
		{name: "install", read: quantity(&c.Install, ParseInstall)},
		{name: "gpu", read: boolean(&c.GPU)},
		{name: "$schema"},
	}
}

func checkFolder(name string) error {
	if !path.IsAbs(name) && name != "~" && !strings.HasPrefix(name, "~/") || strings.Contains(name, "*") {
		return fault.New(fault.Invalid, "%.200q is not a plain, absolute path", name).
			WithHint("write /srv/projects or ~/projects, without wildcards; it covers all below it")
	}
	return checkPathText(name)
}

func checkEnvName(entry string) error {
	if name, _, hasValue := strings.Cut(entry, "="); hasValue {
		return fault.New(fault.Invalid, "a ceiling cannot set %.80q", name).WithHint("list only the name, and set it in the gateway's environment")
	}
	return checkEnvEntry(entry)
}

// Ports is a list of ranges, each from its first port to its last.
type Ports [][2]int

// Has reports whether a port is in one of them.
func (ps Ports) Has(port int) bool {
	return slices.ContainsFunc(ps, func(span [2]int) bool { return span[0] <= port && port <= span[1] })
}

func (ps Ports) String() string {
	spans := make([]string, len(ps))
	for i, span := range ps {
		if spans[i] = strconv.Itoa(span[0]); span[1] != span[0] {
			spans[i] += fmt.Sprint("-", span[1])
		}
	}
	return strings.Join(spans, ", ")
}

// parsePorts reads PORT or LOW-HIGH.
func parsePorts(s string) ([2]int, error) {
	first, last, isRange := strings.Cut(s, "-")
	if !isRange {
		last = first
	}
	low, lowErr := ParsePort(strings.TrimSpace(first))
	high, highErr := ParsePort(strings.TrimSpace(last))
	if lowErr != nil || highErr != nil || low > high {
		return [2]int{}, fault.New(fault.Invalid, "%.40q is neither a port nor a range of them", s).WithHint(`write 8000 or "8000-8999"`)
	}
	return [2]int{low, high}, nil
}
