package policy

import (
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The downgrades: what a container may be unable to enforce. Each is a refusal unless it is in Container.Accept.
const (
	// ProxyOnly leaves the network to programs that honour the proxy variables.
	ProxyOnly = "proxy-only"
	// ClusterNetwork trusts the cluster's NetworkPolicy to keep a pod off the network.
	ClusterNetwork = "network-policy"
	// LostCovers lets a sandbox go on after the host has replaced a hidden or protected file.
	LostCovers = "covers"
	// BarePaths does without the hiding or protection of paths that no mount can cover.
	BarePaths = "paths"
	// HostSockets lets commands connect to the host's Unix sockets in mounted folders.
	HostSockets = "sockets"
)

// Downgrades returns their names.
func Downgrades() []string {
	return []string{ProxyOnly, ClusterNetwork, LostCovers, BarePaths, HostSockets}
}

func checkDowngrades(names []string) error {
	for _, name := range names {
		if !slices.Contains(Downgrades(), name) {
			return fault.New(fault.Invalid, "there is no downgrade %.40q", name).WithHint("accept any of %s", strings.Join(Downgrades(), ", "))
		}
	}
	return nil
}
