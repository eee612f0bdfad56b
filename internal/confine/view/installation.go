package view

import (
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Installation is a CPython with its standard library, as opposed to a virtual environment.
type Installation struct {
	Executable string
	Prefix     string
	// Library is the folder of the standard library, such as /usr/lib/python3.12.
	Library string

	conda bool
}

// installation returns the installation that a program is the interpreter of, if any.
func (b *builder) installation(program place) Installation {
	name, prefix := path.Base(program.path), path.Dir(path.Dir(program.path))
	if !program.isProgram() || !strings.HasPrefix(name, "python") || path.Base(path.Dir(program.path)) != "bin" {
		return Installation{}
	}
	for _, lib := range []string{"lib", "lib64"} {
		dirs := []string{path.Join(prefix, lib, name)}
		if !strings.HasPrefix(name, "python3.") {
			dirs = globAll(escapeGlob(path.Join(prefix, lib)) + "/python3.*")
		}
		for _, dir := range dirs {
			if p := b.resolve(dir + "/os.py"); p.isFile() {
				return Installation{program.path, prefix, dir, b.resolve(prefix + "/conda-meta").isDir()}
			}
		}
	}
	return Installation{}
}

// ownsPrefix reports whether an installation's folder holds nothing else.
func (b *builder) ownsPrefix(i Installation) bool {
	shared := i.Prefix == "/" || i.Prefix == "/usr" || i.Prefix == "/usr/local" || b.Home != "" && policy.Within(i.Prefix, b.Home)
	// Any folder can be given as --prefix, so python3-config proves nothing here.
	managed := path.Base(path.Dir(i.Prefix)) == "versions" || strings.HasPrefix(path.Base(i.Prefix), "cpython-")
	return !shared && (i.conda || managed)
}

// offerInstallation grants what an interpreter needs. If the workload could have
// chosen it, that is the least that runs, and no link is followed out of it.
func (b *builder) offerInstallation(i Installation, forged bool) {
	if i.Prefix == "" || b.decide(i.Prefix).Access.Readable() {
		return
	}
	if !forged && b.ownsPrefix(i) {
		b.offer(b.resolve(i.Prefix), forPython)
		return
	}
	name := path.Base(i.Library)
	parts := []string{i.Executable, i.Library, i.Prefix + "/lib/" + name, i.Prefix + "/include/" + name}
	if i.conda {
		parts = []string{i.Executable}
		for _, dir := range []string{"lib", "ssl", "include", "share/zoneinfo", "share/terminfo"} {
			parts = append(parts, i.Prefix+"/"+dir)
		}
	} else {
		parts = append(parts, globAll(escapeGlob(path.Dir(i.Library))+"/libpython3*.so*")...)
	}
	for _, part := range parts {
		if p := b.resolve(part); !b.escapes(p) && (!forged || path.Dir(p.path) == path.Dir(part) && p.isFile() || p.path == part) {
			b.offer(p, forPython)
		}
	}
}

// workloads reports whether a resolved path is in the workspace or a writable grant, or where a ceiling lets other sandboxes write.
func (v *View) workloads(name string) bool {
	for dir := name; dir != "/"; dir = path.Dir(dir) {
		if v.grants[dir].Access == ReadWrite {
			return true
		}
	}
	return v.host.Ceiling.Shares(name)
}

// forgeable reports whether a command could have written p, or chosen where its name leads.
func (v *View) forgeable(p place) bool {
	return v.workloads(p.path) || slices.ContainsFunc(p.links, func(l Link) bool { return v.workloads(l.Path) })
}

// escapes reports whether a link that a command could have made leads to where it cannot read.
func (v *View) escapes(p place) bool {
	return v.forgeable(p) && !v.decide(p.path).Access.Readable()
}

// pastWorkload drops the links that the sandbox sees anyway, for which offer would refuse p.
func (v *View) pastWorkload(p place) place {
	p.links = slices.DeleteFunc(slices.Clone(p.links), func(l Link) bool { return v.workloads(l.Path) })
	return p
}
