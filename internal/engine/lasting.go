package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxNotes bounds the notes that wait for a call to carry them. The log has every alarm.
	maxNotes = 500
	// callPatience is how long Close waits for calls to end. One may be stuck on its client.
	callPatience = 2 * time.Second
)

// OpenOptions is what a lasting sandbox needs beside its policy.
type OpenOptions struct {
	// Scratch gives it a workspace of its own in place of the policy's, which goes when it closes.
	Scratch bool
	// Timeout is for commands and cells that name none. Zero means none.
	Timeout time.Duration
	// Python and CallerPython are as in view.PythonRequest.
	Python, CallerPython string
}

// Sandbox is a sandbox that lasts until it is closed, or its process dies. Its
// calls may come from any number of goroutines.
type Sandbox struct {
	// engine is its own, and shares only the database: what that has to say is for this sandbox's user.
	engine   *Engine
	box      *sandbox
	record   *run
	timeout  time.Duration
	packages *packages.Folder
	scratch  *lease.Folder // or nil
	secrets  secrets

	life    context.Context // ends as it starts to close
	end     context.CancelCauseFunc
	running sync.WaitGroup // its calls
	swept   chan struct{}
	closing func() error

	// turn is held to save, restore or review the workspace.
	turn chan struct{}
	history
	memory

	mu        sync.Mutex // guards the rest
	calls     int64
	active    map[int64]*activeCall
	restoring chan struct{} // not nil while new calls must wait
	notes     []wire.Note
	jobs      []jobUsage
}

// Open starts a lasting sandbox, once any interrupted restore of its workspace is finished.
func (e *Engine) Open(ctx context.Context, p policy.Policy, o OpenOptions) (*Sandbox, error) {
	if err := e.openLog(); err != nil {
		return nil, err
	}
	s := &Sandbox{timeout: o.Timeout, turn: make(chan struct{}, 1), swept: make(chan struct{}), active: map[int64]*activeCall{}}
	s.engine = &Engine{Config: e.Config, db: e.db}
	s.engine.Progress = nil
	s.engine.Notify = func(text string) { s.note(wire.NoteInfo, text) }
	s.engine.Alarm = func(a Alarm) { s.note(wire.NoteAlarm, "the sandbox "+a.Advice()) }
	s.life, s.end = context.WithCancelCause(context.Background())
	s.closing = sync.OnceValue(s.close)
	if err := s.open(ctx, p, o); err != nil {
		s.end(err)
		return nil, errors.Join(err, s.discard())
	}
	go func() {
		defer close(s.swept)
		s.engine.Sweep(context.Background())
	}()
	go func() {
		select {
		case <-s.life.Done():
		case <-s.box.Conn().Lost():
			_ = s.Close() // its owner's Close has the same result
		}
	}()
	return s, nil
}

func (s *Sandbox) open(ctx context.Context, p policy.Policy, o OpenOptions) (err error) {
	e := s.engine
	if o.Scratch {
		if p.Workspace, err = s.makeScratch(); err != nil {
			return fmt.Errorf("make a scratch workspace: %w", err)
		}
	}
	// Calls start in the workspace, wherever in it the caller happens to be.
	if p.File != "" && !filepath.IsAbs(p.File) {
		p.File = filepath.Join(e.Host.Cwd, p.File)
	}
	if p.Workspace, err = e.Workspace(p); err != nil {
		return err
	}
	e.Host.Cwd, e.Host.Lasting = p.Workspace, true
	if s.packages, err = packages.Open(e.StateDir); err != nil {
		return err
	}
	e.Host.Python = &view.PythonRequest{Named: o.Python, Caller: o.CallerPython, Packages: s.packages.Path()}
	box, held, err := e.enter(ctx, p, entry{})
	if err != nil {
		return err
	}
	defer held.release()
	s.box = box
	box.announce()
	env, err := box.connect()
	if err != nil {
		return err
	}
	env = unattended(env, p)
	if _, err := wire.Configure.Do(ctx, box.Conn(), wire.Settings{
		Env: env.Pairs(), Workspace: wire.Text(box.workspace), Python: wire.Text(box.View().Python.Executable),
	}); err != nil {
		return box.Explain(err)
	}
	// To the rest of Redoubt it is one long run without checkpoints, and so counts as live.
	s.record = &run{
		sandbox: box, env: env, redactor: p.Redactor(e.Host.Env), lasting: true,
		change: &change{workspace: box.workspace, kind: KindRun, detail: detail{Argv: []string{"sandbox"}, Writable: box.View().WritableElsewhere()}},
	}
	if err = e.db.Write(eventlog.Logged, s.record.open); err == nil {
		box.net.follow(s.record)
	}
	return err
}

// unattended keeps programs from waiting for a person, unless the policy names the variable.
func unattended(env policy.Environ, p policy.Policy) policy.Environ {
	for name, value := range map[string]string{
		"PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat",
		"EDITOR": "true", "VISUAL": "true", "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true",
		"GIT_TERMINAL_PROMPT": "0",
	} {
		if !slices.ContainsFunc(p.Env, func(entry string) bool { return entry == name || strings.HasPrefix(entry, name+"=") }) {
			env[name] = value
		}
	}
	return env
}

// Describe says what was opened.
func (s *Sandbox) Describe() wire.Opened {
	enforced, _ := json.Marshal(s.box.Enforced()) // it holds only strings and numbers
	return wire.Opened{
		ID: strconv.FormatInt(s.record.id, 10), Workspace: wire.Text(s.box.workspace), Scratch: s.scratch != nil,
		Python: wire.Text(s.box.View().Python.Executable), Enforced: enforced,
		Writable: append(wire.Texts{s.box.workspace}, s.box.View().WritableElsewhere()...),
	}
}

func (s *Sandbox) note(level, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.notes) < maxNotes {
		s.notes = append(s.notes, wire.Note{Level: level, Message: printable.Line(text)})
	}
}

// Notes returns what the user should know and has not been told, fit to print.
// A face asks after Open, Close and each call.
func (s *Sandbox) Notes() (notes []wire.Note) {
	s.mu.Lock()
	defer s.mu.Unlock()
	notes, s.notes = s.notes, nil
	return notes
}

// Close ends the calls, looks over what the sandbox wrote, and kills it. A
// second Close waits for the first.
func (s *Sandbox) Close() error { return s.closing() }

func (s *Sandbox) close() error {
	closed, lost := SandboxClosed{Sandbox: s.record.id}, false
	select {
	case <-s.box.Conn().Lost():
		closed.Error, lost = s.record.redactor.Replace(s.box.Explain(wire.ErrLost).Error()), true
	default:
	}
	s.mu.Lock()
	s.end(fault.New(fault.Closed, "%s", cmp.Or(closed.Error, "the sandbox is closed")).WithHint("open another"))
	for _, call := range s.active {
		call.cancel(context.Cause(s.life))
	}
	closed.Calls = s.calls
	s.mu.Unlock()
	ended := make(chan struct{})
	go func() { s.running.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(callPatience):
	}

	s.turn <- struct{}{} // for good: a restore in progress is never cut short
	<-s.swept
	s.box.net.close()
	e := s.engine
	return errors.Join(
		s.lastLook(lost),
		e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
			_, err := tx.Append(s.box.workspace, EventSandboxClosed, closed)
			return cmp.Or(err, s.record.remove(tx))
		}),
		s.discard(),
	)
}

// lastLook stops everything for good, and raises the last alarms.
func (s *Sandbox) lastLook(lost bool) error {
	ctx, box := context.Background(), s.box
	if !lost {
		// Never resumed: the guest is killed with everything in it still stopped.
		patience := time.AfterFunc(overdue, func() { _ = s.box.Close() })
		_, err := s.pause(ctx)
		lost = !patience.Stop() || err != nil
	}
	if s.scratch != nil {
		return nil // nothing on the host will ever act on its files
	}
	if lost {
		_ = box.Close()
		var err error
		if box, err = s.engine.start(ctx, box.policy, true); err != nil {
			return fmt.Errorf("look for new hooks: %w", err)
		}
		defer box.Close()
	}
	_, err := box.review(ctx, s.record.id, s.box.View().Appeared(), s.reported...)
	if s.reviewed != nil && err == nil {
		err = s.tidy(ctx)
	}
	return err
}

// discard lets go of all that open took.
func (s *Sandbox) discard() (err error) {
	if s.box != nil {
		err = s.box.Close()
	}
	if s.record != nil && s.record.live.file != nil {
		s.record.live.discard()
	}
	if s.packages != nil {
		err = errors.Join(err, s.packages.Close())
	}
	if s.scratch != nil {
		err = errors.Join(err, s.engine.removeScratch(context.Background(), s.scratch))
	}
	if s.engine.store != nil {
		err = errors.Join(err, s.engine.store.Close())
	}
	return err
}
