package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// Ceiling is the most that a gateway's operator lets a sandbox have. What it does
// not grant is refused, and a limit of zero is none. A nil Ceiling permits everything.
//
// Its folders are held against a sandbox's by package view, which knows where a name leads.
type Ceiling struct {
	Folders Folders `json:"folders"`

	// Network is the widest mode.
	Network     Network  `json:"network"`
	Allow       []string `json:"allow,omitempty"`
	Deny        []string `json:"deny,omitempty"`
	Publish     Ports    `json:"publish,omitempty"` // the host's
	HostPorts   Ports    `json:"hostPorts,omitempty"`
	Secrets     []string `json:"secrets,omitempty"`
	UnixSockets []string `json:"unixSockets,omitempty"`

	// Env names the gateway's variables that may be passed in.
	Env     Patterns `json:"env,omitempty"`
	Install Install  `json:"install"`
	GPU     bool     `json:"gpu,omitempty"`

	Container Containers `json:"container,omitzero"`

	Limits    Limits        `json:"limits"`
	Lifetime  time.Duration `json:"lifetimeNs,omitempty"`
	Sandboxes int           `json:"sandboxes,omitempty"`
}

// Folders are plain paths, each with all below it.
type Folders struct {
	ReadOnly  Trees `json:"readOnly,omitempty"`
	ReadWrite Trees `json:"readWrite,omitempty"`
	// Hide and Protect hold in every sandbox.
	Hide    Trees `json:"hide,omitempty"`
	Protect Trees `json:"protect,omitempty"`
	// Unhide and Unprotect are where a sandbox may lift a default.
	Unhide    Trees `json:"unhide,omitempty"`
	Unprotect Trees `json:"unprotect,omitempty"`
}

// Trees is a list of clean, absolute paths.
type Trees []string

// Hold reports whether a path is one of them, or inside one.
func (t Trees) Hold(name string) bool {
	return slices.ContainsFunc(t, func(dir string) bool { return Within(dir, name) })
}

func (t Trees) holdAll(names Trees) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !t.Hold(name) })
}

// Reads reports whether a sandbox may be given a path to read.
func (c *Ceiling) Reads(name string) bool {
	return c == nil || c.Folders.ReadOnly.Hold(name) || c.Folders.ReadWrite.Hold(name)
}

// Shares reports whether any of the ceiling's sandboxes may have written at a path.
func (c *Ceiling) Shares(name string) bool { return c != nil && c.Folders.ReadWrite.Hold(name) }

// AdmitsFolders reports whether all that another ceiling lets a sandbox mount is within this one.
func (c *Ceiling) AdmitsFolders(other *Ceiling) bool {
	if c == nil || other == nil {
		return c == nil
	}
	f, o := c.Folders, other.Folders
	return slices.Concat(f.ReadOnly, f.ReadWrite).holdAll(o.ReadOnly) && f.ReadWrite.holdAll(o.ReadWrite) &&
		f.Unhide.holdAll(o.Unhide) && f.Unprotect.holdAll(o.Unprotect) && o.Hide.holdAll(f.Hide) && o.Protect.holdAll(f.Protect)
}

// Exceeds is the refusal of something that is above a ceiling. The key is the one that would permit it.
func Exceeds(key, format string, args ...any) *fault.Error {
	return fault.New(fault.Denied, "the gateway's ceiling does not permit %s", fmt.Sprintf(format, args...)).
		WithHint("ask for less, or have its operator change %s in the ceiling file", key)
}

// Lower brings down what can be had in a smaller measure: the limits, and the install mode.
func (c *Ceiling) Lower(p *Policy) {
	if c == nil {
		return
	}
	l, most := &p.Limits, c.Limits
	*l = Limits{Lowest(l.Timeout, most.Timeout), Lowest(l.Memory, most.Memory), Lowest(l.CPUs, most.CPUs), Lowest(l.Pids, most.Pids)}
	if installWidth(p.Install) > installWidth(c.Install) {
		p.Install = c.Install
	}
}

// Lowest returns the stricter of two limits, of which zero is none.
func Lowest[T ~int | ~int64 | ~float64](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func installWidth(i Install) int {
	return slices.Index([]Install{InstallNone, InstallWheels, InstallAny}, i)
}

func networkWidth(n Network) int {
	return slices.Index([]Network{NetNone, NetAllow, NetPublic, NetHost}, n)
}

// Check refuses a valid policy that is above the ceiling in anything but its folders. The variables are the gateway's.
func (c *Ceiling) Check(p Policy, host Environ) error {
	switch {
	case c == nil:
		return nil
	case p.Bare != nil:
		return fault.New(fault.Denied, "the gateway's ceiling does not permit another tool's defaults")
	case networkWidth(p.Network) > networkWidth(c.Network):
		return Exceeds("network.mode", "network mode %q; the widest is %q", p.Network, c.Network)
	case installWidth(p.Install) > installWidth(c.Install):
		return Exceeds("install", "install mode %q; the widest is %q", p.Install, c.Install)
	case p.GPU && !c.GPU:
		return Exceeds("gpu", "the GPU")
	}
	return cmp.Or(
		CheckLimit("timeout", p.Limits.Timeout, c.Limits.Timeout), CheckLimit("memory", p.Limits.Memory, c.Limits.Memory),
		CheckLimit("cpus", p.Limits.CPUs, c.Limits.CPUs), CheckLimit("pids", p.Limits.Pids, c.Limits.Pids),
		c.Container.check(p.Container), c.CheckHosts(p.Reach.Allow), c.checkPorts(p.Reach), c.checkSecrets(p), c.checkEnv(p.Env, host),
	)
}

// CheckLimit refuses a limit that is looser than the ceiling's of that name.
func CheckLimit[T ~int | ~int64 | ~float64](name string, asked, most T) error {
	switch {
	case Lowest(asked, most) == asked:
		return nil
	case asked == 0:
		return Exceeds("limits."+name, "%s without a limit; the most is %v", name, most)
	}
	return Exceeds("limits."+name, "%s %v; the most is %v", name, asked, most)
}

// Hosts returns the rules that every connection must pass, beside the sandbox's own. It is nil if there are none.
func (c *Ceiling) Hosts() *hostrule.Rules {
	if c == nil || c.Network == NetHost {
		return nil
	}
	rules, _ := hostrule.New(c.Network == NetPublic, c.Allow, c.Deny) // checked as they were read; else they allow nothing
	for _, secret := range c.secrets() {
		rules.Allow = append(rules.Allow, secret.Host)
	}
	return &rules
}

func (c *Ceiling) secrets() []Secret { return Policy{Reach: Reach{Secrets: c.Secrets}}.Secrets() }

// CheckHosts refuses rules that the ceiling would leave without effect, or with only a part of it.
// What a name leads to is known only at a connection, which Hosts decides.
func (c *Ceiling) CheckHosts(allow []string) error {
	most := c.Hosts()
	if most == nil {
		return nil
	}
	for _, text := range allow {
		rule, err := hostrule.ParseAllow(text)
		covers := func(other hostrule.Rule) bool { return other.Covers(rule) }
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(most.Deny, covers):
			return Exceeds("network.deniedDomains", "connections to %s", rule)
		case !slices.ContainsFunc(most.Allow, covers) && (!most.Public || rule.Inward()):
			return Exceeds("network.allowedDomains", "connections to %s", rule)
		}
	}
	return nil
}

func (c *Ceiling) checkPorts(r Reach) error {
	for _, name := range r.UnixSockets {
		if !slices.Contains(c.UnixSockets, name) {
			return Exceeds("network.allowUnixSockets", "the socket %.200q", name)
		}
	}
	if c.Network == NetHost {
		return nil // which has every port
	} else if r.LocalBinding {
		return Exceeds("network.mode", "allowLocalBinding, which opens every port of the host's loopback")
	}
	for _, port := range r.HostPorts {
		if !c.HostPorts.Has(port) {
			return Exceeds("network.hostPorts", "the host's port %d", port)
		}
	}
	for _, ports := range r.Publish {
		hostPort, port, _ := ParsePublish(ports)
		if _, err := c.PublishOn(hostPort, port); err != nil {
			return err
		}
	}
	return nil
}

// PublishOn returns the host's ports to try in turn for a port inside. A host port of 0 is any.
func (c *Ceiling) PublishOn(hostPort, port int) (choices []int, err error) {
	switch {
	case c == nil || c.Network == NetHost || c.Publish.Has(hostPort):
		return []int{hostPort}, nil
	case len(c.Publish) == 0:
		return nil, Exceeds("network.publish", "publishing a port")
	case hostPort != 0:
		return nil, Exceeds("network.publish", "publishing on the host's port %d; it has %s", hostPort, c.Publish)
	case c.Publish.Has(port):
		choices = []int{port}
	}
	for _, span := range c.Publish {
		for other := span[0]; other <= span[1]; other++ {
			choices = append(choices, other)
		}
	}
	return choices, nil
}

func (c *Ceiling) checkSecrets(p Policy) error {
	given, granted := ParseEnviron(p.Env), c.secrets()
	for _, s := range p.Secrets() {
		_, own := given[s.Name]
		switch {
		case slices.ContainsFunc(granted, func(g Secret) bool { return g.Name == s.Name && g.Host.Covers(s.Host) }):
		case !own && !c.Env.Names(s.Name):
			return Exceeds("network.secrets", "a secret of the gateway's for %s", s.Host) // the name may be a value, by mistake
		default:
			if err := c.CheckHosts([]string{s.Host.String()}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Ceiling) checkEnv(entries []string, host Environ) error {
	for _, entry := range entries {
		for name := range host {
			if !strings.Contains(entry, "=") && (Patterns{entry}).Names(name) && !passesByDefault(name) && !c.Env.Names(name) {
				return Exceeds("env", "passing in the gateway's variable %.80q", entry).
					WithHint("give a value of your own, as NAME=VALUE, or have its operator list it under env in the ceiling file")
			}
		}
	}
	return nil
}
