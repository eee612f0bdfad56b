package view

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// addProxy points programs at the guest's proxy port and at its DNS stub.
func (b *builder) addProxy() error {
	if b.container == nil {
		b.addSSHIncludes()
	}
	if !b.policy.Network.Proxied() {
		return nil
	}
	// Not socks5h for ALL_PROXY: httpx and requests refuse to start on it without an extra package.
	proxy := "http://127.0.0.1:" + strconv.Itoa(wire.ProxyPort)
	for name, value := range map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": "localhost,.localhost,127.0.0.1,127.0.0.0/8,0.0.0.0,::1",
	} {
		b.Env[name], b.Env[strings.ToLower(name)] = value, value
	}
	if b.container != nil { // its driver names the stub
		return nil
	}
	// Where one of these is missing, resolvers ask 127.0.0.1 anyway, which knows localhost too.
	b.replace("/etc/resolv.conf", "nameserver 127.0.0.1\n")
	hostname, _ := os.Hostname() // Java and others look it up
	b.replace("/etc/hosts", "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.0.1 "+hostname+"\n")
	if old, err := readFile("/etc/nsswitch.conf", maxConfigSize); err == nil {
		b.replace("/etc/nsswitch.conf", plainHosts(string(old)))
	}
	return nil
}

// plainHosts takes out of nsswitch.conf the sources of names that could have
// the last word before DNS, as mDNS has for .local.
func plainHosts(nsswitch string) string {
	var kept strings.Builder
	for line := range strings.Lines(nsswitch) {
		if database, _, _ := strings.Cut(line, ":"); strings.TrimSpace(database) != "hosts" {
			kept.WriteString(line)
		}
	}
	return "hosts: files dns\n" + kept.String()
}

// write adds a file to OwnDir, and returns its path.
func (b *builder) write(name, text string) string {
	b.files = append(b.files, File{Path: OwnDir + "/" + name, Text: text})
	return OwnDir + "/" + name
}

// replace shows text in place of a file that the sandbox can only read. A link
// is replaced itself, since it may lead nowhere.
func (b *builder) replace(name, text string) {
	name = path.Join(b.resolve(path.Dir(name)).path, path.Base(name))
	taken := slices.ContainsFunc(b.extra, func(m Mount) bool { return m.Path == name })
	if n := b.lstat(name); n.err == nil && !n.mode.IsDir() && !taken && b.decide(name).Access.Readable() && !policy.Within(b.Workspace, name) {
		source := b.write(strconv.Itoa(len(b.files))+"-"+path.Base(name), text)
		b.extra = append(b.extra, Mount{Kind: Replace, Path: name, Source: source})
	}
}

func ownSocket(i int) string { return OwnDir + "/socket-" + strconv.Itoa(i) }

// maxSockets bounds allowUnixSockets: each is a mount and a listener.
const maxSockets = 256

// addSockets puts a socket of the guest's at the path of each of the host's that is allowed.
func (b *builder) addSockets() error {
	return b.each("allowUnixSockets", b.policy.Reach.UnixSockets, func(_ string, p place, reason string) error {
		verdict := b.decide(p.path)
		refuse := func(format string, args ...any) *fault.Error {
			return fault.New(fault.Invalid, "%s: "+format, append([]any{reason}, args...)...)
		}
		switch {
		case slices.Contains(b.Sockets, p.path):
		case len(b.Sockets) == maxSockets:
			return refuse("that is more than %d sockets", maxSockets).WithHint("name fewer")
		case b.planted(p) != "":
			return refuse("the workspace's link %s leads out of it, to %s", b.planted(p), p.path).
				WithHint("a command could have made that link; if you mean %s, name it directly", p.path)
		case verdict.Access == Hidden && (verdict.Rule.Origin != ByDefault || b.needsMask(*verdict.Rule)):
			return refuse("%s", b.Describe(verdict)).WithHint("%s", b.Remedy(verdict))
		case p.missing() && verdict.Access.Readable():
			return nil // nothing is ever created in the host's folders
		case p.err == nil && p.mode&fs.ModeSocket == 0 || policy.Within("/proc", p.path):
			return refuse("%s is not a socket", p.path).WithHint("name each socket by its own path")
		default:
			b.extra = append(b.extra, Mount{Kind: Replace, Path: p.path, Source: ownSocket(len(b.Sockets)), Make: !verdict.Access.Readable()})
			b.Sockets = append(b.Sockets, p.path)
		}
		for _, link := range p.links {
			if access := b.decide(link.Path).Access; !access.Readable() && access != Hidden {
				b.links = append(b.links, link)
			}
		}
		return nil
	})
}
