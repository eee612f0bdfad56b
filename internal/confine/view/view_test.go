package view

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func scratch(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestResolveAgreesWithTheKernel(t *testing.T) {
	root, random := scratch(t), rand.New(rand.NewPCG(1, 2))
	name := func() (n string) {
		for range 1 + random.IntN(4) {
			n += []string{"a/", "b/", "l/", "m/", "./", "a/../"}[random.IntN(6)]
		}
		return n
	}
	for _, dir := range []string{"", "/a", "/b", "/a/a", "/a/b", "/b/a"} {
		expect.OK(t, os.MkdirAll(root+dir, 0o755))
		expect.OK(t, os.Symlink(name(), root+dir+"/l"))
		expect.OK(t, os.Symlink(root+"/"+name(), root+dir+"/m"))
	}
	found := 0
	for range 2000 {
		asked := root + "/" + name()
		want, err := filepath.EvalSymlinks(asked)
		if got := (resolver{}).resolve(asked); (err == nil) != (got.err == nil) || err == nil && got.path != want {
			t.Fatalf("%s: got %s (%v), want %s (%v)", asked, got.path, got.err, want, err)
		} else if err == nil && len(got.links) > 0 {
			found++
		}
	}
	if found == 0 {
		t.Fatal("no link led anywhere")
	}
}

// mounted says what the plan's mounts make of a path, as the kernel would stack them.
func mounted(plan Plan, name string) Access {
	access := Absent
	for _, m := range plan.Mounts {
		switch {
		case !policy.Within(m.Path, name):
		case m.Kind == Mask:
			access = Hidden
		case m.Kind == Scratch || m.Kind == Bind && m.Source != m.Path:
			access = Private
		case m.Writable:
			access = ReadWrite
		default:
			access = ReadOnly
		}
	}
	return access
}

// What redoubt policy says must be what the sandbox does.
func TestPlanEnforcesWhatIsExplained(t *testing.T) {
	root := scratch(t)
	paths := []string{root}
	for i := 0; len(paths) < 40; i++ {
		for _, child := range []string{"/a", "/a-b", "/b"} {
			expect.OK(t, os.Mkdir(paths[i]+child, 0o755))
			paths = append(paths, paths[i]+child)
		}
	}
	built := 0
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func() (list []string) {
			for range random.IntN(4) {
				list = append(list, paths[random.IntN(len(paths))])
			}
			return list
		}
		p := policy.Default()
		p.Workspace, p.ReadOnly, p.ReadWrite, p.Hide, p.Protect = paths[1+random.IntN(12)], some(), some(), some(), some()
		own := paths[13+random.IntN(27)]
		v, err := Build(p, Host{Env: policy.Environ{"HOME": paths[1]}, Cwd: "/", Own: []string{own}, Homes: own + "/homes"})
		if err != nil {
			continue
		}
		built++
		plan, context := v.Plan(), fmt.Sprintf("seed %d", seed)
		for _, name := range paths {
			said, got := v.decide(name).Access, mounted(plan, name)
			if said.Readable() != got.Readable() || (said == ReadWrite) != (got == ReadWrite) {
				t.Fatalf("%s: %s is said to be %s, and mounted %s", context, name, said, got)
			}
			if got == ReadWrite && policy.Patterns(p.Protect).Covers(name) || got.Readable() && (slices.Contains(p.Hide, name) || name == own) {
				t.Fatalf("%s: %s is %s against the policy", context, name, got)
			}
		}
		checkMountPoints(t, context, plan)
	}
	if built < 200 {
		t.Fatalf("only %d policies could be built", built)
	}
}

// checkMountPoints checks that nothing is created in the host's folders, and that no mount can be renamed away.
func checkMountPoints(t *testing.T, context string, plan Plan) {
	t.Helper()
	fixed := map[string]bool{}
	for _, m := range plan.Mounts {
		fixed[m.Path] = true
		for _, pin := range m.Pins {
			fixed[path.Join(m.Path, pin)] = true
		}
	}
	for _, m := range plan.Mounts {
		if m.Make && mounted(plan, path.Dir(m.Path)).Readable() {
			t.Fatalf("%s: the mount point %s would be made on the host", context, m.Path)
		}
		for dir := path.Dir(m.Path); dir != "/"; dir = path.Dir(dir) {
			if access := mounted(plan, dir); !fixed[dir] && (access == ReadWrite || access == Private) {
				t.Fatalf("%s: %s could be moved with %s", context, m.Path, dir)
			}
		}
	}
}
