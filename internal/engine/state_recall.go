package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	whyFilesOnly = "the checkpoint holds only files"
	whyGone      = "its live memory is gone"
	whyLater     = "it began after the checkpoint"
)

// recall is a restore of files, packages and memory together.
type recall struct {
	*Sandbox
	target *checkpoint.Checkpoint

	present  *parking
	resuming *staged[wire.Resumed] // nil if the guest lacks the target's state

	before   []wire.CapturedSession // the sessions of the present
	resumed  wire.Resumed
	gone     string // why the state could not be resumed
	selected error  // why the packages are not the target's
}

// restoreAll goes to a checkpoint. The caller has the turn, and keeps new calls out.
func (s *Sandbox) restoreAll(ctx context.Context, target *checkpoint.Checkpoint) (*Outcome, []wire.RestoredSession, error) {
	r := &recall{Sandbox: s, target: target, gone: whyGone}
	defer func() { r.resuming.abandon(); r.present.discard() }()
	defer s.recalling(target)()
	o, err := s.restoreFiles(ctx, target, restoring{present: saving{paused: r.begin}, veto: r.ready, applied: r.commit})
	if err != nil {
		return nil, nil, err
	}
	if target.Beside != nil && target.Beside.Durable {
		s.durable.Store(target)
	}
	return o, r.settle(ctx, o), nil
}

// settle is what is left to do after the pause. It adds its warnings to o.
func (r *recall) settle(ctx context.Context, o *Outcome) []wire.RestoredSession {
	o.Warnings = append(o.Warnings, r.settlePackages(ctx)...) // first, as loading variables imports them
	sessions := r.settleSessions(ctx)
	for _, now := range r.before {
		if !now.Captured && slices.ContainsFunc(sessions, func(t wire.RestoredSession) bool { return t.Name == now.Name && t.Source != wire.MemoryNone }) {
			o.Warnings = append(o.Warnings, fmt.Sprintf("checkpoint %s cannot bring session %q back: %s", o.Saved, now.Name, now.Why))
		}
	}
	for _, t := range sessions {
		if t.Source != wire.MemoryLive && t.Source != wire.MemorySaved && t.Why != whyLater {
			o.Warnings = append(o.Warnings, fmt.Sprintf("session %q was not restored: %s", t.Name, t.Why))
		}
	}
	return sessions
}

// begin starts both forks, which then overlap the save of the present.
func (r *recall) begin(context.Context) error {
	// Resume goes first, so that the new state evicts another.
	if beside := r.target.Beside; beside != nil && (beside.State != emptyState || r.junction.sessions.Load()) {
		r.resuming = stage(r.Sandbox, wire.Resume, wire.StateParams{ID: beside.State})
	}
	r.present = r.park(wire.ParkParams{Auto: true})
	return r.present.started()
}

// ready is the last step before files change.
func (r *recall) ready(*Outcome) error {
	saved := *r.saved.Load() // a copy, as calls read that one without the turn
	if err := r.present.keepFor(&saved); err != nil {
		return fmt.Errorf("save the sessions first: %w", err)
	}
	if r.before = saved.Beside.Sessions; r.resuming == nil {
		return nil
	}
	err := r.resuming.started()
	if fault.Is(err, fault.NotFound) {
		r.resuming, r.gone, err = nil, whyGone+" ("+remark(fault.From(err).Message)+")", nil
	}
	return err
}

// commit swaps packages and interpreters, while nothing can see them apart from the files.
func (r *recall) commit(ctx context.Context) (err error) {
	if r.target.Beside != nil {
		r.selected = r.packages.Select(ctx, r.target.Beside.Packages)
	}
	if r.resuming != nil {
		if r.resumed, err = r.resuming.proceed(); err != nil {
			return fmt.Errorf("the files are restored, but not the sessions: %w", err)
		}
	}
	return nil
}

func (r *recall) settlePackages(ctx context.Context) (warnings []string) {
	beside, err := r.target.Beside, r.selected
	if beside == nil && r.packages.Current().ID != "" {
		return []string{"the installed packages were left as they are: " + whyFilesOnly}
	}
	// To reach for the index is a surprise, unless the checkpoint was made to outlive its sandbox.
	if r.box != nil && r.box.tether() != nil && beside != nil && len(beside.Packages.Packages) > 0 {
		err = errNoInstall()
	} else if fault.Is(err, fault.NotFound) && beside.Durable {
		err = r.packages.Reinstall(ctx, r.installRequest(), beside.Packages)
	}
	if err == nil {
		return nil
	}
	var pins []string
	for _, p := range beside.Packages.Packages {
		pins = append(pins, p.Name+"=="+p.Version)
	}
	return []string{fmt.Sprintf("the checkpoint's packages (%s) were not put back: %v", printable.List(pins, 20), err)}
}

// settleSessions does what it can for those that were not resumed, and accounts for all.
func (r *recall) settleSessions(ctx context.Context) (sessions []wire.RestoredSession) {
	beside := cmp.Or(r.target.Beside, &checkpoint.Beside{})
	for i, then := range beside.Sessions {
		at := slices.IndexFunc(r.resumed.Sessions, func(m wire.SessionMemory) bool { return m.Session == then.Name })
		if at < 0 {
			sessions = append(sessions, r.revive(ctx, r.target, i, r.gone))
		} else if m := r.resumed.Sessions[at]; m.Missed != "" {
			sessions = append(sessions, r.revive(ctx, r.target, i, remark(m.Missed)))
		} else {
			sessions = append(sessions, wire.RestoredSession{Name: then.Name, Source: wire.MemoryLive, LeftBehind: union(then.LeftBehind, remarks(m.LeftBehind))})
		}
	}
	for _, now := range r.before {
		t := wire.RestoredSession{Name: now.Name, Source: wire.MemoryEnded, Why: whyLater}
		switch {
		case slices.ContainsFunc(beside.Sessions, func(then wire.CapturedSession) bool { return then.Name == now.Name }):
			continue
		case r.target.Beside == nil:
			t.Source, t.Why = wire.MemoryNone, whyFilesOnly
		case r.resuming == nil:
			r.closeSession(now.Name)
		}
		sessions = append(sessions, t)
	}
	return sessions
}

func (s *Sandbox) closeSession(name string) {
	// It fails only if the guest is gone, and the session with it.
	_, _ = wire.CloseSession.Do(s.life, s.box.Conn(), wire.SessionParams{Session: name})
}

// descend makes a new fork its parent's heir, with the packages that a checkpoint names.
func (s *Sandbox) descend(ctx context.Context, parent *Sandbox, cp *checkpoint.Checkpoint) (warnings []string) {
	s.elder = parent
	s.packages.Follow(parent.packages)
	set := parent.packages.Current()
	if cp.Beside != nil {
		set = cp.Beside.Packages
	}
	err := s.packages.Select(ctx, set)
	switch {
	case err == nil:
		return nil
	case cp.Beside == nil:
		return []string{fmt.Sprintf("the fork lacks the installed packages: %v", err)}
	}
	return (&recall{Sandbox: s, target: cp, selected: err}).settlePackages(ctx)
}
