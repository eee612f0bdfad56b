// Package internal holds no code: this test keeps the packages below it in their layers.
package internal

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/redoubt-sandbox/redoubt/"

// layers runs from the bottom up. A package may import from its own layer and
// from those that it names. A name covers the packages below it.
var layers = []struct {
	name     string
	packages []string
	imports  []string
}{
	{"plain", []string{"fault", "printable", "policy", "tree", "wire", "rewind", "patch", "gitfile", "capture", "hostrule", "tools", "verify", "flat", "pool"}, nil},
	{"confinement", []string{"confine", "procfs", "programs"}, []string{"plain"}},
	{"guest", []string{"guest"}, []string{"plain", "confinement"}},
	{"storage", []string{"eventlog", "checkpoint", "lease", "timeline", "diff", "wholefile"}, []string{"plain"}},
	{"drivers", []string{"driver"}, []string{"plain", "confinement", "lease"}},
	{"packages", []string{"packages"}, []string{"plain", "lease", "confine/view", "driver"}},
	{"egress", []string{"egress"}, []string{"plain"}},
	{"engine", []string{"engine", "options", "replay", "denial", "abridge"}, []string{"plain", "egress", "packages", "storage", "confine/view", "driver", "programs"}},
	{"fleet", []string{"fleet"}, []string{"plain", "storage", "confine/view", "driver", "engine"}},
	{"apps", []string{"apps"}, []string{"plain"}},
	{"faces", []string{"cli", "bridge", "daemon", "catalog", "peer", "gateway", "inspector", "mcp"}, []string{"plain", "storage", "confine/view", "programs", "drivers", "egress", "engine", "fleet", "apps"}},
	{"compat", []string{"compat"}, []string{"plain", "storage", "confine/view", "programs", "drivers", "egress", "engine", "fleet", "faces"}},
	{"tests", []string{"expect", "testmain", "testnet"}, []string{"fault"}},
}

func goList(t *testing.T, args ...string) []string {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS=linux", "CGO_ENABLED=1"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func layerOf(t *testing.T, pkg string) int {
	top, _, _ := strings.Cut(pkg, "/")
	for i, layer := range layers {
		if slices.Contains(layer.packages, top) {
			return i
		}
	}
	t.Fatalf("%s is in no layer: add it here and to docs/architecture.md", pkg)
	return 0
}

func TestImportsPointDownward(t *testing.T) {
	for _, line := range goList(t, "-f", `{{if .GoFiles}}{{.ImportPath}} {{join .Imports " "}}{{end}}`, "./...") {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module+"internal/")
		own := layers[layerOf(t, pkg)]
		for _, imported := range fields[1:] {
			if own.name == "plain" && slices.Contains([]string{"os", "os/exec", "syscall", "golang.org/x/sys/unix"}, imported) {
				t.Errorf("%s must not import %s: it is shared by host and guest, and makes no system calls", pkg, imported)
			}
			if name, ours := strings.CutPrefix(imported, module+"internal/"); ours {
				if layer := layers[layerOf(t, name)].name; layer != own.name && !slices.Contains(own.imports, layer) && !slices.Contains(own.imports, name) {
					t.Errorf("%s must not import %s: the layer %q may use only %v", pkg, name, own.name, own.imports)
				}
			}
		}
	}
}

func TestTheClientNeedsNoEngine(t *testing.T) {
	for _, pkg := range goList(t, "-deps", strings.TrimSuffix(module, "/")) {
		if name, ours := strings.CutPrefix(pkg, module+"internal/"); ours && layers[layerOf(t, name)].name != "plain" {
			t.Errorf("the Go client must not import %s: it starts the program, and is built into other people's", name)
		}
	}
}

func TestTheProgramStaysLight(t *testing.T) {
	allowed := []string{
		module, "golang.org/x/", "github.com/aymanbagabas/go-udiff", "github.com/bmatcuk/doublestar/", "github.com/hashicorp/yamux",
		"github.com/klauspost/compress", "github.com/ncruces/", "github.com/restic/chunker", "github.com/spf13/", "github.com/tailscale/hujson",
		"github.com/godbus/dbus/",
	}
	for _, line := range goList(t, "-deps", "-f", "{{.ImportPath}} {{.Standard}} {{len .CgoFiles}}", module+"cmd/redoubt") {
		pkg, rest, _ := strings.Cut(line, " ")
		known := slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(pkg, prefix) })
		// Secrets cannot do without crypto/tls. net/http would cost nearly as much again, so egress/http1 stands in for it.
		if !strings.HasPrefix(rest, "true") && !known || pkg == "net/http" {
			t.Errorf("cmd/redoubt must not import %s: every sandbox start would pay for it twice", pkg)
		}
		if strings.HasPrefix(rest, "false") && rest != "false 0" {
			t.Errorf("%s needs cgo: the program must build on a machine that has only Go", pkg)
		}
	}
}
