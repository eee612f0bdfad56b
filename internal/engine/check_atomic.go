package engine

import (
	"context"
	"errors"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *Sandbox) runCell(ctx context.Context, p wire.CellParams, streams Streams) (cell wire.Cell, err error) {
	if err := complete(&p.Bounds, s.options.Timeout); err != nil {
		return cell, err
	}
	call := &passage{method: wire.RunCell.Name, session: sessionName(p.Session), writes: true, changesSession: true, atomic: p.Atomic}
	if p.Atomic {
		s.newTransaction(call)
	}
	if _, err := s.join(ctx, call, p.Timeout()); errors.Is(err, errNoTurn) || err != nil && ctx.Err() != nil {
		cell.TimedOut = errors.Is(err, errNoTurn)
		cell.Interrupted = !cell.TimedOut
		cell.Error = &wire.CellError{Type: "KeyboardInterrupt", Message: "the cell was stopped before its turn came, and did not run"}
		return cell, context.Cause(s.life)
	} else if err != nil {
		return cell, err
	}
	defer s.junction.leave(call)
	if !p.Atomic {
		return runBounded(ctx, s, wire.RunCell, p, streams.withInput(false))
	}

	t := call.tx
	defer t.end()
	if err := t.begin(ctx, automatic("before an atomic cell")); err != nil {
		return cell, err
	}
	// If the call itself fails, as when its client hangs up, the cell may have run in part.
	cell, err = runBounded(ctx, s, wire.RunCell, p, streams.withInput(false))
	if err != nil || failureOf(cell) != "" {
		_, refusal := t.rollBack()
		t.report(&cell, refusal)
	}
	if cell.NotRolledBack != "" && (err != nil || ctx.Err() != nil) { // its client may see no result
		s.note(wire.NoteAlarm, "an atomic cell was not rolled back: "+cell.NotRolledBack)
	}
	return cell, err
}

func (t *transaction) report(cell *wire.Cell, refusal error) {
	if refusal != nil {
		cell.NotRolledBack = refusal.Error()
		return
	}
	cell.RolledBack = true
	if e := cell.Error; e != nil && (e.Type == "SessionLost" || cell.TimedOut || cell.Interrupted) {
		e.Message, _, _ = strings.Cut(e.Message, "; the session's variables are ") // kept, or lost: neither is so now
		cell.StateLost = cell.StateLost && e.Type != "SessionLost"
	}
	for _, loss := range t.losses() {
		t.engine.notify("%s", loss)
	}
}
