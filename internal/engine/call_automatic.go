package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A call that can write begins from a checkpoint. It is sent in a form that the guest
// refuses if the workspace has changed since the last, so that most calls pay nothing.

const (
	// After slowSaves automatic checkpoints in a row that each took slowSave, the user is told.
	slowSave  = 250 * time.Millisecond
	slowSaves = 4

	noAutoHint = "open the sandbox with auto_checkpoint off, or set checkpoints.auto to false in the policy file"
)

// beginning is where a call that is owed a checkpoint keeps the id of that.
type beginning struct {
	call       int64
	method     string
	relays     string
	checkpoint string
	failed     bool
}

type beginningKey struct{}

// begins returns a context under which relay checkpoints this call first, if it is owed that.
func (s *Sandbox) begins(ctx context.Context, call int64, p *Primitive) (context.Context, *beginning) {
	b := &beginning{call: call, method: p.Name, relays: p.Name}
	switch p.Name {
	case wire.SignalJob.Name, wire.ResizeJob.Name, wire.InterruptSession.Name, wire.ResetSession.Name, wire.CloseSession.Name:
		return ctx, b // what stops runaway work must never wait for it to be saved
	}
	if p.Effect == wire.Reads || !s.box.policy.Checkpoints.Auto {
		return ctx, b
	}
	return context.WithValue(ctx, beginningKey{}, b), b
}

// beginWith has the call in progress take its automatic checkpoint before it relays another method than its own.
func beginWith(ctx context.Context, method string) {
	if b, _ := ctx.Value(beginningKey{}).(*beginning); b != nil {
		b.relays = method
	}
}

// relay is pass, after an automatic checkpoint if this is the call that a client made. The caller must not have the turn.
func relay[In, Out any](ctx context.Context, s *Sandbox, p wire.Primitive[In, Out], in In, streams Streams, gentle bool) (out Out, err error) {
	err = s.relay(ctx, p.Name, in, &out, streams, gentle)
	return out, err
}

func (s *Sandbox) relay(ctx context.Context, method string, in, out any, streams Streams, gentle bool) (err error) {
	b, _ := ctx.Value(beginningKey{}).(*beginning)
	if b == nil || b.relays != method {
		return s.pass(ctx, method, in, out, streams, gentle)
	}
	asked, from := time.Now(), s.saved.Load()
	if streams.Input != nil { // which cannot be sent twice
		if from, err = s.unchanged(ctx); err != nil {
			return err
		}
	} else if from != nil {
		ifSaved, guarded := wire.IfSaved(from.Root, method, in)
		if err = s.pass(ctx, ifSaved, guarded, out, streams, gentle); !fault.Is(err, wire.Unsaved) {
			b.checkpoint = from.ID
			return err
		}
		from = nil
	}
	if from != nil {
		b.checkpoint = from.ID
	} else if err := s.saveBefore(ctx, b, asked); err != nil {
		return err
	}
	// Not asked again: beside a job that keeps writing, the answer would always be no.
	return s.pass(ctx, method, in, out, streams, gentle)
}

// saveBefore gives a call a checkpoint from no earlier than it was asked. Calls that wait side by side share one.
func (s *Sandbox) saveBefore(ctx context.Context, b *beginning, asked time.Time) error {
	release, err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if s.savedAt.Before(asked) {
		began, first := time.Now(), s.saved.Load() == nil
		cp, err := s.savePresent(ctx, automatic(fmt.Sprintf("before call %d (%s)", b.call, b.method)))
		if err != nil {
			b.failed = true
			return s.withoutCheckpoint(b, err)
		} else if first {
			s.engine.warnUnreadable(cp)
		}
		s.watchPace(time.Since(began), cp.WhyFull)
	}
	b.checkpoint = s.saved.Load().ID
	return nil
}

// withoutCheckpoint refuses a call whose checkpoint failed. Only a removal from a
// workspace that has outgrown its checkpoints goes ahead, as that is the way out.
func (s *Sandbox) withoutCheckpoint(b *beginning, err error) error {
	f, last := fault.From(err), s.lastSaved()
	switch {
	case f.Code != fault.TooLarge && f.Code != fault.NoSpace && f.Code != fault.Damaged:
		return err
	case b.method == wire.CallTool.Name:
		return fault.New(f.Code, "nothing was done, as the workspace must be saved first: %w", err).
			WithHint("no tool can mend that, so tell the user, who can remove files, or else %s", f.Hint)
	case last == nil || f.Code == fault.Damaged:
		return fault.New(f.Code, "nothing was done, as the workspace must be saved first: %w", err).WithHint("%s; or %s", f.Hint, noAutoHint)
	case b.method != wire.RemoveFile.Name:
		return fault.New(f.Code, "nothing was done, as the workspace must be saved first: %w", err).
			WithHint("remove files with %s, which still works; %s; or %s", wire.RemoveFile.Name, f.Hint, noAutoHint)
	}
	s.note(wire.NoteAlarm, "the workspace could not be saved before this removal; checkpoint "+last.ID+" is the last")
	return nil
}

// watchPace tells once of checkpoints that hold up call after call. whyFull is why this one looked at every file, if it did.
func (s *Sandbox) watchPace(took time.Duration, whyFull string) {
	switch {
	case s.slowSaves == slowSaves:
	case took < slowSave:
		s.slowSaves = 0
	default:
		if s.slowSaves++; s.slowSaves == slowSaves {
			if whyFull != "" {
				whyFull = " that looks at every file (" + whyFull + ")"
			}
			s.engine.notify("each call waits about %v for a checkpoint%s; exclude what is large, or %s", took.Round(slowSave/5), whyFull, noAutoHint)
		}
	}
}
