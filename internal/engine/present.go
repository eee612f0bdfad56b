package engine

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// history is what a sandbox knows of its files' past. The turn guards it.
type history struct {
	reviewed *checkpoint.Checkpoint
	reported []string
}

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
