package bubbleproc

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// translate returns the policy of bubbleproc's sandbox, in which nothing is visible unless it is named.
func (r *request) translate(host policy.Environ) (p policy.Policy, err error) {
	home := path.Clean(cmp.Or(host["HOME"], "/tmp"))
	absolute := func(name string) string {
		if rest, ok := strings.CutPrefix(name, "~"); ok && (rest == "" || rest[0] == '/') {
			name = home + rest
		}
		name, _ = filepath.Abs(name) // without a current folder it is empty, and so missing
		return name
	}
	// What is missing is skipped. The rest is listed under its real name too, to be compared by.
	found := func(names []string) (paths []string) {
		for _, name := range names {
			if target, err := filepath.EvalSymlinks(absolute(name)); err == nil && name != "" {
				paths = append(paths, target, absolute(name))
			}
		}
		return slices.Compact(paths)
	}
	for _, name := range r.rw {
		if err := checkWritable(absolute(name)); err != nil {
			return p, err
		}
	}
	p = policy.Default()
	p.ReadOnly, p.ReadWrite, p.Unprotect, p.Env, p.GPU = found(r.ro), found(r.rw), r.unprotect, r.env, r.gpu && hasGPU()
	p.Limits.Timeout = time.Duration(r.timeout * float64(time.Second))
	if r.network {
		p.Network = policy.NetHost
	}
	named := slices.Concat(p.ReadWrite, p.ReadOnly)
	p.Bare = &policy.Bare{Hostname: "sandbox", Dir: "/tmp", Env: r.environment(host), Temporary: []string{"/tmp", "/var/tmp", "/run", "/dev/shm"}}
	if p.Workspace = "/"; len(named) > 0 {
		p.Workspace = folderOf(named[0])
		p.Bare.Dir = p.Workspace
	}
	if r.cwd != "" {
		p.Bare.Dir = absolute(r.cwd)
	}

	own := []string{p.Bare.Env["TMPDIR"]}
	if r.shareHome && !policy.Patterns(p.ReadWrite).Covers(home) {
		p.ReadOnly = append(p.ReadOnly, found([]string{home})...)
	} else if !r.shareHome {
		own = append(own, home, home+"/.cache", home+"/.config", home+"/.local/share")
	}
	for _, dir := range own {
		if path.IsAbs(dir) && !policy.Patterns(slices.Concat(p.ReadOnly, p.ReadWrite)).Covers(dir) {
			p.Bare.Temporary = append(p.Bare.Temporary, dir)
		}
	}
	p.Bare.Revealed = named // to name a secret reveals it, but to name a folder above it does not
	for _, secret := range secrets() {
		if !slices.Contains(r.allowSecrets, secret) {
			p.Hide = append(p.Hide, "~/"+secret)
		}
	}
	for _, name := range system() {
		if !policy.Patterns(p.ReadWrite).Covers(name) {
			p.ReadOnly = append(p.ReadOnly, name)
		}
	}
	p.Optional = slices.Concat(p.Hide, system())
	return p, nil
}

func system() []string {
	paths := []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/lib32"}
	for name := range strings.FieldsSeq(`resolv.conf hosts localtime ssl pki ca-certificates alternatives
		passwd group nsswitch.conf ld.so.cache ld.so.conf ld.so.conf.d terminfo`) {
		paths = append(paths, "/etc/"+name)
	}
	return paths
}

// secrets are Redoubt's, which include bubbleproc's, but for the logins of the agents that people run in it.
func secrets() []string {
	return slices.DeleteFunc(policy.HomeSecrets(), func(name string) bool {
		return strings.HasPrefix(name, ".aider") || strings.HasPrefix(name, ".claude") || strings.HasPrefix(name, ".codex")
	})
}

// checkWritable refuses the system's folders, under the name that was given and under the real one.
func checkWritable(name string) error {
	target, err := filepath.EvalSymlinks(name)
	if err != nil {
		target = name
	}
	for _, spelling := range []string{name, target} {
		forbidden := spelling == "/" || policy.Patterns(strings.Fields("/bin /boot /etc /lib /lib64 /lib32 /opt /root /sbin /sys /usr /var")).Covers(spelling)
		spared := isOwn(target) && (strings.HasPrefix(spelling, "/var/") || strings.HasPrefix(spelling, "/opt/"))
		if forbidden && !spared {
			return fault.New(fault.Denied, "Security violation: Write access to '%s' is forbidden (system path)", spelling).
				WithHint("work in a folder of your own, outside the system's")
		}
	}
	return nil
}

// isOwn is never true for root, who owns the system too.
func isOwn(name string) bool {
	var st syscall.Stat_t
	return syscall.Stat(name, &st) == nil && st.Uid != 0 && int(st.Uid) == os.Geteuid() && st.Mode&0o200 != 0
}

func folderOf(name string) string {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		return path.Dir(name)
	}
	return name
}

// hasGPU lets a program that always asks for the GPU run on a machine without one.
func hasGPU() bool {
	for _, pattern := range []string{"/dev/nvidia*", "/dev/dri/renderD*"} {
		if devices, _ := filepath.Glob(pattern); len(devices) > 0 {
			return true
		}
	}
	return false
}

func (r *request) environment(host policy.Environ) policy.Environ {
	user := cmp.Or(host["USER"], "sandbox")
	env := policy.Environ{
		"PATH": "/usr/local/bin:/usr/bin:/bin", "TMPDIR": "/tmp", "HOME": cmp.Or(host["HOME"], "/tmp"), "USER": user, "LOGNAME": user,
		"TERM": cmp.Or(host["TERM"], "xterm-256color"), "LANG": cmp.Or(host["LANG"], "C.UTF-8"),
	}
	for _, name := range r.passthrough {
		if value, ok := host[name]; ok {
			env[name] = value
		}
	}
	return env
}
