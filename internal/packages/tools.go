package packages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Paths in the installer's sandbox. What is installed goes to outDir, which is
// on no interpreter's path, so that none of it can run there.
const (
	workDir    = view.OwnDir + "/work"
	outDir     = view.OwnDir + "/out"
	cacheDir   = view.OwnDir + "/cache"
	toolDir    = view.OwnDir + "/tool"
	certFile   = view.OwnDir + "/cert"
	clientCert = view.OwnDir + "/client-cert"
	venvPython = workDir + "/venv/bin/python"
)

// pipScript starts pip. Its --only-binary does not cover a dependency that is
// given as a URL, but no build can run without starting a process.
const pipScript = `
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
def refuse(event, arguments):
    if event == "subprocess.Popen":
        raise PermissionError("` + noBuilds + `")
if "--only-binary=:all:" in sys.argv:
    sys.addaudithook(refuse)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
`

const noBuilds = "the policy allows no build"

// tool is uv or pip, and the interpreter that it installs for.
type tool struct {
	name   string
	source string // on the host: uv's program, or pip's package or wheel
	python view.Installation
}

func findTool(v *view.View, library string) (tool, error) {
	python, ok := v.TrustedPython(library)
	if !ok {
		return tool{}, fault.New(fault.Denied, "the installer needs a %s that the sandbox can neither have written nor have chosen, and %s is not one",
			library, v.Python.Executable).WithHint("put an installation of %s from outside the workspace on PATH", library)
	}
	if uv, ok := v.TrustedProgram("uv"); ok {
		return tool{"uv", uv, python}, nil
	}
	places := []string{python.Library + "/site-packages/pip", python.Prefix + "/lib/" + library + "/site-packages/pip"}
	if python.Prefix == "/usr" { // where Debian has it
		places = append(places, "/usr/local/lib/"+library+"/dist-packages/pip", "/usr/lib/python3/dist-packages/pip")
	}
	for _, dir := range []string{python.Library + "/ensurepip/_bundled", python.Prefix + "/share/python-wheels"} {
		entries, _ := os.ReadDir(dir) // most installations have only one of these
		for _, e := range entries {
			if ok, _ := path.Match("pip-*.whl", e.Name()); ok {
				places = append(places, filepath.Join(dir, e.Name()))
			}
		}
	}
	if v.Python.Venv != "" {
		places = append(places, v.Python.Venv+"/lib/"+library+"/site-packages/pip")
	}
	for _, place := range places {
		name, exists, trusted := v.Vouch(place)
		overlaps := func(dir string) bool { return policy.Within(name, dir) || policy.Within(dir, name) }
		if exists && trusted && !slices.ContainsFunc(v.Writable(), overlaps) {
			return tool{"pip", name, python}, nil
		}
	}
	return tool{}, fault.New(fault.Unsupported, "there is no uv on PATH, and %s has neither pip nor ensurepip", python.Executable).
		WithHint("install uv, or your system's python3-pip; one in the workspace is never used")
}

// command is one run of a tool.
type command struct {
	argv   []string
	env    policy.Environ
	files  map[string]string // to write in workDir
	mounts []view.Mount
}

func (c *command) mount(source, inside string) string {
	c.mounts = append(c.mounts, view.Mount{Kind: view.Bind, Path: inside, Source: source, Make: true})
	return inside
}

func (c *command) set(name, value string) {
	if value != "" {
		c.env[name] = value
	}
}

// command keeps credentials out of the arguments, which every user of the host can read.
func (t tool) command(i *index, mode policy.Install, wanted []requirement, pins []string) *command {
	c := &command{files: map[string]string{"pins.txt": strings.Join(pins, "\n") + "\n", "netrc": ""}, env: policy.Environ{
		"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8", "NO_COLOR": "1", "NETRC": workDir + "/netrc",
	}}
	maps.Copy(c.env, i.proxies)
	for _, l := range i.logins {
		c.files["netrc"] += l.String()
	}
	if t.name == "uv" {
		t.uv(c, i)
	} else {
		t.pip(c, i)
	}
	c.argv = append(c.argv, "--prefix", outDir, "--cache-dir", cacheDir)
	if len(pins) > 0 {
		c.argv = append(c.argv, "--constraint", workDir+"/pins.txt")
	}
	if mode != policy.InstallAny {
		c.argv = append(c.argv, "--only-binary=:all:")
	}
	c.argv = append(c.argv, "--")
	for _, r := range wanted {
		c.argv = append(c.argv, r.text)
	}
	return c
}

func (t tool) pip(c *command, i *index) {
	entry := toolDir
	if inside := c.mount(t.source, toolDir+"/"+path.Base(t.source)); path.Ext(inside) == ".whl" {
		entry = inside
	}
	c.argv = []string{
		venvPython, "-I", "-u", "-c", pipScript, entry, "install", "--no-input", "--disable-pip-version-check",
		"--no-warn-script-location", "--progress-bar=off", "--log", workDir + "/log",
	}
	c.set("PIP_CONFIG_FILE", os.DevNull)
	c.set("PIP_ROOT_USER_ACTION", "ignore")
	c.set("PIP_INDEX_URL", i.url)
	c.set("PIP_EXTRA_INDEX_URL", strings.Join(i.extra, " "))
	c.set("PIP_FIND_LINKS", strings.Join(i.findLinks, " "))
	c.set("PIP_TRUSTED_HOST", strings.Join(i.trusted, " "))
	c.set("PIP_TIMEOUT", i.timeout)
	c.set("PIP_RETRIES", i.retries)
	if i.noIndex {
		c.set("PIP_NO_INDEX", "1")
	}
	if i.cert != "" {
		c.set("PIP_CERT", c.mount(i.cert, certFile))
	}
	if i.clientCert != "" {
		c.set("PIP_CLIENT_CERT", c.mount(i.clientCert, clientCert))
	}
}

func (t tool) uv(c *command, i *index) {
	c.argv = []string{
		c.mount(t.source, toolDir+"/uv"), "pip", "install", "--config-file", workDir + "/uv.toml", "--python", venvPython,
		"--no-python-downloads", "--no-progress", "--link-mode=copy",
		"--compile-bytecode", // the sandbox cannot write it later
	}
	for _, host := range i.trusted {
		c.argv = append(c.argv, "--allow-insecure-host="+host)
	}
	config := fmt.Sprintf("[pip]\nno-index = %t\n", i.noIndex)
	add := func(key string, value any) {
		text, _ := json.Marshal(value) // strings always encode, and TOML reads JSON's
		config += fmt.Sprintf("%s = %s\n", key, text)
	}
	if i.url != "" {
		add("index-url", i.url)
	}
	if len(i.extra) > 0 {
		add("extra-index-url", i.extra)
		// As pip chooses among them. Only here, as uv then keeps quiet about a refused password.
		add("index-strategy", "unsafe-best-match")
	}
	if len(i.findLinks) > 0 {
		add("find-links", i.findLinks)
	}
	c.files["uv.toml"] = config
	c.set("UV_NO_WRAP", "1") // a secret that is wrapped could not be masked
	c.set("UV_HTTP_TIMEOUT", i.timeout)
	c.set("UV_HTTP_RETRIES", i.retries)
	// By itself uv ignores the system's authorities, which pip heeds.
	if cert := cmp.Or(i.cert, systemCertificates()); cert != "" {
		name := "SSL_CERT_FILE"
		if info, err := os.Stat(cert); err == nil && info.IsDir() {
			name = "SSL_CERT_DIR"
		}
		c.set(name, c.mount(cert, certFile))
	}
	if i.clientCert != "" {
		c.set("SSL_CLIENT_CERT", c.mount(i.clientCert, clientCert))
	}
}

func systemCertificates() string {
	for _, name := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if resolved, err := filepath.EvalSymlinks(name); err == nil {
			return resolved
		}
	}
	return ""
}
