package wire

import (
	"encoding/json"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// The primitives that ask the journal, which a Scan starts. Each names the root
// of the last checkpoint committed. Whatever the journal cannot rule out counts as
// a change, so a save that follows may find none.
var (
	// Changed says whether the workspace may differ from that root.
	Changed = Primitive[ChangedParams, bool]{"snapshot.changed", Reads}
	// Settle returns once it does, and the changes have died down.
	Settle = Primitive[SettleParams, struct{}]{"snapshot.settle", Reads}
)

// ChangedParams names a saved state.
type ChangedParams struct {
	Root tree.Digest `json:"root"`
}

// SettleParams says how long to wait.
type SettleParams struct {
	Root  tree.Digest   `json:"root"`
	Quiet time.Duration `json:"quiet_ns"` // with no further change
	// Most bounds the wait from the first change. With no journal, it is the whole wait.
	Most time.Duration `json:"most_ns"`
}

// Unsaved is the code with which the guest refuses an IfSaved call.
const Unsaved fault.Code = "unsaved"

const ifSavedMethod = "snapshot.if_saved"

// Guarded is a call, and the root that the workspace must be at.
type Guarded[In any] struct {
	Root   tree.Digest `json:"root"`
	Method string      `json:"method"`
	Params In          `json:"params"`
}

// IfSaved returns a variant of a call that the guest refuses, before it does
// anything, if Changed would say yes.
func IfSaved(root tree.Digest, method string, in any) (string, Guarded[any]) {
	return ifSavedMethod, Guarded[any]{root, method, in}
}

// HandleIfSaved serves that variant of every primitive in the table.
func (table Handlers) HandleIfSaved(changed func(root tree.Digest) bool) {
	Primitive[Guarded[json.RawMessage], any]{Name: ifSavedMethod}.Handle(table, func(g Guarded[json.RawMessage], s *Stream) (any, error) {
		handler, ok := table[g.Method]
		if !ok {
			return nil, fault.New(fault.NotFound, "unknown primitive %q", g.Method)
		}
		if changed(g.Root) {
			return nil, fault.New(Unsaved, "the workspace is not as it was last saved")
		}
		return handler(g.Params, s)
	})
}

// Baseline is a checkpoint from which a scan may take whatever has not changed.
type Baseline struct {
	ScanResult
	Hidden  Texts `json:"hidden"`
	Exclude Texts `json:"exclude"`
}

// Asked is what a scan with a Baseline asks of the host, which answers and sends End.
type Asked struct {
	// Folders are answered in order, each by an Object: its listing in the
	// baseline, or no bytes if that has no such folder.
	Folders Texts `json:"folders,omitempty"`
	// Cache asks for the stat cache, to look at every file after all.
	Cache bool `json:"cache,omitempty"`
}

// Why a scan looked at every file.
const (
	FullAsked      = "asked for"
	FullNoBase     = "no base"
	FullScope      = "changed scope"
	FullOverflow   = "too many changes"
	FullNoWatches  = "too few inotify watches or instances"
	FullUnreported = "file system that does not report changes"
	FullLinks      = "hard links"
	FullConflict   = "a restore failed"
	FullLimits     = "near the limits"
)
