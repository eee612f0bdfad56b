package view

import (
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func TestOnlyFilesAndDNSKnowHosts(t *testing.T) {
	got := plainHosts("passwd: files\n  hosts : mdns4_minimal [NOTFOUND=return] resolve [!UNAVAIL=return] dns\nnetworks: files")
	if want := "hosts: files dns\npasswd: files\nnetworks: files"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestALinkIsReplacedItself(t *testing.T) {
	root := scratch(t)
	expect.OK(t, os.Symlink("../run/nowhere", root+"/resolv.conf"))
	b := newBuilder(&View{Workspace: "/elsewhere", grants: map[string]Rule{root: {Path: root, Access: ReadOnly}}})
	b.replace(root+"/resolv.conf", "text")
	b.replace(root+"/missing", "text")
	if len(b.extra) != 1 || b.extra[0].Path != root+"/resolv.conf" || b.extra[0].Make || !reflect.DeepEqual(b.files, []File{{Path: b.extra[0].Source, Text: "text"}}) {
		t.Errorf("got %+v and %+v", b.extra, b.files)
	}
}

func TestTheAuthorityJoinsTheRootsThatTheUserChose(t *testing.T) {
	root := scratch(t)
	own, chosen := encodePEM([][]byte{[]byte("own")}), encodePEM([][]byte{[]byte("chosen")})
	lay(t, root, map[string]string{
		"ws/roots.pem": chosen + "-----BEGIN PRIVATE KEY-----\na2V5\n-----END PRIVATE KEY-----\n", "beyond/roots.pem": chosen,
	})
	p := policy.Default()
	p.Workspace, p.Network = root+"/ws", policy.NetAllow
	p.Env = []string{"SSL_CERT_FILE=roots.pem", "PIP_CERT=" + root + "/beyond/roots.pem", "KEY=real"}
	v, err := Build(p, Host{Cwd: "/", Homes: root + "/homes", Authority: own, StandIns: policy.Environ{"KEY": "stand-in"}})
	expect.OK(t, err)
	env := v.Environment()
	for name, want := range map[string]string{"SSL_CERT_FILE": chosen + own, "PIP_CERT": own} {
		if !slices.ContainsFunc(v.Plan().Files, func(f File) bool { return f.Path == env[name] && f.Text == want }) {
			t.Errorf("%s is %s, which does not hold just %q", name, env[name], want)
		}
	}
	if env["KEY"] != "stand-in" {
		t.Errorf("--env put %q in place of a stand-in", env["KEY"])
	}
}
