package view

import (
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// maxSSHIncludes bounds the copies, each of which is a mount.
const maxSSHIncludes = 64

// addSSHIncludes shows copies of the files that the system's ssh_config includes. Inside,
// root's files are nobody's, and ssh will not start if it has to include one of those.
func (b *builder) addSSHIncludes() {
	if b.policy.Network != policy.NetHost && !b.policy.Network.Proxied() {
		return
	}
	seen := map[string]bool{}
	for queue := sshIncludes(b.readInside("/etc/ssh/ssh_config")); len(queue) > 0 && len(seen) < maxSSHIncludes; queue = queue[1:] {
		name := queue[0]
		if p := b.resolve(name); seen[name] || b.decide(p.path).Access != ReadOnly {
			continue
		} else if text, err := readFile(p.path, maxConfigSize); err == nil {
			seen[name] = true
			b.replace(name, string(text))
			queue = append(queue, sshIncludes(text)...)
		}
	}
}

// sshIncludes returns the files that a part of the system's ssh_config names, under whatever condition.
func sshIncludes(config []byte) (names []string) {
	for line := range strings.Lines(string(config)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		if len(words) > 0 && strings.EqualFold(words[0], "Include") {
			for _, pattern := range words[1:] {
				names = append(names, globAll(from("/etc/ssh", pattern))...)
			}
		}
	}
	return names
}
