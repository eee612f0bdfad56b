package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

type rule struct{ Path, Access string }

// bubblewrap returns the command that gives bubblewrap the namespaces of a default
// sandbox, and the mounts that `redoubt policy` reports for the workspace.
func (s *shell) bubblewrap() ([]string, error) {
	var view struct {
		PrivateHome string `json:"private_home"`
		Rules       []rule
	}
	if _, err := s.runJSON(&view, "redoubt", "policy", "--json"); err != nil {
		return nil, err
	}
	emptyFile, emptyFolder := filepath.Join(s.lab.dir, "empty"), filepath.Join(s.lab.dir, "empty.d")
	if err := cmp.Or(os.WriteFile(emptyFile, nil, 0o644), os.MkdirAll(emptyFolder, 0o755)); err != nil {
		return nil, err
	}

	argv := []string{"bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"}
	slices.SortFunc(view.Rules, func(a, b rule) int { return cmp.Compare(a.Path, b.Path) })
	for _, r := range view.Rules {
		info, err := os.Stat(r.Path)
		switch {
		case err != nil: // Redoubt mounts nothing there either
		case r.Access == "read-only", r.Access == "protected":
			argv = append(argv, "--ro-bind", r.Path, r.Path)
		case r.Access == "writable":
			argv = append(argv, "--bind", r.Path, r.Path)
		case r.Access == "private" && r.Path == s.home:
			argv = append(argv, "--bind", view.PrivateHome, r.Path)
		case r.Access == "private":
			argv = append(argv, "--tmpfs", r.Path)
		case r.Access == "hidden" && info.IsDir():
			argv = append(argv, "--ro-bind", emptyFolder, r.Path)
		case r.Access == "hidden":
			argv = append(argv, "--ro-bind", emptyFile, r.Path)
		default:
			return nil, fmt.Errorf("cannot tell bubblewrap that %s is %q", r.Path, r.Access)
		}
	}
	for _, path := range []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64"} {
		if target, err := os.Readlink(path); err == nil {
			argv = append(argv, "--symlink", target, path)
		}
	}
	return append(argv, "--remount-ro", "/", "--chdir", s.workspace, "--"), nil
}
