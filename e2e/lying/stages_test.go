//go:build linux

package lying

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const nasty = "\x1b]0;title\a\r\nforged\u202e"

// stall makes the host's patience as short as a test's, and waits for the end of the connection.
func stall(g *guest) (any, error) {
	g.conn.Hurry(20 * time.Millisecond)
	<-g.line.ended
	return nil, nil
}

// mangled sends one frame, with its multiplexer's header, as mangle leaves it.
func mangled(mangle func(g *guest, frame []byte) []byte) lie {
	return func(g *guest, s *wire.Stream) (any, error) {
		g.line.mangle.Store(new(func(frame []byte) []byte { return mangle(g, frame) }))
		if _ = s.Send(wire.Result, []byte(marker)); g.line.frozen.Load() {
			return stall(g)
		}
		<-g.line.ended
		return nil, nil
	}
}

// lies can be told in answer to any call. One that is endless has no error of its own on a client's call.
var lies = []struct {
	name    string
	tell    lie
	want    string
	endless bool
}{
	{"silence", func(g *guest, _ *wire.Stream) (any, error) { return stall(g) }, "has not answered", true},
	{"half a frame, and then nothing", mangled(func(g *guest, frame []byte) []byte {
		g.line.frozen.Store(true)
		return frame[:len(frame)-3]
	}), "has not answered", true},
	{"a frame of 4 GiB", mangled(func(_ *guest, frame []byte) []byte {
		copy(frame[len(frame)-len(marker)-4:], "\xff\xff\xff\xff")
		return frame
	}), "a frame of 4294967295 bytes", false},
	{"a ping", mangled(func(*guest, []byte) []byte { return []byte{0, 2, 0, 1, 11: 0} }), "sent a ping", false},
	{"hanging up", func(g *guest, _ *wire.Stream) (any, error) { return nil, g.line.Close() }, "lost the sandbox", false},
	{"a result that is no JSON", answering(json.RawMessage(`{"`)), "malformed message", false},
	{"a huge error", func(*guest, *wire.Stream) (any, error) {
		return nil, &fault.Error{Code: nasty, Message: "it lies" + strings.Repeat(nasty, 20_000), Hint: strings.Repeat(nasty, 20_000)}
	}, "it lies", false},
	{"endless frames", func(_ *guest, s *wire.Stream) (_ any, err error) {
		for err == nil {
			err = s.Send(wire.Step, nil)
		}
		return nil, err
	}, "unexpected frame", false},
}

type act func(*scene, context.Context) error

func calling(method, params string) act {
	return func(s *scene, ctx context.Context) error { return s.call(ctx, method, params) }
}

func inTurn(acts ...act) act {
	return func(s *scene, ctx context.Context) error {
		for _, do := range acts {
			if err := do(s, ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestEachLieAtEachStage(t *testing.T) {
	var (
		nothing    = inTurn()
		opened     = act((*scene).open)
		command    = calling("shell.exec", `{"command":"change"}`)
		changed    = inTurn(opened, command)
		checkpoint = calling("state.checkpoint", `{"label":"memory"}`)
		parked     = inTurn(opened, calling("python.run", `{"code":"1"}`), checkpoint, command)
		restore    = calling("state.restore", `{"checkpoint_id":"good"}`)
		fork       = calling("sandbox.fork", `{"copy":true}`)
		timed      = func(s *scene, _ context.Context) error { s.policy.Limits.Timeout = time.Millisecond; return nil }
		undo       = func(s *scene, ctx context.Context) error {
			_, err := s.engine.Undo(ctx, s.policy, engine.RewindOptions{})
			return err
		}
		// closing gathers what a face would show.
		closing = func(s *scene, _ context.Context) error {
			err := s.sandbox.Close()
			for _, note := range s.sandbox.Notes() {
				err = errors.Join(err, errors.New(note.Message))
			}
			return err
		}
	)
	for _, stage := range []struct {
		name        string
		prepare, do act
		method      string
		spared      int32
		// client is set if it is for the caller to give up.
		client bool
	}{
		{name: "start", prepare: nothing, do: opened, method: wire.Configure.Name},
		{name: "call", prepare: opened, do: calling("fs.list", `{}`), method: wire.ListFiles.Name, client: true},
		{name: "before a call", prepare: opened, do: command, method: wire.Scan.Name},
		{name: "pause", prepare: opened, do: checkpoint, method: wire.Pause.Name},
		{name: "park", prepare: opened, do: checkpoint, method: wire.Park.Name},
		{name: "diff", prepare: changed, do: calling("fs.diff", `{"from":"good"}`), method: wire.Changed.Name},
		{name: "restore", prepare: changed, do: restore, method: wire.Apply.Name},
		{name: "after a restore", prepare: changed, do: restore, method: wire.Scan.Name, spared: 1},
		{name: "resume", prepare: parked, do: calling("state.restore", `{"checkpoint_id":"memory"}`), method: wire.Resume.Name},
		{name: "fork's files", prepare: opened, do: fork, method: wire.Apply.Name},
		{name: "fork's start", prepare: opened, do: fork, method: wire.Configure.Name},
		{name: "close", prepare: changed, do: closing, method: wire.Inspect.Name},
		{name: "run", prepare: timed, do: (*scene).run, method: wire.Exec.Name},
		{name: "after a run", prepare: nothing, do: (*scene).run, method: wire.Scan.Name, spared: 1},
		{name: "undo", prepare: (*scene).run, do: undo, method: wire.Apply.Name},
	} {
		t.Run(stage.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			for _, lie := range lies {
				t.Run(lie.name, func(t *testing.T) {
					s, want := w.newScene(t), lie.want
					expect.OK(t, stage.prepare(s, t.Context()))
					told := w.driver.arm(stage.method, stage.spared, lie.tell).told
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if stage.client && lie.endless {
						want = "" // cancelled, or lost first
						go func() { <-told; cancel() }()
					}
					s.wantError(s.promptly(stage.name, func() error { return stage.do(s, ctx) }), want)
					s.recover()
				})
			}
		})
	}
}

func TestAPauseThatNeverBeginsCanBeCancelled(t *testing.T) {
	s := newWorld(t).newScene(t)
	expect.OK(t, s.open(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	s.driver.arm(wire.Pause.Name, 0, func(_ *guest, stream *wire.Stream) (any, error) {
		cancel()
		<-stream.Context().Done()
		return nil, nil
	})
	s.wantError(s.promptly("the checkpoint", func() error { return s.call(ctx, "state.checkpoint", `{}`) }), "cancelled")
	expect.OK(t, s.call(t.Context(), "state.checkpoint", `{}`))
	s.recover()
}
