package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Resume is Open for a kept sandbox that was stopped or has died. It has its files and packages, the host
// rules and ports that it last had, and the variables that Stop saved. It also says what it lacks.
//
// For a fork, the policy's workspace is the path that its family works at. From here
// on it has a whole copy of its files, and is no longer one of that family.
func (e *Engine) Resume(ctx context.Context, p policy.Policy, o OpenOptions, fork bool) (s *Sandbox, lacks []string, err error) {
	if err := e.openStore(); err != nil {
		return nil, nil, err
	}
	ports, err := e.recallNetwork(ctx, o.Kept, &p)
	if err != nil {
		return nil, nil, fmt.Errorf("find its network rules: %w", err)
	}
	if fork {
		o.apart, o.Scratch = true, true
	}
	if s, err = e.Open(ctx, p, o); err != nil {
		return nil, nil, err
	}
	if fork {
		e.disinherit(o.Kept)
	}
	if fork && !s.box.isApart() {
		if err := s.settleOwn(ctx); err != nil {
			return nil, nil, errors.Join(err, s.Close())
		}
	}
	if fork && s.family.workspace != p.Workspace {
		lacks = append(lacks, fmt.Sprintf("%s is gone, so its files are now at %s", p.Workspace, s.family.workspace))
	}
	lacks = append(lacks, s.publishAgain(ports)...)
	variables, err := s.loadStopped(ctx)
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return s, printableAll(append(lacks, variables...)), nil
}

// settleOwn closes what an earlier guest of a fork left open as it died. Nothing else looks at a fork's history.
func (s *Sandbox) settleOwn(ctx context.Context) error {
	release, err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		return tx.Exec(`DELETE FROM changes WHERE `+isOpen+` AND workspace = ? AND kind = ? AND id != ?`, s.box.workspace, KindRun, s.record.id)
	}); err != nil {
		return err
	}
	s.finishRestore(context.WithoutCancel(ctx), progress{})
	return nil
}

// recallNetwork gives a policy the rules that the log has for a sandbox's last run, and returns the ports that it had published.
func (e *Engine) recallNetwork(ctx context.Context, id string, p *policy.Policy) (ports []wire.Published, err error) {
	var last *liveRules
	var decodeErr error
	_, err = e.db.Find(ctx, eventlog.Search{
		Sandbox: id, Match: func(k eventlog.Kind) bool { return k.Type == EventSandboxOpened || k.Type == EventPublished },
	}, func(event eventlog.Event) bool {
		var found struct {
			RunStarted
			wire.Published
		}
		if decodeErr = json.Unmarshal(event.Data, &found); event.Type == EventSandboxOpened {
			last = &liveRules{run: found.Run, read: event.ID, reach: found.Reach}
		} else if !slices.Contains(ports, found.Published) {
			ports = append(ports, found.Published)
		}
		return last == nil && decodeErr == nil
	})
	if err = cmp.Or(err, decodeErr); err != nil || last == nil {
		return nil, err
	}
	err = e.db.Read(last.catchUp)
	p.Reach.Allow, p.Reach.Deny = last.reach.Allow, last.reach.Deny
	slices.Reverse(ports)
	return ports, err
}

// loadStopped gives a new sandbox the sessions of its last stop.
func (s *Sandbox) loadStopped(ctx context.Context) (lacks []string, err error) {
	cp, err := s.engine.store.Find(s.box.workspace, stopLabel(s.options.ID))
	switch {
	case fault.Is(err, fault.NotFound) && s.options.Died && s.box.tether() != nil:
		return s.loadDurable(ctx, s.lastDurable(ctx)), nil
	case fault.Is(err, fault.NotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	if lacks = s.loadSessions(ctx, cp, "it was stopped"); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return lacks, nil
}

// loadSessions gives a guest that has none the sessions of a durable checkpoint.
func (s *Sandbox) loadSessions(ctx context.Context, cp *checkpoint.Checkpoint, why string) (lacks []string) {
	var lacking bool // something that was saved
	for i, then := range cmp.Or(cp.Beside, &checkpoint.Beside{}).Sessions {
		session := s.revive(ctx, cp, i, why)
		lacking = lacking || then.Saved && (session.Source != wire.MemorySaved || len(session.Missing) > len(then.Unsaved))
		switch {
		case session.Source != wire.MemorySaved:
			lacks = append(lacks, fmt.Sprintf("session %q is lost: %s", session.Name, session.Why))
		case len(session.Missing) > 0:
			lacks = append(lacks, fmt.Sprintf("session %q lacks %s", session.Name, lossNames(session.Missing)))
		}
	}
	if lacking {
		lacks = append(lacks, fmt.Sprintf("checkpoint %s still has what did not load; mend the cause and restore it, before retention takes it", cp.ID))
	}
	return lacks
}

// setApart prepares the opening of a fork that is started again, and returns the path that it works at.
func (s *Sandbox) setApart(ctx context.Context, p policy.Policy) (workspace string, err error) {
	e, files := s.engine, scratchWorkspace(s.scratch)
	if workspace = p.Workspace; !isFolder(workspace) {
		workspace = files
	}
	s.family.workspace, s.ancestors = workspace, []string{workspace}
	var saved []checkpoint.Checkpoint
	copyOf := s.options.copyOf
	if copyOf == nil {
		saved, err = e.forkHistory(s.options.Kept)
	} else if copyOf, err = e.adopt(copyOf, files); err == nil {
		saved, err = []checkpoint.Checkpoint{*copyOf}, os.MkdirAll(files, 0o700)
	}
	if err != nil {
		return "", err
	}
	folders := view.Fork{Files: files, Home: filepath.Join(s.scratch.Path, "home"), Packages: s.packages.Path()}
	if entries, _ := os.ReadDir(files); len(saved) == 0 && len(entries) == 0 {
		return "", errForkDropped()
	} else if len(saved) > 0 {
		last := &saved[len(saved)-1]
		if len(entries) == 0 { // it had an overlay
			if err = s.unfold(ctx, p, last, files); copyOf == nil && !e.WasStopped(s.options.ID) {
				e.notify("the fork's files are those of its last checkpoint, %s of %s", last.ID, last.Time.UTC().Format(time.DateTime+" UTC"))
			}
		}
		if err == nil && workspace != files && len(last.Exclude) > 0 {
			folders.Borrowed, err = s.family.borrowed(e, last, files)
		}
	}
	e.Host.Fork, e.Host.Scratch = &folders, e.inState(workspace)
	return workspace, err
}

// forkHistory returns the checkpoints of all of a kept fork's files, oldest first.
func (e *Engine) forkHistory(id string) ([]checkpoint.Checkpoint, error) {
	saved, err := e.store.List(e.keptWorkspace(id))
	return slices.DeleteFunc(saved, func(cp checkpoint.Checkpoint) bool { return len(cp.Only) > 0 }), err
}

// isFolder reports whether there is one at this very path, and not through a link.
func isFolder(name string) bool {
	resolved, err := view.Workspace("/", name)
	return err == nil && resolved == name
}

// unfold puts all of a checkpoint's files in place of an empty folder, or none.
func (s *Sandbox) unfold(ctx context.Context, p policy.Policy, cp *checkpoint.Checkpoint, dir string) error {
	aside := dir + ".new"
	if err := cmp.Or(lease.RemoveAll(aside), os.Mkdir(aside, 0o700)); err != nil {
		return err
	}
	if _, _, err := s.writeOut(ctx, p, cp, aside); err != nil {
		return err
	}
	return cmp.Or(os.RemoveAll(dir), os.Rename(aside, dir))
}

// borrowed returns the paths that a checkpoint excluded, and that both the real workspace and a fork's files have.
func (f *family) borrowed(e *Engine, cp *checkpoint.Checkpoint, files string) (paths []string, err error) {
	roots, err := e.roots(cp)
	if err != nil {
		return nil, err
	}
	_, gaps, err := e.store.Loader().DiffWithGaps(nil, roots[0])
	own := &family{workspace: files}
	for _, gap := range gaps {
		if kind := f.excludedKind(gap.Path); isExcluded(gap.New) && kind != 0 && kind == own.excludedKind(gap.Path) && len(paths) < maxBorrowed {
			paths = append(paths, gap.Path)
		}
	}
	return paths, err
}

// disinherit takes a closed fork out of its family, which would otherwise merge what it had
// when it closed.
func (e *Engine) disinherit(id string) {
	for _, known := range e.kindred.byName.Range {
		f := known.(*family)
		f.mu.Lock()
		if r := f.relatives[id]; r != nil && r.last != nil {
			delete(f.relatives, id)
			f.departed = slices.DeleteFunc(f.departed, func(other *relative) bool { return other == r })
			_ = f.write() // or its next change does
		}
		f.mu.Unlock()
	}
}
