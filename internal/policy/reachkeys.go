package policy

// networkKeys reads into m.mode and m.reach, which are laid over the policy as one.
func (m *merger) networkKeys() []key {
	r := &m.reach
	ownProxy := unavailable("Redoubt's own proxy does the filtering", "remove the key; to go through another proxy as well, set HTTPS_PROXY")
	return []key{
		{name: "mode", read: m.readNetworkMode},
		{name: "allowedDomains", read: stringList(&r.Allow, checkAllow)},
		{name: "deniedDomains", read: stringList(&r.Deny, checkDeny)},
		{name: "deniedResolvedAddresses", read: stringList(&r.DenyAddresses, checkAddresses)},
		{name: "publish", read: list(&r.Publish, func(s string) (string, error) { return s, checkPublish(s) })},
		{name: "hostPorts", read: list(&r.HostPorts, ParsePort)},
		{name: "secrets", read: stringList(&r.Secrets, checkSecret)},
		{name: "allowLocalBinding", read: boolean(&r.LocalBinding)},
		{name: "allowUnixSockets", read: stringList(&r.UnixSockets, checkPathText)},
		{name: "allowAllUnixSockets", read: unavailable("the host's Unix sockets are opened only one by one", "list those that are needed under allowUnixSockets")},
		{name: "httpProxyPort", read: ownProxy},
		{name: "socksProxyPort", read: ownProxy},
		{name: "mitmProxy", read: ownProxy},
		{name: "parentProxy", read: ownProxy},
		{name: "tlsTerminate", read: unavailable("TLS is ended only for the host of a secret", `remove the key; "secrets": ["NAME@HOST"] names one`)},

		// These configure srt's proxy or macOS.
		{name: "allowMachLookup"},
		{name: "deniedDomainReasons"},
		{name: "strictAllowlist"},
	}
}

func (m *merger) readNetworkMode(n node) error {
	mode, err := n.text()
	if err != nil {
		return err
	}
	m.mode, err = ParseNetwork(mode)
	return n.locate(err)
}

// extendNetwork applies the file's network section, if it has one.
func (m *merger) extendNetwork(file node) error {
	section, ok := file.member("network")
	if !ok {
		return nil
	}
	if err := m.policy.Extend(m.mode, m.reach); err != nil {
		return section.locate(err)
	}
	return section.locate(checkReach(m.policy.Network, m.policy.Reach))
}
