package view

import (
	"cmp"
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// BareTemp is a place for a temporary folder that hides nothing of the host's.
const BareTemp = OwnDir + "/tmp"

// bareSteps builds the view of a policy.Bare.
func (b *builder) bareSteps() []func() error {
	return []func() error{
		b.addBare, b.addUserGrants, b.addGPU, b.addOwn, b.addHides, b.addProtections, b.addUnhidden,
		b.addProxy, b.addAuthority, b.addSockets, b.checkCeiling, b.check, b.checkBareDir,
	}
}

// BareWorkspace is Workspace for such a policy, in which any folder will do.
func BareWorkspace(cwd, name string) (string, error) {
	if p := (resolver{}).resolve(from(cwd, name)); p.isDir() {
		return p.path, nil
	}
	return Workspace(cwd, name)
}

func (b *builder) addBare() (err error) {
	if b.Workspace, err = BareWorkspace(b.host.Cwd, b.policy.Workspace); err != nil {
		return err
	}
	b.findHome()
	b.PrivateHome = b.host.Homes // it has none
	for _, dir := range b.policy.Bare.Temporary {
		// Under the name that the host's links lead to, as the grants inside it will be.
		p := b.resolve(dir)
		if p.err != nil {
			p = place{path: path.Clean(dir)}
		}
		if p.path != "/" {
			b.grant(p, Private, ByDefault, "a temporary folder that ends with the sandbox")
		}
	}
	return nil
}

func (b *builder) checkBareDir() error {
	name := cmp.Or(b.policy.Bare.Dir, b.Workspace)
	b.Dir = b.resolve(name).path
	switch verdict := b.decide(b.Dir); {
	case verdict.Access.Readable(), verdict.Rule != nil && verdict.Rule.Path == b.Dir, b.Dir == "/", b.LeadsToGrant(b.Dir):
	case verdict.Rule != nil && verdict.Rule.Path == name:
		b.Dir = name
	default:
		return fault.New(fault.Invalid, "the command cannot start in %s, which the sandbox does not see", name).
			WithHint("let it read that folder, or start in another")
	}
	b.Env["PWD"] = b.Dir
	return nil
}

// writesWorkspace is false if a bare policy has left the workspace read-only, or out.
func (v *View) writesWorkspace() bool {
	return v.policy.Bare == nil || v.decide(v.Workspace).Access == ReadWrite || policy.Patterns(v.policy.ReadWrite).Names(".")
}
