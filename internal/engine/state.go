package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxPatch bounds the text of a diff, in bytes.
const maxPatch = 4 << 20

func (s *Sandbox) takeTurn(ctx context.Context) (release func(), err error) {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := s.engine.openStore(); err != nil {
		<-s.turn
		return nil, err
	}
	return func() { <-s.turn }, nil
}

// pause stops every process and file call in the sandbox.
func (s *Sandbox) pause(ctx context.Context) (resume func() error, err error) {
	// The end of ctx must not resume: the caller may be in the middle of a restore.
	call, err := wire.Pause.Start(context.WithoutCancel(ctx), s.box.Conn(), struct{}{})
	if err != nil {
		return nil, err
	}
	paused := errors.New("paused")
	if _, err = call.Wait(func(wire.Kind, []byte) error { return paused }); !errors.Is(err, paused) {
		call.Close()
		return nil, cmp.Or(err, wire.Unexpected(wire.Result))
	}
	return func() error {
		defer call.Close()
		_ = call.Send(wire.End, nil) // Wait meets any error too
		_, err := call.Wait(nil)
		return err
	}, nil
}

// snapshot saves the workspace at one instant, and looks over what is new. The caller has the turn.
func (s *Sandbox) snapshot(ctx context.Context, label string, auto bool) (*checkpoint.Checkpoint, error) {
	e, box := s.engine, s.box
	held, _, err := e.settle(ctx, box.policy, box.workspace, syscall.LOCK_SH, entry{})
	if err != nil {
		return nil, err
	}
	defer held.release()
	resume, err := s.pause(ctx)
	if err != nil {
		return nil, err
	}
	// First what needs no checkpoint: a command could make that fail on purpose.
	s.review(ctx, box.View().Appeared())
	cp, err := box.saveWith(ctx, checkpoint.SaveOptions{Label: label, Auto: auto, Scan: box.scope})
	if err = cmp.Or(err, resume()); err != nil {
		return nil, err
	}
	if s.reviewed != nil {
		if changes, err := e.compare(ctx, s.reviewed, cp); err == nil { // somebody may have dropped it
			s.review(ctx, box.suspects(changes))
		}
	}
	if !auto {
		s.reviewed = cp
	}
	return cp, nil
}

// review raises each alarm once, but a redirect is moved away as often as it comes back.
func (s *Sandbox) review(ctx context.Context, paths []string) {
	reported, err := s.box.review(ctx, s.record.id, paths, s.reported...)
	if err != nil && ctx.Err() == nil {
		s.note(wire.NoteAlarm, err.Error())
	}
	s.reported = append(s.reported, slices.DeleteFunc(reported, func(name string) bool {
		return policy.Within(s.box.workspace+"/.git", name) && slices.Contains([]string{"commondir", "config.worktree"}, path.Base(name))
	})...)
}

// tidy applies retention to the checkpoints that restores have made.
func (s *Sandbox) tidy(ctx context.Context) error {
	held, _, err := s.engine.lockWorkspace(ctx, s.box.workspace, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer held.release()
	return s.engine.tidy(ctx, s.box.policy, s.box.workspace)
}

func describeCheckpoint(cp *checkpoint.Checkpoint) wire.Checkpoint {
	return wire.Checkpoint{
		CheckpointID: cp.ID, ID: cp.ID, Timestamp: cp.Time, Label: cp.Label, Auto: cp.Auto,
		Files: cp.Files, Bytes: cp.Bytes, Skipped: cp.Skipped,
	}
}

func (s *Sandbox) checkpoint(ctx context.Context, p wire.CheckpointParams, _ Streams) (none wire.Checkpoint, err error) {
	if len(p.Label) > maxLabel {
		return none, fault.New(fault.Invalid, "the label has %d bytes", len(p.Label)).WithHint("use at most %d", maxLabel)
	}
	if p.Label == wire.Latest {
		return none, fault.New(fault.Invalid, "%q always means the newest checkpoint", wire.Latest).WithHint("choose another label")
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	cp, err := s.snapshot(ctx, p.Label, false)
	if err != nil {
		return none, err
	}
	return describeCheckpoint(cp), nil
}

func (s *Sandbox) checkpoints(context.Context, struct{}, Streams) (wire.CheckpointList, error) {
	all, err := s.engine.Saved(s.box.policy)
	list := wire.CheckpointList{Checkpoints: []wire.Checkpoint{}}
	for _, cp := range slices.Backward(all) {
		list.Checkpoints = append(list.Checkpoints, describeCheckpoint(&cp))
	}
	return list, err
}

// resolve replaces wire.Latest with an id.
func (s *Sandbox) resolve(ref string) (string, error) {
	if ref != wire.Latest {
		return ref, nil
	}
	all, err := s.engine.store.List(s.box.workspace)
	for _, cp := range slices.Backward(all) {
		if !cp.Auto && len(cp.Only) == 0 {
			return cp.ID, nil
		}
	}
	return "", cmp.Or[error](err, fault.New(fault.NotFound, "this workspace has no checkpoint yet").WithHint("make one first"))
}

// ownPolicy is the policy for looking at this sandbox's files from another. A
// new sandbox would hide a .env file that this one has made, and still can write.
func (s *Sandbox) ownPolicy() policy.Policy {
	p, host := s.box.policy, s.engine.Host
	host.FilesOnly = true
	if now, err := view.Build(p, host); err == nil { // whatever uses the policy meets the error too
		for _, name := range now.HiddenInWorkspace() {
			if !policy.IsGlob(name) && policy.IsEnvFile(path.Base(name)) && !slices.Contains(s.box.scope.Hidden, name) {
				p.Unhide = append(slices.Clip(p.Unhide), "./"+name)
			}
		}
	}
	return p
}

// exclude holds up new calls, and refuses if others are running, unless it is forced.
func (s *Sandbox) exclude(force bool) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var others []string
	for _, call := range s.active {
		if !call.sharesRestore {
			others = append(others, call.Name)
		}
	}
	if len(others) > 0 && !force {
		return nil, fault.New(fault.Conflict, "nothing was restored, because %s is still running", strings.Join(union(others, nil), " and ")).
			WithHint("wait for it or cancel it, or restore with force, which only pauses it")
	}
	restored := make(chan struct{})
	s.restoring = restored
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.restoring = nil
		close(restored)
	}, nil
}

func (s *Sandbox) restore(ctx context.Context, p wire.RestoreParams, _ Streams) (none wire.Restored, err error) {
	if p.CheckpointID == "" {
		return none, fault.New(fault.Invalid, "no checkpoint is named").WithHint("give an id, a label, or %q", wire.Latest)
	}
	paths, err := options.InWorkspace("path", p.Paths, s.box.workspace, s.box.workspace)
	if err != nil {
		return none, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	ref, err := s.resolve(p.CheckpointID)
	if err != nil {
		return none, err
	}
	admit, err := s.exclude(p.Force || p.DryRun)
	if err != nil {
		return none, err
	}
	defer admit()
	resume, err := s.pause(ctx)
	if err != nil {
		return none, err
	}
	// It is another sandbox that restores, as this one's protected files are read-only.
	// And it is never cut short: this one would go on in half a workspace.
	outcome, err := s.engine.Restore(context.WithoutCancel(ctx), s.ownPolicy(), ref, RewindOptions{DryRun: p.DryRun, Paths: paths})
	if err = cmp.Or(err, resume()); err != nil {
		return none, err
	}
	if err := s.tidy(ctx); err != nil && ctx.Err() == nil {
		s.engine.notify("could not thin out old checkpoints: %v", err)
	}
	return s.describeRestore(outcome), nil
}

func (s *Sandbox) describeRestore(o *Outcome) wire.Restored {
	r := wire.Restored{RestoredTo: o.Target, Saved: o.Saved, FilesChanged: len(o.Files)}
	for _, f := range o.Files[:min(len(o.Files), wire.MaxListed)] {
		r.RestoredFiles = append(r.RestoredFiles, string(f.Path))
	}
	self := s.record.String()
	r.Warnings = slices.DeleteFunc(o.Warnings, func(warning string) bool { return strings.HasPrefix(warning, self) })
	if elsewhere := s.record.Writable; len(elsewhere) > 0 {
		r.Warnings = union(r.Warnings, []string{fmt.Sprintf("no checkpoint covers what was written in %s", strings.Join(first(elsewhere, 5), ", "))})
	}
	return r
}

func (s *Sandbox) diff(ctx context.Context, p wire.DiffParams, _ Streams) (none wire.Diff, err error) {
	only, err := options.InWorkspace("path", []string{cmp.Or(string(p.Path), ".")}, s.box.workspace, s.box.workspace)
	if err != nil {
		return none, err
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer release()
	from, err := s.resolve(cmp.Or(p.From, wire.Latest))
	to, toErr := s.resolve(p.To)
	if err = cmp.Or(err, toErr); err != nil {
		return none, err
	}
	if to == "" {
		found, err := s.engine.store.Find(s.box.workspace, from)
		if err != nil {
			return none, err
		}
		present, err := s.snapshot(ctx, "for a diff", true)
		if err != nil {
			return none, err
		}
		from, to = found.ID, present.ID
		// If this fails it is one more automatic checkpoint, for retention to find.
		defer func() {
			_ = s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return s.engine.store.Drop(tx, []string{to}) })
		}()
	}
	d, err := s.engine.Diff(ctx, s.ownPolicy(), from, to)
	if err != nil {
		return none, err
	}
	defer d.Close()
	if only[0] != "." {
		d.leaves = slices.DeleteFunc(d.leaves, func(c tree.Change) bool { return !policy.Patterns(only).Covers(c.Path) })
	}
	return describeDiff(d)
}

func describeDiff(d *Diff) (wire.Diff, error) {
	out := wire.Diff{ChangedFiles: len(d.leaves), HasChanges: len(d.leaves) > 0, Truncated: len(d.leaves) > wire.MaxListed, Files: []wire.DiffFile{}}
	d.leaves = d.leaves[:min(len(d.leaves), wire.MaxListed)]
	stats, err := d.Stat()
	if err != nil {
		return out, err
	}
	for _, f := range stats {
		out.Files = append(out.Files, wire.DiffFile{Path: f.Path, Status: f.Status, Added: f.Added, Removed: f.Removed, Note: f.Note})
	}
	var text patchText
	if err = d.WritePatch(&text, patch.Options{}); errors.Is(err, io.ErrShortWrite) {
		text, out.Truncated, err = text[:bytes.LastIndexByte(text, '\n')+1], true, nil
	}
	out.Diff = wire.Text(text)
	return out, err
}

// patchText takes up to maxPatch bytes.
type patchText []byte

func (t *patchText) Write(data []byte) (int, error) {
	n := min(len(data), maxPatch-len(*t))
	if *t = append(*t, data[:n]...); n < len(data) {
		return n, io.ErrShortWrite
	}
	return n, nil
}
