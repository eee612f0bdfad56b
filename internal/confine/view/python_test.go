package view

import (
	"os"
	"path"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// lay writes files under root. "-> TARGET" is a link, and ROOT stands for root.
func lay(t testing.TB, root string, files map[string]string) {
	for name, content := range files {
		name, content = path.Join(root, name), strings.ReplaceAll(content, "ROOT", root)
		err := os.MkdirAll(path.Dir(name), 0o755)
		if target, link := strings.CutPrefix(content, "-> "); err == nil && link {
			err = os.Symlink(target, name)
		} else if err == nil {
			err = os.WriteFile(name, []byte(content), 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// machine lays out a workspace, some installations, and a secret beside each.
func machine(t testing.TB, root string, files map[string]string, request PythonRequest) (policy.Policy, Host) {
	lay(t, root, map[string]string{"work/keep": "", "home/keep": "", "other/secret": "", "other/bin/python3": "", "conda/conda-meta/history": ""})
	for _, prefix := range []string{"built", "conda", "path", "pyenv/versions/3.12.9", "pyenv/versions/3.12.10"} {
		lay(t, root+"/"+prefix, map[string]string{
			"bin/python3.12": "", "bin/python3": "-> python3.12", "bin/python": "-> python3.12", "lib/python3.12/os.py": "", "secret": "",
		})
	}
	lay(t, root, files)
	request.Named, request.Caller = strings.ReplaceAll(request.Named, "ROOT", root), strings.ReplaceAll(request.Caller, "ROOT", root)
	env := policy.Environ{"HOME": root + "/home", "PATH": root + "/pyenv/shims:" + root + "/path/bin"}
	return policy.Default(), Host{Env: env, Cwd: root + "/work", Python: &request}
}

func venvOf(target string) map[string]string {
	return map[string]string{"work/.venv/pyvenv.cfg": "", "work/.venv/bin/python": "-> " + target}
}

func TestChoiceOfPython(t *testing.T) {
	shim := func(version string) map[string]string {
		return map[string]string{"pyenv/shims/python3": "", "work/.python-version": version}
	}
	copied := func(home string) map[string]string {
		return map[string]string{"work/venv/pyvenv.cfg": "\ufeffhome = " + home + "\r\nversion = 3.12.1\r\n", "work/venv/bin/python": ""}
	}
	for name, c := range map[string]struct {
		files            map[string]string
		request          PythonRequest
		want             string
		readable, absent string
	}{
		"PATH":                    {nil, PythonRequest{}, "path/bin/python3", "path/lib/python3.12/os.py", "path/secret"},
		"the caller's":            {nil, PythonRequest{Caller: "ROOT/built/bin/python"}, "built/bin/python", "built/lib/python3.12/os.py", "built/secret"},
		"a caller's that is gone": {nil, PythonRequest{Caller: "ROOT/gone"}, "path/bin/python3", "", ""},
		"the workspace's":         {venvOf("ROOT/built/bin/python"), PythonRequest{Caller: "ROOT/conda/bin/python"}, "work/.venv/bin/python", "built/bin/python3.12", "built/secret conda/lib"},
		"a named environment":     {venvOf("ROOT/built/bin/python"), PythonRequest{Named: "ROOT/conda"}, "conda/bin/python", "conda/secret", "built/lib"},
		"a name on PATH":          {nil, PythonRequest{Named: "python3.12"}, "path/bin/python3.12", "", ""},
		"a venv of conda's":       {venvOf("ROOT/conda/bin/python"), PythonRequest{}, "work/.venv/bin/python", "conda/lib", "conda/secret"},
		"a venv of copies":        {copied("ROOT/built/bin"), PythonRequest{}, "work/venv/bin/python", "built/lib/python3.12", "built/secret"},
		"a home that is none":     {copied("ROOT/other/bin"), PythonRequest{}, "work/venv/bin/python", "", "other/secret other/bin/python3"},
		"a broken venv":           {venvOf("ROOT/gone"), PythonRequest{}, "path/bin/python3", "", ""},
		"a link to a secret":      {venvOf("ROOT/other/secret"), PythonRequest{}, "path/bin/python3", "", "other/secret"},
		"a link to a lookalike":   {venvOf("ROOT/other/bin/python3"), PythonRequest{Caller: "ROOT/work/.venv/bin/python"}, "path/bin/python3", "", "other/bin/python3"},
		"a link to another project's venv": {
			map[string]string{"work/.venv": "-> ../other", "other/pyvenv.cfg": "", "other/bin/python": "-> ROOT/built/bin/python"},
			PythonRequest{}, "path/bin/python3", "", "other/secret",
		},
		"an installation forged in the workspace": {
			map[string]string{"work/env/bin/python3.12": "", "work/env/lib/python3.12": "-> ROOT/built/lib/python3.12", "work/env/conda-meta/x": ""},
			PythonRequest{Named: "env/bin/python3.12"}, "work/env/bin/python3.12", "", "built/lib/python3.12",
		},
		"pyenv's newest":     {shim("3.12\r\n"), PythonRequest{}, "pyenv/versions/3.12.10/bin/python3", "pyenv/versions/3.12.10/lib", "pyenv/versions/3.12.9"},
		"pyenv's system":     {shim("system"), PythonRequest{}, "path/bin/python3", "", ""},
		"a path for pyenv's": {shim("../../conda"), PythonRequest{}, "path/bin/python3", "", "conda/lib"},
	} {
		t.Run(name, func(t *testing.T) {
			root := scratch(t)
			v, err := Build(machine(t, root, c.files, c.request))
			expect.OK(t, err)
			if v.Python.Executable != root+"/"+c.want {
				t.Errorf("chose %s", v.Python.Executable)
			}
			for names, want := range map[string]bool{c.readable: true, c.absent: false} {
				for name := range strings.FieldsSeq(names) {
					if got := mounted(v.Plan(), root+"/"+name); got.Readable() != want {
						t.Errorf("%s is %s", name, got)
					}
				}
			}
		})
	}
}

func TestANamedPythonIsNeverPassedOver(t *testing.T) {
	for _, name := range []string{"python9", "ROOT/other", ".venv"} {
		if _, err := Build(machine(t, scratch(t), venvOf("ROOT/other/secret"), PythonRequest{Named: name})); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheInstallerRunsNothingThatTheWorkloadChose(t *testing.T) {
	for caller, want := range map[string]string{"": "path", "ROOT/conda/bin/python": "conda", "ROOT/work/.venv/bin/python": "path"} {
		root, files := scratch(t), venvOf("ROOT/built/bin/python")
		files["work/.venv/bin/uv"], files["path/bin/uv"] = "", "-> ROOT/work/.venv/bin/uv"
		v, err := Build(machine(t, root, files, PythonRequest{Caller: caller}))
		expect.OK(t, err)
		if got, _ := v.TrustedPython("python3.12"); got.Prefix != root+"/"+want {
			t.Errorf("for the caller %q: got %+v", caller, got)
		}
		if got, ok := v.TrustedProgram("uv"); ok {
			t.Errorf("trusts %s", got)
		}
		if _, ok := v.TrustedProgram("python3.12"); !ok {
			t.Error("trusts no program at all")
		}
	}
}

func TestTheInstallerSeesNoWorkspaceInASystemFolder(t *testing.T) {
	p := policy.Default()
	p.Hide = []string{"/usr/lib"}
	workload, err := Build(p, Host{Cwd: "/usr/share"})
	expect.OK(t, err)
	v, err := Build(policy.Default(), Host{Installer: &Installer{Hide: workload.Withheld()}})
	expect.OK(t, err)
	for name, want := range map[string]bool{"/usr/share/x": false, "/usr/lib/x": false, "/usr/bin/x": true} {
		if got := mounted(v.Plan(), name); got.Readable() != want {
			t.Errorf("%s is %s", name, got)
		}
	}
}

func BenchmarkChoiceOfPython(b *testing.B) {
	p, host := machine(b, b.TempDir(), venvOf("ROOT/built/bin/python"), PythonRequest{})
	for name, request := range map[string]*PythonRequest{"without": nil, "with": host.Python} {
		b.Run(name, func(b *testing.B) {
			for host.Python = request; b.Loop(); {
				if _, err := Build(p, host); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
