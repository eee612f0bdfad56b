package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// plant writes plain files that stand in for a cgroup hierarchy.
func plant(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o755))
		expect.OK(t, os.WriteFile(path, []byte(text+"\n"), 0o644))
	}
	return root
}

func TestChooseParent(t *testing.T) {
	for _, tt := range []struct {
		name, root string
		scores     map[string]int
		want       string
	}{
		{"none", "/", nil, ""},
		{"nearest of equals", "/", map[string]int{"/": 3, "/a": 3}, "/a"},
		{"more controllers further up", "/", map[string]int{"/a": 3, "/a/b": 2}, "/a"},
		{"not above the mount", "/a", map[string]int{"/": 3}, ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got, ok := chooseParent(place{root: tt.root, path: "/a/b/c"}, func(p place) int { return tt.scores[p.path] })
			if got.path != tt.want || ok != (tt.want != "") {
				t.Errorf("got %q, %v, want %q", got.path, ok, tt.want)
			}
		})
	}
}

func TestOffered(t *testing.T) {
	for _, tt := range []struct {
		name, kind, procs string
		want              []controller
	}{
		{"empty", "domain", "", []controller{memory, pids}},
		{"holds a process", "domain", "12", nil},
		{"threaded", "domain threaded", "", nil},
		{"the root may hold processes", "", "1", []controller{memory, pids}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			files := map[string]string{
				"cgroup.controllers": "cpuset memory pids", "cgroup.subtree_control": "", "cgroup.procs": tt.procs,
			}
			if tt.kind != "" {
				files["cgroup.type"] = tt.kind
			}
			if got := offered(plant(t, files), []controller{memory, cpu, pids}); !slices.Equal(got, tt.want) {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

func TestLeftBehind(t *testing.T) {
	home := place{root: "/", path: "/a/b/c", mount: plant(t, map[string]string{
		"a/pids.max":       "5",
		"a/b/pids.max":     "20",
		"a/b/memory.max":   "4096",
		"a/b/c/pids.max":   "10",
		"a/b/c/memory.max": "max",
	})}
	for dest, want := range map[string][]string{
		"/a/b/c":  nil,
		"/a/b":    {"pids.max=10"},
		"/a/b/cc": {"pids.max=10"},
		"/a":      {"memory.max=4096", "pids.max=10"},
		"/":       {"memory.max=4096", "pids.max=5"},
	} {
		b, err := leftBehind(home, dest)
		if got := writes(b, bounds.v2); err != nil || !slices.Equal(got, want) {
			t.Errorf("moving to %s leaves %q, %v, want %q", dest, got, err, want)
		}
	}
}

func TestUnreadableLimitIsNotTakenForNone(t *testing.T) {
	home := place{root: "/", path: "/a", mount: plant(t, map[string]string{"a/pids.max/folder": ""})}
	if _, err := leftBehind(home, "/"); err == nil {
		t.Error("got no error")
	}
}
