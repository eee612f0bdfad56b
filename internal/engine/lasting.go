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

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tools"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxNotes bounds the notes that wait for a call to carry them. The log has every alarm.
const maxNotes = 500

// OpenOptions is what a lasting sandbox needs beside its policy.
type OpenOptions struct {
	// ID, if set, is what it is called in place of its run's number, and marks its events in the log.
	ID string
	// Kept, if set, is its ID, and makes it outlive this process: see Attach. Its folder
	// and its history stay when it closes, and the next Open with that id has them again.
	Kept string
	// ForkID names each fork, or refuses it. A sandbox that is kept needs it, and its forks are kept too.
	ForkID func(context.Context) (string, error)
	// Scratch gives it a workspace of its own in place of the policy's, which goes when it closes.
	Scratch bool
	// Timeout is for commands and cells that name none. Zero means none.
	Timeout time.Duration
	// Python, CallerPython and Imports are as in view.PythonRequest.
	Python, CallerPython string
	Imports              []string
	// Forked is handed each fork, of this sandbox or of those, and must close it. If it is nil, there are none.
	Forked func(*Sandbox)
	// FindFork, if set, finds a kept sandbox's own fork that has left its family, as one of the two was
	// started again. It returns nil for one that is stopped, and a fault.NotFound for any other sandbox.
	FindFork func(ctx context.Context, parent, id string) (*Sandbox, error)

	// Died is for Resume, and says that it was not stopped.
	Died bool

	apart  bool                   // it was a fork, and is started again
	copyOf *checkpoint.Checkpoint // what it is a fork of, if it has no parent
}

// Sandbox is a sandbox that lasts until it is closed or, unless it is kept, its process dies. Its
// calls may come from any number of goroutines.
type Sandbox struct {
	// engine is its own, and shares only the database: what that has to say is for this sandbox's user.
	engine   *Engine
	box      *sandbox
	record   *run
	options  OpenOptions
	packages *packages.Folder
	scratch  *lease.Folder // or nil
	kept     *kept         // or nil
	secrets  secrets
	home     string // the local folder that its workspace was filled from, if it is apart
	// unreturned is what Close has said of work that it left behind there.
	unreturned []string

	life     context.Context // ends as it starts to close
	end      context.CancelCauseFunc
	running  sync.WaitGroup // its calls
	sweeping sync.WaitGroup
	closing  func() error

	// turn is held to save, restore or review the workspace.
	turn chan struct{}
	history
	memory
	kinship
	mending

	pinsMu sync.Mutex
	pins   []string // see repin

	mu        sync.Mutex // guards the rest
	calls     int64
	active    map[int64]*activeCall
	attempts  map[string]*attempt // those that are open
	concluded []string            // the last that their clients ended
	restoring chan struct{}       // not nil while new calls must wait
	notes     []wire.Note
	jobs      []jobUsage
	tools     *tools.Box // once one has been used
}

// Open starts a lasting sandbox, once any interrupted restore of its workspace is finished.
func (e *Engine) Open(ctx context.Context, p policy.Policy, o OpenOptions) (*Sandbox, error) {
	if err := e.openLog(); err != nil {
		return nil, err
	}
	f := &family{members: 1, lasting: !o.Scratch}
	if o.Kept != "" {
		if err := e.makeKept(f); err != nil {
			return nil, err
		}
	}
	s := e.newSandbox(o, f)
	if err := s.launch(s.open(ctx, p, o)); err != nil {
		return nil, err
	}
	return s, nil
}

// newSandbox returns one that counts as a member of the family, and must be launched.
func (e *Engine) newSandbox(o OpenOptions, f *family) *Sandbox {
	o.ID = cmp.Or(o.Kept, o.ID)
	s := &Sandbox{options: o, turn: make(chan struct{}, 1), active: map[int64]*activeCall{}, attempts: map[string]*attempt{}}
	s.family, s.merged = f, map[string]merged{}
	s.engine = &Engine{Config: e.Config, db: e.db.For(o.ID), store: f.store}
	s.engine.Progress = nil
	s.engine.Notify = func(text string) { s.note(wire.NoteInfo, text) }
	s.engine.Alarm = func(a Alarm) { s.note(wire.NoteAlarm, "the sandbox "+a.Advice()) }
	s.life, s.end = context.WithCancelCause(context.Background())
	s.secrets.changed = func(given []string) { s.jot(func(p *progress) { p.Given = given }) }
	s.closing = sync.OnceValue(s.close)
	return s
}

// launch ends the opening, which failed if there is an error.
func (s *Sandbox) launch(err error) error {
	if err != nil {
		s.end(err)
		return errors.Join(err, s.discard())
	}
	if err := s.entrust(); err != nil {
		return errors.Join(err, s.Close())
	}
	if s.relative == nil {
		s.sweeping.Go(func() { s.engine.Sweep(context.Background()) })
	}
	s.watch()
	return nil
}

// watch closes the sandbox if its guest is lost for good.
func (s *Sandbox) watch() {
	s.sweeping.Go(s.followApps)
	if s.kept == nil || s.box.tether() != nil {
		s.sweeping.Go(s.attend)
	}
	if s.box.tether() != nil {
		first := s.newLine()
		go func() { s.keepMending(first); _ = s.Close() }()
		return
	}
	go func() {
		select {
		case <-s.life.Done():
		case <-s.box.Conn().Lost():
			_ = s.Close() // its owner's Close has the same result
		}
	}()
}

func (s *Sandbox) open(ctx context.Context, p policy.Policy, o OpenOptions) (err error) {
	e := s.engine
	apart := goesApart(p) || o.apart && p.Container.Used()
	if err := s.makeFolders(o.Scratch || apart); err != nil {
		return err
	}
	if p.File != "" && !filepath.IsAbs(p.File) {
		p.File = filepath.Join(e.Host.Cwd, p.File)
	}
	if apart {
		return s.openApart(ctx, p, o)
	}
	if o.apart {
		if p.Workspace, err = s.setApart(ctx, p); err != nil {
			return err
		}
	} else if o.Scratch {
		if p.Workspace, err = s.makeScratch(); err != nil {
			return fmt.Errorf("make a scratch workspace: %w", err)
		}
	}
	// Calls start in the workspace, wherever in it the caller happens to be.
	if p.Workspace, err = e.Workspace(p); err != nil {
		return err
	}
	e.Host.Cwd, e.Host.Lasting = p.Workspace, true
	e.Host.Python = s.pythonRequest()
	box, held, err := e.enter(ctx, p, entry{kept: s.kept.guestFolder()})
	if err != nil {
		return err
	}
	defer held.release()
	if s.box, s.family.workspace = box, box.workspace; o.apart {
		box.workspace = scratchWorkspace(s.scratch)
	}
	box.announce()
	return s.furnish(ctx)
}

func (s *Sandbox) pythonRequest() *view.PythonRequest {
	return &view.PythonRequest{Named: s.options.Python, Caller: s.options.CallerPython, Imports: s.options.Imports, Packages: s.packages.Path()}
}

// configure tells a lasting sandbox's guest how to start commands.
func (s *sandbox) configure(ctx context.Context, env policy.Environ) error {
	_, err := wire.Configure.Do(ctx, s.Conn(), wire.Settings{
		Env: env.Pairs(), Workspace: wire.Text(s.View().Workspace), Python: wire.Text(s.View().Python.Executable),
	})
	return s.Explain(err)
}

// furnish makes a guest ready for calls, and records that.
func (s *Sandbox) furnish(ctx context.Context) error {
	e, box, p := s.engine, s.box, s.box.policy
	env, err := box.connect()
	if err != nil {
		return err
	}
	env = unattended(env, p)
	if err := box.configure(ctx, env); err != nil {
		return err
	}
	// To the rest of Redoubt it is one long run without checkpoints, and so counts as live.
	s.record = &run{
		sandbox: box, env: env, redactor: p.Redactor(e.Host.Env), lasting: true,
		setup: Setup{Python: wire.Text(box.View().Python.Executable), Timeout: s.options.Timeout},
		change: &change{workspace: box.workspace, kind: KindRun, detail: detail{
			Argv: []string{"sandbox"}, Writable: box.View().WritableElsewhere(), Guest: wire.Text(s.kept.guestFolder()),
		}},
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

func (s *Sandbox) id() string { return cmp.Or(s.options.ID, strconv.FormatInt(s.record.id, 10)) }

// Done is closed once it takes no more calls: it is being closed or detached, or its guest is lost.
func (s *Sandbox) Done() <-chan struct{} { return s.life.Done() }

// Describe says what was opened.
func (s *Sandbox) Describe() wire.Opened {
	enforced, _ := json.Marshal(s.box.Enforced()) // it holds only strings and numbers
	return wire.Opened{
		ID: s.id(), Workspace: wire.Text(s.family.workspace), Scratch: s.scratch != nil && s.home == "",
		Python: wire.Text(s.box.View().Python.Executable), Enforced: enforced,
		Writable: append(wire.Texts{s.family.workspace}, s.box.View().WritableElsewhere()...),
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

// Ended returns why the sandbox takes no more calls, or nil.
func (s *Sandbox) Ended() error {
	select {
	case <-s.Done():
	case <-s.box.Conn().Lost():
		if s.box.tether() != nil && s.life.Err() == nil {
			return nil // it is being mended
		}
		<-s.Done() // which follows at once
	default:
		return nil
	}
	return context.Cause(s.life)
}
