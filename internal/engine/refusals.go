package engine

import (
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// explainRefusal names the rule behind the failure of a file primitive, and the
// option that lifts it. The guest knows only the path at which it was stopped.
func (s *sandbox) explainRefusal(err error) error {
	failure := fault.From(err)
	target := string(failure.Target)
	if failure.Target = nil; !path.IsAbs(target) {
		return err
	}
	v := s.View()
	verdict, exists := v.Explain(target)
	switch {
	case verdict.Access == view.ReadWrite:
	case verdict.Access == view.Private && failure.Code == fault.Denied:
		failure.Hint = "every sandbox has its own, which stays in place"
	// To the guest, what nothing grants is simply not there.
	case failure.Code == fault.Denied, exists && !verdict.Access.Readable() && !v.LeadsToGrant(verdict.Path):
		failure.Code, failure.Hint = fault.Denied, v.Describe(verdict)+"; "+v.Remedy(verdict)
	}
	return failure
}
