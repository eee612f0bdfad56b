package view

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func TestWhatMayBeGrantedLater(t *testing.T) {
	root := scratch(t)
	for _, dir := range []string{"work", "home/.ssh", "own", "hidden/one", "open", "guarded", "beyond"} {
		expect.OK(t, os.MkdirAll(root+"/"+dir, 0o755))
		expect.OK(t, os.WriteFile(root+"/"+dir+"/file", nil, 0o644))
	}
	expect.OK(t, os.WriteFile(root+"/open/.env", nil, 0o644))
	for link, target := range map[string]string{"work/planted": "open/file", "open/link": "open/file", "open/key": "home/.ssh/file"} {
		expect.OK(t, os.Symlink(root+"/"+target, root+"/"+link))
	}
	beyond, err := os.Open(root + "/beyond/file")
	expect.OK(t, err)
	defer beyond.Close()

	p := policy.Default()
	p.Workspace, p.Hide, p.Protect = root+"/work", []string{root + "/hidden"}, []string{root + "/guarded"}
	ceiling := &policy.Ceiling{Folders: policy.Folders{
		ReadOnly: policy.Trees{root + "/open", root + "/home"}, ReadWrite: policy.Trees{root + "/work", root + "/hidden", root + "/guarded"},
	}}
	v, err := Build(p, Host{Env: policy.Environ{"HOME": root + "/home"}, Cwd: "/", Own: []string{root + "/own"}, Homes: root + "/own/homes", Ceiling: ceiling})
	expect.OK(t, err)
	for _, c := range []struct {
		grant            Grant
		mounted, refusal string
	}{
		{Grant{Path: "work/file"}, "", ""},
		{Grant{Path: "open/link"}, "/open/file", ""},
		{Grant{Path: "guarded"}, "/guarded", ""},
		{Grant{Path: "hidden/one", Writable: true, Reveal: true}, "/hidden/one", ""},
		{Grant{Path: "hidden/one"}, "", "hidden"},
		{Grant{Path: "guarded/file", Writable: true}, "", "protected"},
		{Grant{Path: "own/file", Reveal: true}, "", "own state"},
		{Grant{Path: "open/key", Reveal: true}, "", "credentials"},
		{Grant{Path: "home"}, "", "credentials"},
		{Grant{Path: "open/.env"}, "", "secrets"},
		{Grant{Path: "open", OnlyFile: true}, "", "not a plain file"},
		{Grant{Path: "work/planted"}, "", "link"},
		{Grant{Path: "open/file", Writable: true}, "", "ceiling"},
		{Grant{Path: "beyond/file"}, "", "ceiling"},
		{Grant{Path: fmt.Sprintf("/proc/self/fd/%d", beyond.Fd())}, "", "/proc"},
		{Grant{Path: "/proc/self/comm"}, "", "/proc"},
	} {
		c.grant.Path = from(root, c.grant.Path)
		a, err := v.Admit(c.grant)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) || strings.TrimPrefix(a.Mount.Path, root) != c.mounted {
			t.Errorf("%+v: got %+v and %v, want the mount %q and the refusal %q", c.grant, a.Mount, err, c.mounted, c.refusal)
		}
	}
}
