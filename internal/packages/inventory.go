package packages

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// listScript says what an interpreter is, and what it can import. Its lines are
// marked, as the environment's start-up code may print too.
const listScript = `
import sys
sys.path[:] = filter(None, sys.path)
import importlib.metadata, os, platform
print("\nredoubt-python", os.path.basename(os.path.dirname(os.__file__)), platform.python_version())
for found in importlib.metadata.distributions():
    try:
        about = found.metadata
        print("redoubt-package", about["Name"], about["Version"], *about.get_all("Provides-Extra", []))
    except Exception:
        pass
`

const (
	maxPresent = 20_000
	maxName    = 100
	maxVersion = 64
	// stubMark is the file that tells a stub from a package.
	stubMark = "REDOUBT_STUB"
)

// inventory is what the sandbox's interpreter says of itself. The workload can
// make it say anything, so it is only names and versions: a list of dependencies
// would let the workload choose what the installer asks the network for.
type inventory struct {
	library  string // such as python3.12
	packages map[string]present
}

type present struct {
	version string
	extras  []string
}

func takeInventory(ctx context.Context, r Request) (inventory, error) {
	python := r.View.Python.Executable
	output, err := r.Ask(ctx, []string{python, "-B", "-c", listScript})
	if err != nil {
		return inventory{}, fmt.Errorf("ask %s what it has installed: %w", python, err)
	}
	have := parseInventory(output)
	if have.library == "" {
		return have, fault.New(fault.Unsupported, "%s cannot say what it has installed: %.300q", python, output[max(0, len(output)-300):]).
			WithHint("it must be a working CPython, 3.9 or later; choose another with the option python")
	}
	return have, nil
}

func parseInventory(output string) inventory {
	have, g := inventory{packages: map[string]present{}}, grammar()
	library := regexp.MustCompile(`^python3\.[0-9]{1,2}t?$`)
	isName := func(name string) bool { return len(name) <= maxName && g.name.MatchString(name) }
	for line := range strings.Lines(output) {
		switch words := strings.Fields(line); {
		case len(words) < 3:
		case words[0] == "redoubt-python" && library.MatchString(words[1]):
			have.library = words[1]
		case words[0] == "redoubt-package" && isName(words[1]) && len(words[2]) <= maxVersion && g.version.MatchString(words[2]):
			// Of two, Python imports the first.
			if _, shadowed := have.packages[normalise(words[1])]; !shadowed && len(have.packages) < maxPresent {
				have.packages[normalise(words[1])] = present{words[2], slices.DeleteFunc(words[3:], func(e string) bool { return !isName(e) })}
			}
		}
	}
	return have
}

// writeStubs makes an installer believe that the packages are in site, all but some.
func (have inventory) writeStubs(site string, but map[string]bool) error {
	for name, p := range have.packages {
		if but[name] {
			continue
		}
		info := strings.ReplaceAll(name, "-", "_") + "-" + strings.ReplaceAll(p.version, "-", "_") + ".dist-info"
		metadata := fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", name, p.version)
		for _, extra := range p.extras {
			metadata += "Provides-Extra: " + extra + "\n"
		}
		if err := os.MkdirAll(filepath.Join(site, info), 0o755); err != nil {
			return err
		}
		record := fmt.Sprintf("%[1]s/METADATA,,\n%[1]s/RECORD,,\n%[1]s/%s,,\n", info, stubMark)
		for file, content := range map[string]string{"METADATA": metadata, "RECORD": record, stubMark: ""} {
			if err := os.WriteFile(filepath.Join(site, info, file), []byte(content), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// withExtras returns the packages that a stub stood in for, and whose extras are
// wanted. What those need is only in their real metadata.
func (have inventory) withExtras(wanted []requirement, fetched *contents) (names []string) {
	condition := regexp.MustCompile(`extra *== *["']([^"']+)["']`)
	asked := map[string][]string{}
	for queue := slices.Clone(wanted); len(queue) > 0; queue = queue[1:] {
		r := queue[0]
		before, seen := asked[r.name]
		extras := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, r.extras))))
		if asked[r.name] = extras; seen && len(extras) == len(before) {
			continue
		}
		d := fetched.dists[r.name]
		if d == nil {
			if _, ok := have.packages[r.name]; ok && len(extras) > 0 && !slices.Contains(names, r.name) {
				names = append(names, r.name)
			}
			continue
		}
		for _, line := range d.requires {
			needs := condition.FindAllStringSubmatch(line, -1)
			if needs == nil || slices.ContainsFunc(needs, func(m []string) bool { return slices.Contains(extras, normalise(m[1])) }) {
				next, _ := cutName(line)
				queue = append(queue, next)
			}
		}
	}
	return names
}
