package python

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const maxCode = 16 << 20

var errTimedOut = errors.New("timed out")

// Run implements wire.RunCell. The timeout bounds the wait for the session's turn, and then the cell.
func (s *Sessions) Run(p wire.CellParams, stream *wire.Stream) (cell wire.Cell, err error) {
	if len(p.Code) > maxCode {
		return cell, fault.New(fault.TooLarge, "the cell has %d bytes; the limit is %d", len(p.Code), maxCode).
			WithHint("send data as a variable or a file")
	}
	patience, cancel := within(stream.Context(), p.Timeout())
	defer cancel()
	t, err := s.take(stream.Context(), patience, p.Session)
	if errors.Is(err, errTimedOut) || fault.Is(err, fault.Cancelled) {
		cell.Error = &wire.CellError{Type: "KeyboardInterrupt", Message: stopped(&cell, err) + " before its turn came, and did not run"}
		return cell, nil
	} else if err != nil {
		return cell, err
	}
	defer t.release()
	s.mu.Lock()
	t.cells++
	cell.Cell = t.cells
	s.mu.Unlock()

	limit := cmp.Or(p.MaxOutput, wire.DefaultOutput)
	stdout, stderr := capture.New(limit), capture.New(limit)
	var recent wire.Recent
	defer recent.SendGlimpses(stream)()
	var to *wire.Stream
	if p.Stream {
		to = stream
	}
	t.kernel.output.attach(relay{wire.Stdout, stdout, &recent, to}, relay{wire.Stderr, stderr, &recent, to})
	started := time.Now()
	t.run(p, &cell)
	cell.DurationMS = float64(time.Since(started).Microseconds()) / 1000
	shell.ReportOutput(&cell.Report, stdout, stderr)
	cell.Background = wire.Text(t.background.take())
	cell.StateLost, t.lost = t.lost, false
	return cell, nil
}

func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, timeout, errTimedOut)
}

// run leaves the output detached.
func (t *turn) run(p wire.CellParams, cell *wire.Cell) {
	ctx, cancel := within(t.ctx, p.Timeout())
	defer cancel()
	k, channel := t.kernel, t.kernel.channel()
	ctx, stop := k.guard(ctx)
	defer stop()
	watch := k.watch(ctx)
	request := append(binary.BigEndian.AppendUint32(nil, uint32(cell.Cell)), 0)
	if p.Plain {
		request[4] = 1
	}
	err := channel.Send(kindCell, append(request, p.Code...))
	if err == nil {
		err = readCell(channel, cell)
	}
	interrupted, killed := watch.finish()
	why := ""
	if interrupted {
		why = stopped(cell, context.Cause(ctx))
	}
	if err == nil && !killed {
		k.output.detach()
		if len(watch.children()) > 0 {
			// So that what they write from now on is not taken for a later cell's.
			err = k.renewOutput()
		}
	}
	if err != nil || killed {
		how := t.death(err, killed, &cell.Report)
		if interrupted {
			how = why + ", and " + how
		}
		cell.Value, cell.Error = nil, &wire.CellError{Type: "SessionLost", Message: how}
		return
	}
	k.Report(&cell.Report)
	if interrupted && cell.Error != nil && cell.Error.Type == "KeyboardInterrupt" {
		cell.Error.Message = why + "; the session's variables are kept"
	}
}

// stopped notes in the cell what stopped it, and says so.
func stopped(cell *wire.Cell, cause error) string {
	if cell.TimedOut = errors.Is(cause, errTimedOut); cell.TimedOut {
		return "the cell timed out"
	}
	if cell.Interrupted = true; errors.Is(cause, errStuck) {
		return errStuck.Error()
	}
	return "the cell was interrupted"
}

// death buries the kernel after a call that failed with err, and explains.
func (t *turn) death(err error, killed bool, report *wire.Report) string {
	how := t.bury(report)
	switch {
	case errors.Is(context.Cause(t.ctx), errReplaced):
		return "the interpreter was replaced by a restore"
	case killed:
		how = fmt.Sprintf("was killed, as it had not stopped after %v", interruptions*interruptGrace)
	case errors.Is(err, errGarbled):
		how = fmt.Sprintf("was ended, as %v", err)
	}
	return "the interpreter " + how + "; the session's variables are lost"
}
