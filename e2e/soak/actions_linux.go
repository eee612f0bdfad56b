package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt"
)

// maxSaved is how many checkpoints a worker holds on to.
const maxSaved = 4

func (b *box) act() {
	switch n := b.rand.IntN(100); {
	case n < 20:
		b.command()
	case n < 40:
		b.write()
	case n < 45:
		b.remove()
	case n < 68:
		b.cell()
	case n < 76:
		b.toggleJob()
	case n < 88:
		b.checkpoint()
	case n < 93 && len(b.saved) > 0:
		b.restore(b.saved[b.rand.IntN(len(b.saved))])
	case n < 97:
		b.look("in the course of its work")
	default:
		b.stopAndStart()
	}
}

// change makes a call that gives a file new content, or if it fails may leave it as broken. It is in the log under mark, if it has one.
func (b *box) change(figure, mark, name, sum, broken string, try func(context.Context) error) bool {
	if len(b.doubts) > 0 || b.suspect {
		b.look("after a failure")
	}
	done, _ := b.once(figure, try)
	if !done {
		b.doubt(name, broken)
		b.look("after a failure")
		return false
	}
	b.before = maps.Clone(b.files)
	b.set(name, sum)
	if b.report.count(figure); mark != "" {
		b.ledger.expect("call.finished", mark)
	}
	return true
}

func (b *box) write() {
	name, content := somePath(b.rand), someContent(b.rand)
	b.change("file calls", "", name, digest(content), digest(content), func(ctx context.Context) error { return b.sb.Files().Write(ctx, name, content) })
}

func (b *box) remove() {
	if name := somePath(b.rand); b.files[name] != absent {
		b.change("file calls", "", name, absent, absent, func(ctx context.Context) error { return b.sb.Files().Remove(ctx, name) })
	}
}

func (b *box) command() {
	mark := b.mark()
	line, name, sum := someCommand(b.rand, mark)
	b.change("commands", mark, name, sum, anything, func(ctx context.Context) error {
		began := time.Now()
		result, err := b.sb.Run(ctx, redoubt.Shell(line))
		switch {
		case err != nil || result.ExitCode == 0:
			return err
		case saysFull(result.Stderr) && b.disk.full.since(began), result.Interrupted && b.gateway.down.since(began), result.Signal != 0 && b.guestKilled.since(began):
			return errExcused
		}
		return fmt.Errorf("exit status %d: %s", result.ExitCode, result.Stderr)
	})
}

// cell gives x a new value, writes that to a file, and checks the old one.
func (b *box) cell() {
	mark := b.mark()
	code := fmt.Sprintf("was, x = globals().get('x'), %q\nwith open('cell', 'w') as f: f.write(x)\nprint(was)", mark)
	var began time.Time
	var was string
	if !b.change("cells", mark, "cell", digest([]byte(mark)), anything, func(ctx context.Context) error {
		began = time.Now()
		cell, err := b.sb.Python("").Run(ctx, code, nil)
		switch {
		case err != nil:
			return err
		case cell.Exception == nil && !cell.Interrupted:
			was = strings.TrimSpace(cell.Stdout)
			return nil
		case cell.Interrupted && b.gateway.down.since(began), cell.StateLost && b.killedSince(b.xSeen),
			cell.Exception != nil && saysFull(cell.Exception.Message) && b.disk.full.since(began):
			return errExcused
		}
		return fmt.Errorf("it ended with %+v", cell.Exception)
	}) {
		b.x = append(b.x, mark)
		return
	}
	if !slices.Contains(b.x, was) && (was != none || !b.killedSince(b.xSeen)) {
		b.report.fail("%s: x is %q, and not one of %q", b.title, was, b.x)
	}
	b.x, b.xSeen = []string{mark}, began
}

// toggleJob starts one that writes in the workspace and leaves a daemon, or ends the last.
func (b *box) toggleJob() {
	if job := b.job; job != nil {
		b.job = nil
		b.once("end a job", func(ctx context.Context) error {
			if b.guestKilled.since(b.jobBegan) {
				return nil // its number may be another's
			}
			if err := job.Signal(ctx, syscall.SIGKILL); err != nil && !errors.Is(err, redoubt.ErrNotFound) && !errors.Is(err, redoubt.ErrConflict) {
				return err
			}
			_, err := job.Wait(ctx)
			return err
		})
		return
	}
	mark := b.mark()
	line := fmt.Sprintf("setsid sleep 60 & for i in 1 2 3 4 5; do echo %s $i | tee %s; sleep 3; done; wait", mark, noise)
	if done, _ := b.once("start a job", func(ctx context.Context) (err error) {
		b.jobBegan = time.Now()
		b.job, err = b.sb.Start(ctx, redoubt.Shell(line))
		return err
	}); done {
		b.ledger.expect("call.finished", mark)
		b.report.count("jobs")
	}
}

func (b *box) checkpoint() {
	if len(b.saved) == maxSaved {
		b.spend()
	}
	o := redoubt.CheckpointOptions{Label: b.mark(), Durable: b.rand.IntN(4) == 0}
	if len(b.doubts) > 0 || b.suspect {
		b.look("after a failure")
	}
	var made redoubt.Checkpoint
	if done, _ := b.once("checkpoint", func(ctx context.Context) (err error) {
		made, err = b.sb.CheckpointWith(ctx, o)
		return err
	}); !done {
		return
	}
	cp := checkpoint{made.ID, maps.Clone(b.files), slices.Clone(b.x), len(made.Sessions) > 0 && made.Sessions[0].Saved}
	if b.killedSince(b.xSeen) {
		cp.x = append(cp.x, none)
	}
	b.saved, b.before = append(b.saved, cp), cp.files
	b.ledger.expect("checkpoint.saved", made.ID)
	b.ledger.expect("call.finished", o.Label)
	b.report.count("checkpoints acknowledged")
}

func (b *box) stopAndStart() {
	b.job = nil
	if done, _ := b.once("stop", func(ctx context.Context) error {
		status, err := b.sb.Stop(ctx)
		b.heed(status)
		return err
	}); done {
		b.ledger.expect("sandbox.stopped", b.sb.Info().ID)
		b.report.count("stops and starts")
	}
	b.suspect = true
	b.look("after a stop")
}
