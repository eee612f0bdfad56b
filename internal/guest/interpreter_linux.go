package guest

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// findPython chooses among an image's interpreters, and makes python and python3 mean that one.
// named is as in view.PythonRequest. Without it, an image may have none.
func findPython(named, search, workspace string) (python view.Interpreter, err error) {
	if python.Executable = locatePython(named, search, workspace); python.Executable == "" {
		if named != "" {
			return python, fault.New(fault.Invalid, "cannot use %s as the sandbox's Python: the container has no such program", named).
				WithHint("name one of the image's interpreters, or leave the option out")
		}
		return python, nil
	}
	dir := path.Dir(python.Executable)
	if _, err := os.Stat(path.Dir(dir) + "/pyvenv.cfg"); err == nil {
		python.Venv, python.Bin = path.Dir(dir), dir
		return python, nil
	}
	if _, err := os.Stat(path.Dir(dir) + "/conda-meta"); err == nil {
		python.Bin = dir
		return python, nil
	}
	python.Bin = view.PythonLinks
	return python, cmp.Or(os.MkdirAll(python.Bin, 0o755),
		os.Symlink(python.Executable, python.Bin+"/python"), os.Symlink(python.Executable, python.Bin+"/python3"))
}

func locatePython(named, search, workspace string) string {
	var candidates []string
	if !strings.Contains(named, "/") {
		for _, dir := range filepath.SplitList(search) {
			candidates = append(candidates, path.Join(dir, cmp.Or(named, "python3")))
		}
	}
	if named != "" {
		if !path.IsAbs(named) {
			named = path.Join(workspace, named)
		}
		candidates = append(candidates, named, path.Join(named, "bin/python"))
	}
	for _, name := range candidates {
		if info, err := os.Stat(name); err == nil && path.IsAbs(name) && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return name
		}
	}
	return ""
}
