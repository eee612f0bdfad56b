package denial

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// MaxPath is the longest path that Linux takes.
const MaxPath = 4096

// OfFileCall names the rule behind the failure of a file primitive, and the
// option that lifts it. The guest knows only the path at which it was stopped.
func OfFileCall(v *view.View, err error, method string) error {
	failure := fault.From(err)
	target := string(failure.Target)
	if target == "" {
		return err
	}
	if failure.Target = nil; !path.IsAbs(target) || len(target) > MaxPath {
		return failure
	}
	verdict, exists := v.Explain(target)
	// To the guest, what nothing grants is simply not there. That is a denial to
	// whoever wanted its content, and the truth to whoever only asked, or meant
	// a file of the sandbox's own /tmp or home.
	ungranted := failure.Code == fault.NotFound && exists && !verdict.Access.Readable() && !v.LeadsToGrant(verdict.Path)
	reads := slices.Contains([]string{
		wire.ReadFile.Name, wire.Download.Name, wire.ListFiles.Name, wire.SearchCode.Name, wire.SearchRepo.Name, wire.ListSymbols.Name, wire.ReadSymbol.Name,
	}, method)
	switch own := verdict.Access == view.Private; {
	case verdict.Access == view.ReadWrite:
	case ungranted && !reads && (own || method == wire.StatFile.Name):
		failure.Hint = cmp.Or(failure.Hint, v.Describe(verdict)+"; "+v.Remedy(verdict))
	case own && failure.Code == fault.Denied:
		failure.Hint = "every sandbox has its own, which stays in place"
	case ungranted || failure.Code == fault.Denied:
		action := failure.Message[:max(0, strings.LastIndex(failure.Message, ": "))]
		return fault.New(fault.Denied, "%s: %s", action, v.Describe(verdict)).WithHint("%s", v.Remedy(verdict))
	}
	return failure
}
