package view

import (
	"cmp"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func (b *builder) addSystem() error {
	for _, dir := range policy.SystemFolders() {
		b.offer(b.resolve(dir), "a system folder")
	}
	// These are often links into /run, which is not there.
	for _, file := range []string{"/etc/resolv.conf", "/etc/hosts", "/etc/localtime"} {
		b.offer(b.resolve(file), "what "+file+" links to")
	}
	return nil
}

// addGPU grants the device nodes of NVIDIA's, AMD's, Intel's and WSL's drivers,
// and what their libraries read. Most of those libraries are under /usr already.
func (b *builder) addGPU() error {
	if !b.policy.GPU {
		return nil
	}
	devices := globAll("/dev/nvidia*", "/dev/dri/renderD*", "/dev/kfd", "/dev/dxg", "/dev/accel")
	if len(devices) == 0 {
		return fault.New(fault.Unsupported, "--gpu: this machine has no GPU device in /dev").
			WithHint("load the GPU's driver (for NVIDIA, run nvidia-smi once), or leave --gpu out")
	}
	for _, device := range devices {
		if p := b.resolve(device); p.err == nil {
			b.grant(p, ReadWrite, ByDefault, forGPU)
		}
	}
	for _, dir := range globAll("/sys/module/nvidia*", "/sys/module/amdgpu", "/sys/devices", "/sys/bus/pci",
		"/sys/class/drm", "/sys/class/kfd", "/sys/dev/char", "/run/opengl-driver") {
		b.offer(b.resolve(dir), forGPU)
	}
	var libraries []string
	for _, dir := range filepath.SplitList(b.host.Env["LD_LIBRARY_PATH"]) {
		if path.IsAbs(dir) && len(globAll(escapeGlob(dir)+"/libcuda.so*", escapeGlob(dir)+"/libamdhip64.so*")) > 0 {
			b.offer(b.resolve(dir), forGPU)
			libraries = append(libraries, dir)
		}
	}
	if len(libraries) > 0 {
		b.Env["LD_LIBRARY_PATH"] = strings.Join(libraries, ":")
	}
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"} {
		if value, ok := b.host.Env[name]; ok {
			b.Env[name] = value
		}
	}
	return nil
}

func globAll(patterns ...string) (matches []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		matches = append(matches, found...)
	}
	return matches
}

// addToolchains grants the folders on PATH and the installations behind them.
func (b *builder) addToolchains() error {
	// Version managers keep here what shims and virtual environments point to.
	for dir := range strings.FieldsSeq(`
		.pyenv .rbenv .rustup .nvm/versions .volta/tools .asdf .sdkman/candidates .local/share/mise
		.local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs .local/pipx/venvs
		miniconda3 anaconda3 miniforge3 .conda/envs`) {
		if b.Home != "" {
			b.offer(b.resolve(b.Home+"/"+dir), "a toolchain")
		}
	}
	for _, name := range []string{"PYENV_ROOT", "RUSTUP_HOME", "GOROOT", "JAVA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV"} {
		if dir := b.host.Env[name]; path.IsAbs(dir) {
			b.offer(b.resolve(dir), "the toolchain in "+name)
		}
	}
	for _, dir := range filepath.SplitList(b.host.Env["PATH"]) {
		p := b.resolve(dir)
		if !path.IsAbs(dir) || !p.isDir() {
			continue
		}
		if root := path.Dir(p.path); !b.decide(root).Access.Readable() && b.isInstallation(root) {
			b.offer(place{path: root, links: p.links}, "a toolchain on PATH")
		}
		outside := !b.decide(p.path).Access.Readable()
		if b.offer(p, "a folder on PATH"); outside && b.decide(p.path).Access.Readable() {
			b.offerLinked(p.path)
		}
	}
	// Programs that pip installed for the user import from here.
	if b.Home != "" && b.decide(b.Home+"/.local/bin").Access.Readable() {
		for _, dir := range globAll(escapeGlob(b.Home)+"/.local/lib/python3*", escapeGlob(b.Home)+"/.local/lib/node_modules") {
			b.offer(b.resolve(dir), "what programs in ~/.local/bin import")
		}
	}
	return nil
}

// offerLinked grants the programs that the links in a folder on PATH lead to.
func (b *builder) offerLinked(dir string) {
	entries, _ := readDir(dir, maxLinkedEntries)
	for _, e := range entries {
		if e.Type()&fs.ModeSymlink == 0 {
			continue
		}
		if p := b.resolve(dir + "/" + e.Name()); p.isFile() && p.mode&0o111 != 0 {
			if root := path.Dir(path.Dir(p.path)); !b.decide(root).Access.Readable() && b.isInstallation(root) {
				b.offer(place{path: root, links: p.links}, "a toolchain on PATH")
			}
			b.offer(p, "a program on PATH")
		}
	}
}

// isInstallation reports whether the folder above a bin folder is one
// toolchain's own, and not a project's or a prefix that many programs share.
func (b *builder) isInstallation(root string) bool {
	if root == b.Home+"/.local" {
		return false
	}
	markers := []string{
		"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules", "lib/rustlib", "lib/jvm.cfg", "lib/ruby", "bin/python3-config", "Cellar",
	}
	return slices.ContainsFunc(markers, func(marker string) bool { return b.resolve(root+"/"+marker).err == nil })
}

// addGoModules serves the modules that the user has downloaded as a read-only
// proxy, so that Go builds without a network and cannot poison the real cache.
func (b *builder) addGoModules() error {
	env := b.host.Env
	gopath, _, _ := strings.Cut(cmp.Or(env["GOPATH"], b.Home+"/go"), ":")
	p := b.resolve(cmp.Or(env["GOMODCACHE"], gopath+"/pkg/mod") + "/cache/download")
	if !p.isDir() || b.planted(p) != "" {
		return nil
	}
	for name, rule := range b.hides {
		if !rule.missing && (policy.Within(p.path, name) || policy.Within(name, p.path)) {
			return nil
		}
	}
	b.extra = append(b.extra, Mount{Kind: Bind, Path: goModules, Source: p.path, Make: true})
	upstream := "off"
	if b.policy.Network != policy.NetNone {
		upstream = b.goProxy()
	}
	b.Env["GOPROXY"] = (&url.URL{Scheme: "file", Path: goModules}).String() + "," + upstream
	return nil
}

// goProxy returns the proxy that Go uses on the host, unless it has a password.
func (b *builder) goProxy() string {
	proxy := b.host.Env["GOPROXY"]
	files := []string{cmp.Or(b.host.Env["XDG_CONFIG_HOME"], b.Home+"/.config") + "/go/env"}
	for _, dir := range filepath.SplitList(b.host.Env["PATH"]) {
		if p := b.resolve(dir + "/go"); p.isFile() {
			files = append(files, path.Dir(path.Dir(p.path))+"/go.env")
		}
	}
	for _, file := range files {
		data, _ := readFile(file, maxConfigSize)
		proxy = cmp.Or(proxy, policy.ParseEnviron(strings.Fields(string(data)))["GOPROXY"])
	}
	if proxy == "" || strings.Contains(proxy, "@") {
		return "direct"
	}
	return proxy
}
