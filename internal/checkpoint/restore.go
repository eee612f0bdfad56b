package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// WriteFile writes a saved file's bytes to w. Each chunk is checked before any
// of it is written, so after an error w has had a true prefix of the file.
func (s *Store) WriteFile(w io.Writer, e *tree.Entry) error {
	if !e.Is(tree.File) {
		return errors.New("only a regular file has contents")
	}
	release, err := s.Hold(context.Background())
	if err != nil {
		return err
	}
	defer release()
	r := s.newReader()
	defer r.close()
	return r.chunks(e, func(x tree.Extent, data []byte) error {
		if data == nil {
			_, err := io.CopyN(w, zeros{}, x.Size)
			return err
		}
		_, err := w.Write(data)
		return err
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// Verify reads back everything that the steps would write, and everything that
// they would destroy. If it succeeds, the steps can be both applied and undone.
// It forgets the damaged objects that it meets, so the next save stores them again.
func (s *Store) Verify(ctx context.Context, steps []tree.Step) error {
	release, err := s.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	var objects []object
	for i := range steps {
		objects = appendAtStake(objects, &steps[i])
	}
	slices.SortFunc(objects, byDigest)
	objects = slices.Compact(objects)
	if err := s.locate(objects); err != nil {
		return err
	}
	lost, err := s.scrub(ctx, objects)
	if err != nil || len(lost) == 0 {
		return err
	}
	forgetErr := s.db.Write(eventlog.Durable, func(tx *eventlog.Tx) error {
		if err := s.forget(tx, lost); err != nil {
			return err
		}
		_, err := tx.Append("", EventDamaged, map[string]int{"objects": len(lost)})
		return err
	})
	return errors.Join(blame(steps, lost), forgetErr)
}

// appendAtStake appends the objects that a step writes or destroys.
func appendAtStake(objects []object, step *tree.Step) []object {
	if step.Op == tree.OpAdjust {
		return objects
	}
	if step.Old.Is(tree.File) {
		objects = appendChunks(objects, step.Old)
	} else if step.Old.Is(tree.Dir) {
		objects = append(objects, object{digest: step.Old.Listing})
	}
	if sendsChunks(step) {
		objects = appendChunks(objects, step.New)
	}
	return objects
}

func sendsChunks(step *tree.Step) bool { return step.Op == tree.OpCreate && step.New.Is(tree.File) }

// blame names the first path that the damage affects, and counts the rest.
func blame(steps []tree.Step, lost casualties) error {
	var paths []string
	var cause error
	for i := range steps {
		for _, o := range appendAtStake(nil, &steps[i]) {
			if c, ok := lost[o.digest]; ok {
				if paths = append(paths, steps[i].Path); cause == nil {
					cause = c.err
				}
				break
			}
		}
	}
	const hint = "try again, which saves anew whatever the workspace still has; leave the rest out with --exclude, and run `redoubt fsck`"
	if len(paths) > 1 {
		return fault.New(fault.Damaged, "the saved copies of %q and %d more are damaged: %w", paths[0], len(paths)-1, cause).WithHint(hint)
	}
	return fault.New(fault.Damaged, "the saved copy of %q is damaged: %w", paths[0], cause).WithHint(hint)
}

// Apply has the guest carry out the steps. It can fail part of the way through;
// calling Verify first leaves only the guest's own failures to do that.
func (s *Store) Apply(ctx context.Context, conn *wire.Conn, steps []tree.Step) error {
	return s.ApplyWith(ctx, conn, steps, wire.ApplyParams{})
}

// ApplyWith is Apply with options. It fills in their count of steps.
func (s *Store) ApplyWith(ctx context.Context, conn *wire.Conn, steps []tree.Step, p wire.ApplyParams) error {
	release, err := s.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	p.Steps = len(steps)
	_, err = converse(ctx, conn, wire.Apply, p, func(stream *wire.Stream) error { return s.sendSteps(stream, steps) }, nil)
	return err
}

func (s *Store) sendSteps(stream *wire.Stream, steps []tree.Step) error {
	r := s.newReader()
	defer r.close()
	var encoded []byte
	for i := range steps {
		step := &steps[i]
		encoded = step.Append(encoded[:0])
		err := queue(stream, wire.Step, encoded)
		if err == nil && sendsChunks(step) {
			err = r.chunks(step.New, func(_ tree.Extent, data []byte) error {
				if data == nil {
					return nil
				}
				return queue(stream, wire.Object, data)
			})
		}
		if err != nil {
			return fmt.Errorf("restore %q: %w", step.Path, err)
		}
	}
	return nil
}

func queue(stream *wire.Stream, kind wire.Kind, data []byte) error {
	err := stream.Queue(kind, data)
	if err != nil && len(data) <= wire.MaxFrame {
		return errHungUp
	}
	return err
}
