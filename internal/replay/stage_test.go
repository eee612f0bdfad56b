package replay

import (
	"os"
	"slices"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func TestAStageMayDoNoMoreThanTheRecord(t *testing.T) {
	o, was, asked := &origin{workspace: t.TempDir()}, policy.Default(), policy.Default()
	if err := os.Symlink("/dev/null", o.workspace+"/port"); err != nil {
		t.Fatal(err)
	}
	was.ReadWrite, was.Install, was.NoLinks = []string{"/dev/ttyUSB*", "port", "/dev/shm/cache", "/srv/out"}, policy.InstallNone, true
	was.Network, was.Reach = policy.NetPublic, policy.Reach{Allow: []string{"a.test"}, Deny: []string{"b.test"}, DenyAddresses: []string{"192.0.2.0/24"}}
	asked.ReadWrite, asked.Network, o.Policy = []string{"/dev/fuse"}, policy.NetAllow, &was

	p := policyFor(asked, o)
	if want := []string{"/dev/fuse", "/dev/shm/cache", "/srv/out"}; !slices.Equal(p.ReadWrite, want) {
		t.Errorf("its grants are %q, want %q", p.ReadWrite, want)
	}
	if p.Network != policy.NetAllow || p.Reach.Allow != nil || !slices.Equal(p.Reach.Deny, was.Reach.Deny) || !slices.Equal(p.Reach.DenyAddresses, was.Reach.DenyAddresses) {
		t.Errorf("its network is %s, with %+v", p.Network, p.Reach)
	}
	if p.Install != policy.InstallNone || !p.NoLinks {
		t.Errorf("it may install %s, and NoLinks is %t", p.Install, p.NoLinks)
	}
}
