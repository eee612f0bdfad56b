package main

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt"
)

// Where a sandbox's files are.
const (
	folderBox = iota
	scratchBox
	forkBox
)

// none is the value of the session's variable x while it has none.
const none = "None"

// box is a named sandbox, and all that it must hold.
type box struct {
	*slot
	model
	sb    *redoubt.Sandbox
	title string
	kind  int
	// before has the files as the last call that could write found them, which is all that a fork that dies is sure to keep.
	before files
	saved  []checkpoint

	job      *redoubt.Job
	jobBegan time.Time

	// x has the values that the variable may have. It may also be lost, to a kill since xSeen.
	x     []string
	xSeen time.Time
	// alive is when it was last seen to run, and suspect says that it may not.
	alive   time.Time
	suspect bool
}

// checkpoint is one that was acknowledged.
type checkpoint struct {
	id      string
	files   files
	x       []string
	durable bool
}

func (s *slot) newBox(kind int, holds files) *box {
	b := &box{slot: s, title: s.mark(), kind: kind, before: holds, x: []string{none}, xSeen: time.Now(), alive: time.Now()}
	b.reset(holds)
	return b
}

// call makes one try, and judges its error.
func (b *box) call(what string, try func(context.Context) error) (done, excused bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	began := time.Now()
	b.busy.Store(true)
	err := try(ctx)
	if b.busy.Store(false); err == nil {
		return true, false
	}
	b.suspect = true
	return false, b.excuse(b.title+": "+what, err, began, b.alive)
}

// once is call, on a sandbox that runs.
func (b *box) once(what string, try func(context.Context) error) (done, excused bool) {
	if b.suspect {
		if done, excused := b.call("start", b.start); !done {
			return false, excused
		}
	}
	return b.call(what, try)
}

func (b *box) insist(what string, try func(context.Context) error) bool {
	return b.persist(b.title+": "+what, func() (bool, bool) { return b.once(what, try) })
}

// start starts it unless it runs, and allows for what its death may have lost.
func (b *box) start(ctx context.Context) error {
	began := time.Now()
	status, err := b.sb.Status(ctx)
	if err != nil {
		return err
	}
	if status.State == "error" && !b.guestKilled.since(b.alive) {
		b.report.fail("%s died, and nobody killed it: %s", b.title, status.Reason)
	}
	if b.kind == forkBox && b.guestKilled.since(b.alive) {
		b.doubtAll(b.before)
	}
	if status.State != "running" {
		b.job = nil
		b.heed(status)
	}
	if _, err = b.sb.Resume(ctx); err == nil {
		b.alive, b.suspect = began, false
	}
	return err
}

// heed allows for variables that a stop could not save on a full disk, provided that it said so.
func (b *box) heed(status redoubt.Status) {
	if slices.ContainsFunc(status.Warnings, saysFull) {
		b.x = append(b.x, none)
	}
}

func (s *slot) create(inFolder files) *box {
	b := s.newBox(scratchBox, files{})
	o := redoubt.CreateOptions{Name: b.title, TTL: s.length + time.Hour} // should the supervisor be killed
	if o.ReadOnly = []string{s.badge()}; s.rand.IntN(3) > 0 {
		b.kind, o.Workspace = folderBox, s.folder()
		b.reset(inFolder)
	}
	if !s.persist(b.title+": create", func() (bool, bool) {
		return b.call("create", func(ctx context.Context) (err error) {
			b.sb, err = s.client.GetOrCreate(ctx, o)
			return err
		})
	}) {
		return nil
	}
	s.ledger.expect("sandbox.created", b.sb.Info().ID)
	s.report.count("sandboxes created")
	return b
}

// fork returns nil if it failed, and then leaves none behind.
func (b *box) fork() *box {
	if !b.look("before a fork") {
		return nil
	}
	f := b.newBox(forkBox, b.files)
	f.x, f.xSeen = slices.Clone(b.x), b.xSeen
	params := map[string]any{"name": f.title, "separate": b.rand.IntN(4) == 0}
	made, _ := b.once("fork", func(ctx context.Context) error { return b.sb.Call(ctx, "sandbox.fork", params, nil) })
	b.persist(f.title+": find", func() (bool, bool) {
		return f.call("find", func(ctx context.Context) (err error) {
			if f.sb, err = b.client.Get(ctx, f.title); !made && errors.Is(err, redoubt.ErrNotFound) {
				return nil
			}
			return err
		})
	})
	if f.sb == nil {
		return nil
	} else if !made {
		f.destroy()
		return nil
	}
	b.ledger.expect("sandbox.created", f.sb.Info().ID)
	b.report.count("forks")
	f.look("as a new fork")
	return f
}

// look compares all its files with the model.
func (b *box) look(when string) (looked bool) {
	var found files
	if !b.insist("download", func(ctx context.Context) (err error) {
		var archive bytes.Buffer
		if _, err = b.sb.Files().DownloadTar(ctx, ".", &archive); err == nil {
			found, err = readTar(&archive)
		}
		return err
	}) {
		return false
	}
	b.report.count("workspaces compared")
	if err := b.settle(found); err != nil {
		b.report.fail("%s has the wrong files %s: %v", b.title, when, err)
	}
	return true
}

// restore goes to a checkpoint, whatever stands in the way, and compares.
func (b *box) restore(cp checkpoint) {
	var restored redoubt.Restored
	began, tries := time.Now(), 0
	if !b.insist("restore "+cp.id, func(ctx context.Context) (err error) {
		tries++
		restored, err = b.sb.Restore(ctx, cp.id, nil)
		return err
	}) {
		b.doubtAll(cp.files)
		return
	}
	b.ledger.expect("restore.finished", cp.id)
	b.report.count("restores")
	b.reset(cp.files)
	b.before = maps.Clone(cp.files)
	b.look("after the restore of " + cp.id)

	source := redoubt.MemoryNone
	if len(restored.Sessions) > 0 {
		source = restored.Sessions[0].Source
	}
	switch source {
	case redoubt.MemoryLive, redoubt.MemorySaved:
		b.x, b.xSeen = slices.Clone(cp.x), began
		b.report.count("sessions restored: " + source)
	case redoubt.MemoryEnded:
		b.x = []string{none}
	default:
		if tries > 1 {
			b.x = slices.Concat(b.x, cp.x, []string{none})
		}
	}
	if cp.durable && source != redoubt.MemoryLive && source != redoubt.MemorySaved && !b.killedSince(began) {
		b.report.fail("%s: the durable checkpoint %s came back without its variables: %+v", b.title, cp.id, restored.Sessions)
	}
}

func (b *box) killedSince(t time.Time) bool {
	return b.guestKilled.since(t) || b.interpreterKilled.since(t)
}

// spend proves its oldest checkpoint, and only then lets that be dropped.
func (b *box) spend() {
	b.restore(b.saved[0])
	b.ledger.spend(b.saved[0].id)
	b.report.count("checkpoints restored at the end of their life")
	b.saved = b.saved[1:]
}

func (b *box) retire() {
	for len(b.saved) > 0 {
		b.spend()
	}
	b.look("at its end")
	b.destroy()
}

func (b *box) destroy() {
	tries := 0
	b.persist(b.title+": destroy", func() (bool, bool) {
		return b.call("destroy", func(ctx context.Context) error {
			err := b.sb.Destroy(ctx, false)
			if tries++; tries > 1 && errors.Is(err, redoubt.ErrNotFound) {
				return nil
			}
			return err
		})
	})
	b.ledger.expect("sandbox.destroyed", b.sb.Info().ID)
	_ = b.sb.Close() // it only lets go
}
