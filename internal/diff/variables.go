package diff

import (
	"cmp"
	"maps"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Namespaces is what is known of the sessions' variables at one end of a diff.
type Namespaces struct {
	Sessions map[string]wire.SessionDescription
	// Unknown, if set, is why nothing can be said of any other session. Otherwise there was none.
	Unknown string
}

func (n Namespaces) variables(session string) (byName map[string]*wire.Fingerprinted, missed string) {
	described, ok := n.Sessions[session]
	if !ok {
		return nil, n.Unknown
	}
	byName = map[string]*wire.Fingerprinted{}
	for i, v := range described.Variables {
		byName[v.Name] = &described.Variables[i]
	}
	return byName, described.Missed
}

// Variables adds to a result those that differ.
func Variables(before, after Namespaces, out *wire.Diff) {
	for _, session := range keysOf(before.Sessions, after.Sessions) {
		was, missedThen := before.variables(session)
		is, missedNow := after.variables(session)
		if why := cmp.Or(missedThen, missedNow); why != "" {
			out.Uncompared = append(out.Uncompared, wire.Loss{Name: session, Why: why})
			continue
		}
		for _, name := range keysOf(was, is) {
			if status := compareVariable(was[name], is[name]); status != "" {
				out.Variables = append(out.Variables, wire.DiffVariable{Session: session, Name: name, Status: status, Before: was[name], After: is[name]})
				out.HasChanges = out.HasChanges || status != statusUnknown
			}
		}
	}
}

const statusUnknown = "unknown"

// compareVariable returns "" for one that is the same.
func compareVariable(was, is *wire.Fingerprinted) (status string) {
	switch {
	case was == nil:
		return "added"
	case is == nil:
		return "removed"
	case was.Type != is.Type || !slices.Equal(was.Shape, is.Shape) || !slices.Equal(was.Columns, is.Columns):
		return "changed"
	case was.Fingerprint == "" || is.Fingerprint == "":
		return statusUnknown
	case was.Fingerprint != is.Fingerprint:
		return "changed"
	}
	return ""
}

func keysOf[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
