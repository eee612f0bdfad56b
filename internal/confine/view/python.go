package view

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Where a lasting sandbox finds the packages that were installed for it.
const (
	packagesDir = OwnDir + "/packages"
	// PackageTree is the folder in PythonRequest.Packages that an install replaces whole.
	PackageTree = "env"
	// PackageSite and PackageScripts are in that tree.
	PackageSite    = "lib/python/site-packages"
	PackageScripts = "bin"

	// PythonLinks has python and python3, where the interpreter's own folder will not do.
	PythonLinks = OwnDir + "/bin"
)

// PythonRequest is what a lasting sandbox asks for. Each field may be empty.
type PythonRequest struct {
	// Named is the interpreter that the user chose: its path, its environment's
	// folder, or a name on PATH. A relative path starts in the workspace.
	Named string
	// Caller is the client's own interpreter.
	Caller string
	// Imports are the places that the client imports from. They become readable, as a
	// toolchain does: no rule is overridden, and the home folder is never granted whole.
	// But they are often projects, and so are searched for secrets.
	Imports []string
	// Packages is the host's folder of this sandbox's packages.
	Packages string
}

// Python is a sandbox's interpreter. Its zero value means that there is none.
type Python struct {
	// Executable is what to run. Its links are not resolved: they make it a virtual environment.
	Executable string
	// Venv is its virtual environment, if it has one.
	Venv string
	// Base is the installation behind it, if that could be told without running it.
	Base Installation

	bin     string // what puts it on PATH
	vouched bool   // Base is one that the user named, or that the sandbox had anyway
}

// Environment returns the variables of this sandbox's commands and sessions.
func (v *View) Environment() policy.Environ {
	if v.container != nil {
		return v.containerEnvironment()
	}
	env := v.policy.Environment(v.host.Env, v.Env)
	maps.Copy(env, v.fixedEnv)
	if v.Python.Executable == "" {
		return env
	}
	if v.Python.bin != "" {
		prepend(env, "PATH", v.Python.bin)
	}
	if v.host.Python.Packages != "" {
		prepend(env, "PATH", path.Join(packagesDir, PackageTree, PackageScripts))
		prepend(env, "PYTHONPATH", appModules)
		prepend(env, "PYTHONPATH", path.Join(packagesDir, PackageTree, PackageSite))
	}
	// Tools believe these over PATH, so the caller's must not name another environment.
	delete(env, "VIRTUAL_ENV")
	if v.Python.Venv != "" {
		env["VIRTUAL_ENV"] = v.Python.Venv
	}
	if base := v.Python.Base; base.conda && v.Python.Venv == "" && env["CONDA_PREFIX"] != base.Prefix {
		env["CONDA_PREFIX"] = base.Prefix
		delete(env, "CONDA_DEFAULT_ENV")
	}
	return env
}

func prepend(env policy.Environ, name, dir string) {
	if env[name] != "" { // an empty element would mean the current folder
		dir += ":" + env[name]
	}
	env[name] = dir
}

// addPython chooses the interpreter, and grants what it needs to run.
func (b *builder) addPython() error {
	request := b.host.Python
	if request == nil {
		return nil
	}
	if request.Named != "" {
		if why := b.usePython(b.namedPython(request.Named)); why != "" {
			return fault.New(fault.Invalid, "cannot use %s as the sandbox's Python: %s", request.Named, why).
				WithHint("name an interpreter, such as python3.12 or .venv/bin/python, or leave the option out")
		}
	} else {
		b.defaultPython(request.Caller)
	}
	for _, name := range request.Imports {
		if p := b.resolve(from(b.Workspace, name)); b.decide(p.path).Access != Hidden {
			b.offer(p, forPython)
			b.imports = append(b.imports, p.path)
		}
	}
	if b.Python.Executable != "" && request.Packages != "" {
		b.extra = append(b.extra, Mount{Kind: Bind, Path: packagesDir, Source: request.Packages, Make: true})
	}
	return nil
}

func (b *builder) namedPython(name string) string {
	if !strings.Contains(name, "/") {
		if found := b.onPath(name); len(found) > 0 {
			return found[0]
		}
	}
	name = path.Join(b.anchor(name))
	if b.resolve(name).isDir() {
		return name + "/bin/python"
	}
	return name
}

func (b *builder) defaultPython(caller string) {
	for _, dir := range []string{b.host.Env["VIRTUAL_ENV"], b.Workspace + "/.venv", b.Workspace + "/venv"} {
		if !path.IsAbs(dir) || !policy.Within(b.Workspace, path.Clean(dir)) || !b.resolve(dir+"/pyvenv.cfg").isFile() {
			continue
		}
		why := b.usePython(path.Clean(dir) + "/bin/python")
		if why == "" {
			return
		}
		b.Notices = append(b.Notices, fmt.Sprintf("the virtual environment %s is not used: %s", b.Short(dir), why))
	}
	if path.IsAbs(caller) && b.usePython(path.Clean(caller)) == "" {
		return
	}
	for _, name := range b.onPath("python3") {
		if b.usePython(name) == "" {
			return
		}
	}
}

// onPath returns the programs of a name on the caller's PATH, in order.
func (b *builder) onPath(name string) (found []string) {
	for _, dir := range filepath.SplitList(b.policy.Environment(b.host.Env, nil)["PATH"]) {
		if program := path.Join(dir, name); path.IsAbs(dir) && b.resolve(program).isProgram() {
			if program = b.behindShim(program); program != "" {
				found = append(found, program)
			}
		}
	}
	return found
}

// behindShim returns the program that one of pyenv's shims would run, or "" if
// it would pass the call on. A shim takes longer than all the rest of a sandbox's start.
func (b *builder) behindShim(program string) string {
	root := path.Dir(path.Dir(program))
	if path.Base(path.Dir(program)) != "shims" || !b.resolve(root+"/versions").isDir() {
		return program
	}
	versions := strings.ReplaceAll(b.host.Env["PYENV_VERSION"], ":", " ")
	for dir := b.Workspace; versions == "" && dir != "/"; dir = path.Dir(dir) {
		versions = b.smallFile(dir + "/.python-version")
	}
	if versions == "" {
		versions = b.smallFile(root + "/version")
	}
	for version := range strings.FieldsSeq(versions) {
		if strings.Contains(version, "/") || strings.HasPrefix(version, ".") {
			continue // the workspace may choose among the installed versions, and no more
		}
		// "3.12" stands for the newest 3.12.N.
		dirs := globAll(escapeGlob(root+"/versions/"+version) + ".[0-9]*")
		slices.SortStableFunc(dirs, func(a, b string) int { return len(a) - len(b) })
		for _, dir := range slices.Backward(append(dirs, root+"/versions/"+version)) {
			if name := dir + "/bin/" + path.Base(program); b.resolve(name).isProgram() {
				return name
			}
		}
	}
	return ""
}

// smallFile returns the text of a short file, or "".
func (b *builder) smallFile(name string) string {
	data, _ := readFile(name, 64<<10)
	return strings.TrimPrefix(string(data), "\ufeff")
}

// usePython makes name the sandbox's interpreter, or says why it cannot be.
func (b *builder) usePython(name string) (why string) {
	program, dir := b.resolve(name), path.Dir(name)
	switch {
	case program.err != nil && len(program.links) > 0 && program.path != name:
		return fmt.Sprintf("it leads to %s, which does not exist", program.path)
	case program.err != nil:
		return "there is no such file"
	case !program.isProgram():
		return "it is not a program"
	}
	python := Python{Executable: name}
	base, forged := program, b.forgeable(program)
	venv := b.resolve(path.Dir(dir))
	if b.resolve(path.Dir(dir) + "/pyvenv.cfg").isFile() {
		if b.escapes(venv) {
			return fmt.Sprintf("a link that a command could have made leads to %s", venv.path)
		}
		python.Venv = path.Dir(dir)
		if policy.Within(venv.path, program.path) { // a copy of the interpreter, not a link to it
			base = b.venvHome(venv.path)
			forged = forged || b.forgeable(base)
		}
	}
	python.Base, python.vouched = b.installation(base), !forged || b.decide(base.path).Access.Readable()
	for _, p := range []place{program, base} {
		if verdict := b.decide(p.path); p.err == nil && verdict.Access == Hidden {
			return b.Describe(verdict)
		}
	}
	if forged && python.Base.Prefix == "" && !b.decide(program.path).Access.Readable() {
		return fmt.Sprintf("it leads to %s, which is not a Python installation", program.path)
	}

	if python.Venv != "" {
		b.offer(venv, forPython)
	}
	b.offerInstallation(python.Base, forged)
	if python.Base.Prefix != "" {
		b.offer(b.pastWorkload(base), forPython)
	}
	b.offer(b.pastWorkload(program), forPython)
	b.Python = python
	b.putOnPath(program)
	return ""
}

// venvHome returns the interpreter that a virtual environment was copied from.
func (b *builder) venvHome(venv string) place {
	settings := map[string]string{}
	for line := range strings.Lines(b.smallFile(venv + "/pyvenv.cfg")) {
		key, value, _ := strings.Cut(line, "=")
		settings[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
	}
	version := strings.SplitN(settings["version"]+" "+settings["version_info"], ".", 3)
	var p place
	for _, name := range []string{"python3." + version[min(1, len(version)-1)], "python3", "python"} {
		if p = b.resolve(path.Join("/", settings["home"], name)); p.isProgram() {
			break
		}
	}
	return p
}

// putOnPath makes python and python3 mean the chosen interpreter.
func (b *builder) putOnPath(program place) {
	python := &b.Python
	dir, names := path.Dir(python.Executable), []string{"python", "python3"}
	other := slices.ContainsFunc(names, func(name string) bool { return b.resolve(dir+"/"+name).path != program.path })
	switch root := b.resolve(path.Dir(dir)).path; {
	case path.Base(dir) == "shims": // it is on PATH, and would find a link to itself there
	case python.Venv != "", !other && python.Base.Prefix == root && b.ownsPrefix(python.Base) && b.decide(root).Access.Readable():
		python.bin = dir
	default:
		// Moving /usr/bin to the front would change which of every other program runs.
		python.bin = PythonLinks
		for _, name := range names {
			b.links = append(b.links, Link{PythonLinks + "/" + name, python.Executable})
		}
	}
}
