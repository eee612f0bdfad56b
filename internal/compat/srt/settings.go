package srt

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// The ports at which srt has its proxies.
const (
	httpPort  = 3128
	socksPort = 1080
)

const sharedTemp = "/tmp/claude"

// settings is what a file says.
type settings struct {
	policy.Policy
	policy.Foreign
}

func parseSettings(name string, data []byte) (s settings, err error) {
	if s.Policy = policy.Default(); len(bytes.TrimSpace(data)) == 0 {
		return s, fault.New(fault.Invalid, "%s is empty", name).WithHint("write settings in it, or remove it")
	}
	s.Foreign, err = s.MergeForeign(name, data)
	return s, err
}

func loadSettings(given, home string, debug func(string)) (settings, error) {
	name := given
	if given == "" {
		name = path.Join(home, ".srt-settings.json")
		if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			debug("No config found at " + name + ", using default config")
			return settings{Policy: policy.Default()}, nil
		}
	}
	data, err := options.ReadPolicy(name)
	if err != nil {
		return settings{}, err
	}
	s, err := parseSettings(name, data)
	for _, warning := range s.Warnings {
		warn(warning)
	}
	s.File = name
	return s, err
}

// translate lays srt's defaults under the settings. If the rules are live, there is a proxy even while they allow nothing.
func (s settings) translate(env policy.Environ, live bool) (policy.Policy, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return s.Policy, fault.New(fault.Invalid, "cannot tell the current folder: %w", err).WithHint("change to one that exists")
	}
	p := s.Policy
	p.Bare = &policy.Bare{Temporary: []string{"/dev/shm", view.BareTemp}, Env: maps.Clone(env)}
	grantFiles(&p, func(name string) string {
		if rest, ok := strings.CutPrefix(name, "~"); ok && (rest == "" || rest[0] == '/') {
			name = env["HOME"] + rest
		} else if !path.IsAbs(name) {
			name = cwd + "/" + name
		}
		return path.Clean(strings.TrimSuffix(name, "**"))
	})
	if live && p.Network == policy.NetNone {
		p.Network = policy.NetAllow
	}
	if p.Network != policy.NetHost {
		s.pointAtProxies(&p)
	}
	for _, name := range s.DeniedEnv {
		delete(p.Bare.Env, name)
	}
	p.Bare.Env["SANDBOX_RUNTIME"] = "1"
	return p, nil
}

// grantFiles makes all readable that is not denied. absolute spells a path of the settings in full.
func grantFiles(p *policy.Policy, absolute func(string) string) {
	spell := func(names []string) (full policy.Patterns) {
		for _, name := range names {
			full = append(full, absolute(name))
		}
		return full
	}
	writable, denied := spell(p.ReadWrite), spell(p.Hide)
	// allowRead beats denyRead, and has no other effect: it must not narrow allowWrite.
	p.Bare.Revealed = slices.Clone(p.ReadOnly)
	p.ReadOnly = slices.DeleteFunc(p.ReadOnly, func(name string) bool {
		return writable.Covers(absolute(name)) && !denied.Covers(path.Dir(absolute(name)))
	})
	if slices.Contains(denied, "/") {
		p.Hide = slices.DeleteFunc(p.Hide, func(name string) bool { return absolute(name) == "/" })
	} else {
		p.ReadOnly = append(p.ReadOnly, "/", "/tmp", "/sys") // a grant of / leaves those two out
	}
	if slices.Contains(writable, "/") {
		p.ReadWrite = append(p.ReadWrite, "/tmp")
	}
	always := []string{sharedTemp, "~/.npm/_logs", "~/.claude/debug"}
	if !isOwnFolder(sharedTemp) {
		always = always[1:] // anyone can put a link there, to anything of ours
	}
	p.ReadWrite, p.Protect = append(p.ReadWrite, always...), append(p.Protect, "~/.srt-settings.json")
	p.Optional = slices.Concat(p.Optional, always, []string{"~/.srt-settings.json"})

	env, writable := p.Bare.Env, spell(p.ReadWrite)
	if env["TMPDIR"] = view.BareTemp; always[0] == sharedTemp {
		env["TMPDIR"] = sharedTemp
	}
	// Jupyter does not start without these, and Redoubt creates nothing in the user's folders.
	for variable, usual := range map[string]string{"IPYTHONDIR": "~/.ipython", "JUPYTER_RUNTIME_DIR": "~/.local/share/jupyter/runtime"} {
		if dir := absolute(cmp.Or(env[variable], usual)); !writable.Covers(existing(dir)) {
			env[variable] = view.BareTemp + "/" + strings.TrimPrefix(path.Base(usual), ".")
		}
	}
}

func isOwnFolder(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// existing returns the path, or the nearest above it, that exists.
func existing(name string) string {
	if _, err := os.Stat(name); err != nil && name != "/" {
		return existing(path.Dir(name))
	}
	return name
}

// pointAtProxies sets srt's variables, if there is anything to reach. The caller's own lead nowhere inside.
func (s settings) pointAtProxies(p *policy.Policy) {
	port := func(outside, own int) string {
		if outside != 0 {
			p.Reach.HostPorts = append(p.Reach.HostPorts, outside)
			return strconv.Itoa(outside)
		}
		if own != s.HTTPProxyPort && own != s.SOCKSProxyPort {
			p.Bare.ProxyPorts = append(p.Bare.ProxyPorts, own)
		}
		return strconv.Itoa(own)
	}
	http, socks := port(s.HTTPProxyPort, httpPort), port(s.SOCKSProxyPort, socksPort)
	viaHTTP, viaSOCKS := "http://localhost:"+http, "socks5h://localhost:"+socks
	variables := policy.Environ{
		"HTTP_PROXY": viaHTTP, "HTTPS_PROXY": viaHTTP, "ALL_PROXY": viaSOCKS, "FTP_PROXY": viaSOCKS, "GRPC_PROXY": viaSOCKS,
		"NO_PROXY": "localhost,127.0.0.1,::1,*.local,.local,169.254.0.0/16,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16",
	}
	for _, name := range variables.Names() {
		variables[strings.ToLower(name)] = variables[name]
	}
	maps.Copy(variables, policy.Environ{
		"DOCKER_HTTP_PROXY": viaHTTP, "DOCKER_HTTPS_PROXY": viaHTTP, "RSYNC_PROXY": "localhost:" + socks,
		"CLOUDSDK_PROXY_TYPE": "https", "CLOUDSDK_PROXY_ADDRESS": "localhost", "CLOUDSDK_PROXY_PORT": http,
	})
	for name := range variables {
		delete(p.Bare.Env, name)
	}
	if p.Network.Proxied() || s.HTTPProxyPort+s.SOCKSProxyPort > 0 {
		p.Env = append(variables.Pairs(), p.Env...)
	}
}
