package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Merge reads a policy file into p: its lists are appended and its other values
// replace those of p. On error p is unchanged. The name is only for messages,
// which start with NAME:LINE.
//
// The format is srt's settings JSON with comments, trailing commas and more
// keys. An unknown key is an error, and so is one that asks for something this
// version cannot enforce. A file cannot set the workspace.
func (p *Policy) Merge(name string, data []byte) error {
	m := merger{policy: p.clipped()}
	if err := m.read(name, data, m.keys(), nil); err != nil {
		return err
	}
	*p = m.policy
	return nil
}

// read takes in a whole file. If warn is set, an unknown key goes there and is no error.
func (m *merger) read(name string, data []byte, keys []key, warn func(error)) error {
	src, err := decodeSource(name, data)
	if err != nil {
		return err
	}
	src.warn = warn
	root, err := src.parse()
	if err != nil {
		return err
	}
	file := node{src: src, value: root}
	if err := file.object(keys); err != nil {
		return err
	}
	return cmp.Or(m.extendNetwork(file), m.checkConflicts())
}

// clipped returns a copy of p whose lists can be appended to without writing
// into memory that they share with those of p.
func (p Policy) clipped() Policy {
	for _, list := range []*[]string{
		&p.ReadOnly, &p.ReadWrite, &p.Hide, &p.Protect, &p.Unhide, &p.Unprotect,
		&p.CopyHome, &p.Env, &p.Checkpoints.Exclude,
	} {
		*list = slices.Clip(*list)
	}
	return p
}

// merger holds the policy being built, and what can be judged only once the
// whole file is read.
type merger struct {
	policy    Policy
	env       []string // this file's entries alone
	deniedEnv []node   // names from credentials.envVars
	mode      Network  // empty unless this file names one
	reach     Reach    // this file's alone
}

// keys describes the whole format.
func (m *merger) keys() []key {
	p := &m.policy
	return []key{
		{name: "filesystem", keys: m.filesystemKeys()},
		{name: "network", keys: m.networkKeys()},
		{name: "credentials", keys: []key{
			{name: "files", read: credentials("path", m.denyFile)},
			{name: "envVars", read: credentials("name", m.denyVariable)},
		}},
		{name: "limits", keys: []key{
			{name: "timeout", read: quantity(&p.Limits.Timeout, ParseDuration)},
			{name: "memory", read: quantity(&p.Limits.Memory, parseMemory)},
			{name: "cpus", read: quantity(&p.Limits.CPUs, parseCPULimit)},
			{name: "pids", read: integer(&p.Limits.Pids, 0, maxPids)},
		}},
		{name: "checkpoints", keys: []key{
			{name: "auto", read: boolean(&p.Checkpoints.Auto)},
			{name: "exclude", read: stringList(&p.Checkpoints.Exclude, checkExclude)},
			{name: "maxFiles", read: integer(&p.Checkpoints.MaxFiles, 0, maxCount)},
			{name: "maxSize", read: quantity(&p.Checkpoints.MaxSize, ParseSize)},
			{name: "keepRuns", read: integer(&p.Checkpoints.KeepRuns, 0, maxCount)},
			{name: "keepDays", read: integer(&p.Checkpoints.KeepDays, 0, maxKeepDays)},
			{name: "quota", read: quantity(&p.Checkpoints.Quota, ParseSize)},
			{name: "minFree", read: quantity(&p.Checkpoints.MinFree, ParseSize)},
		}},
		{name: "container", keys: p.Container.keys()},
		{name: "env", read: m.readEnv},
		{name: "install", read: m.readInstall},
		{name: "gpu", read: boolean(&p.GPU)},
		{name: "mandatoryDenySearchDepth", read: integer(&p.SearchDepth, 1, maxSearchDepth)},
		{name: "enableWeakerNestedSandbox", read: unavailable("a sandbox always has a /proc of its own", "remove the key")},
		{name: "workspace", read: refuseWorkspace},

		// These configure editors, srt's own helpers or other systems.
		{name: "$schema"},
		{name: "allowAppleEvents"},
		{name: "allowPty"},
		{name: "bwrapPath"},
		{name: "enableWeakerNetworkIsolation"},
		{name: "git", keys: []key{{name: "safeDirectories"}}},
		{name: "ignoreViolations"},
		{name: "javaAgentJarPath"},
		{name: "ripgrep"},
		{name: "seccomp"},
		{name: "socatPath"},
		{name: "windows"},
	}
}

func (m *merger) filesystemKeys() []key {
	p := &m.policy
	return []key{
		{name: "allowRead", read: stringList(&p.ReadOnly, checkPathGlob)},
		{name: "allowWrite", read: stringList(&p.ReadWrite, checkPathGlob)},
		{name: "denyRead", read: stringList(&p.Hide, checkPathGlob)},
		{name: "denyWrite", read: stringList(&p.Protect, checkPathGlob)},
		{name: "unhide", read: stringList(&p.Unhide, checkPathGlob)},
		{name: "unprotect", read: stringList(&p.Unprotect, checkPathGlob)},
		{name: "copyHome", read: stringList(&p.CopyHome, checkPathGlob)},
		{name: "shareHome", read: boolean(&p.ShareHome)},
		{name: "allowGitConfig", read: m.readAllowGitConfig},
		{name: "disabled", read: unavailable("the file system is always confined", "list what the command needs under allowWrite")},
	}
}

func (m *merger) readAllowGitConfig(n node) error {
	var allow bool
	err := boolean(&allow)(n)
	if allow {
		m.policy.Unprotect = append(m.policy.Unprotect, "**/.git/config")
	}
	return err
}

func (m *merger) readEnv(n node) error {
	if n.value.Value.Kind() == '{' {
		return n.wrongType("a list").WithHint(`write ["NAME", "NAME=VALUE"]`)
	}
	err := stringList(&m.env, checkEnvEntry)(n)
	m.policy.Env = append(m.policy.Env, m.env...)
	return err
}

func (m *merger) denyFile(n node, path string) error {
	m.policy.Hide = append(m.policy.Hide, path)
	return n.locate(checkPathGlob(path))
}

// denyVariable has nothing to remove, as the environment is an allowlist.
func (m *merger) denyVariable(n node, name string) error {
	m.deniedEnv = append(m.deniedEnv, n)
	return n.locate(checkEnvEntry(name))
}

// credentials reads a list of objects that have a mode and one more string, the
// subject, which it hands to deny.
func credentials(subject string, deny func(node, string) error) reader {
	return func(list node) error {
		return list.each(func(entry node) error {
			// The mode comes first: masking has keys of its own, and calling
			// those unknown would hide the real cause.
			if mode, ok := entry.member("mode"); ok {
				if err := checkCredentialMode(mode); err != nil {
					return err
				}
			}
			if err := entry.object([]key{{name: subject}, {name: "mode"}}); err != nil {
				return err
			}
			n, ok := entry.member(subject)
			if !ok {
				return entry.errorf("an entry has no %s", subject).WithHint(`write {%q: "...", "mode": "deny"}`, subject)
			}
			text, err := n.text()
			if err != nil {
				return err
			}
			return deny(n, text)
		})
	}
}

func checkCredentialMode(n node) error {
	switch mode, err := n.text(); {
	case err != nil || mode == "deny":
		return err
	case mode == "mask":
		return n.errorf("Redoubt cannot mask credentials in this way").WithHint(`use "deny", or for a variable "network": {"secrets": ["NAME@HOST"]}`)
	default:
		return n.errorf("unknown mode %.40q", mode).WithHint(`use "deny"`)
	}
}

func refuseWorkspace(n node) error {
	return n.errorf("a policy file cannot set the workspace").WithHint("remove the key and name the workspace when starting the sandbox")
}

func (m *merger) checkConflicts() error {
	for _, denied := range m.deniedEnv {
		name, _ := denied.text() // checked when it was read
		for _, entry := range m.env {
			if !strings.Contains(entry, "=") && doublestar.MatchUnvalidated(entry, name) {
				return denied.errorf("%.80q is denied here but passed by %.80q under env", name, entry).
					WithHint("remove one of the two")
			}
		}
	}
	return nil
}

func parseMemory(s string) (Size, error) {
	size, err := ParseSize(s)
	if err != nil {
		return 0, err
	}
	return size, checkMemory(size)
}

// parseCPULimit lets a file lift the limit with 0, as it can the other limits.
func parseCPULimit(s string) (float64, error) {
	if s == "0" {
		return 0, nil
	}
	return ParseCPUs(s)
}
