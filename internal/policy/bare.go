package policy

import (
	"cmp"
	"slices"
)

// Bare takes the place of Redoubt's defaults, for a face that must keep another
// tool's. Such a sandbox sees only the paths that its policy lists, which need not
// include the workspace, and a hidden file cannot be opened. The system's secrets
// stay hidden, and what would make the host run code stays protected.
//
// It is for runs without checkpoints.
type Bare struct {
	// Temporary are absolute paths at which it has empty folders of its own.
	Temporary []string `json:"temporary,omitempty"`
	// Revealed are paths and globs that are not hidden, though Hide names them.
	Revealed []string `json:"revealed,omitempty"`
	// Dir is where the command starts, if not in the workspace.
	Dir      string `json:"dir,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	// ProxyPorts are more ports of its loopback at which the proxy answers, if there is one.
	ProxyPorts []int `json:"proxyPorts,omitempty"`
	// Env takes the place of the safe list. Values may be secret, so it is never encoded.
	Env Environ `json:"-"`
}

// Foreign is what a settings file that was written for srt says beside a Policy.
type Foreign struct {
	// Warnings are about keys that have no effect here.
	Warnings []error
	// DeniedEnv are variables that must not be inherited.
	DeniedEnv []string
	// HTTPProxyPort and SOCKSProxyPort name proxies on the host's loopback that do the filtering.
	HTTPProxyPort, SOCKSProxyPort int
}

// MergeForeign is Merge for such a file. An unknown key is only a warning, and so
// is one that asks for less confinement than Redoubt gives.
func (p *Policy) MergeForeign(name string, data []byte) (f Foreign, err error) {
	m := merger{policy: p.clipped()}
	warn := func(err error) {
		if err != nil {
			f.Warnings = append(f.Warnings, err)
		}
	}
	keys := m.keys()
	network := keys[slices.IndexFunc(keys, func(k key) bool { return k.name == "network" })].keys
	for _, list := range [][]key{keys, network} {
		for i, k := range list {
			switch k.name {
			case "enableWeakerNestedSandbox":
				list[i].read = nil
			case "allowAllUnixSockets":
				list[i].read = func(n node) error { warn(k.read(n)); return nil }
			case "httpProxyPort":
				list[i].read = quantity(&f.HTTPProxyPort, ParsePort)
			case "socksProxyPort":
				list[i].read = quantity(&f.SOCKSProxyPort, ParsePort)
			}
		}
	}
	if err := m.read(name, data, keys, warn); err != nil {
		return Foreign{}, err
	}
	for _, denied := range m.deniedEnv {
		name, textErr := denied.text()
		f.DeniedEnv, err = append(f.DeniedEnv, name), cmp.Or(err, textErr)
	}
	*p = m.policy
	return f, err
}
