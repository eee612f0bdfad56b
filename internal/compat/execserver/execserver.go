// Package execserver is redoubt serve --exec-api: the Excel Analysis Agent's execution server,
// as a face of the gateway. Each session is a sandbox of its own. docs/migrating.md describes it.
package execserver

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/pool"
)

const (
	defaultAddress = "127.0.0.1:8765"
	// defaultTimeout leaves time to end the code, and to answer before the client's 120 seconds are over.
	defaultTimeout = 115 * time.Second
	maxPool        = 64
)

// server implements gateway.Face.
type server struct {
	root         string // the app's folder, by its real path
	readable     []string
	python       string
	ttl, timeout time.Duration
	poolSize     int

	log   *slog.Logger
	fleet *fleet.Fleet
	pool  *pool.Pool[*box]
	environment

	life   context.Context // ends as it closes
	end    context.CancelFunc
	chores sync.WaitGroup

	mu       sync.Mutex // guards the rest, and each session's record
	sessions map[string]*session
	expired  map[string]bool // the ids that have yet to be told
	shared   map[string]bool // the paths that were preloaded as shared
	fonts    map[string]string
	versions int // counts the loads
}

// Flags gives serve the flag --exec-api and those that go with it. What it returns applies them.
func Flags(cmd *cobra.Command) func(*gateway.Options) error {
	s, set := new(server), pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SortFlags = false
	on := cmd.Flags().Bool("exec-api", false, "serve the Excel Analysis Agent's API instead, on "+defaultAddress+", for the app in --workspace")
	set.StringArrayVar(&s.readable, "ro", nil, "with --exec-api: a `folder` that every session may read (default data)")
	set.StringVar(&s.python, "python", "", "with --exec-api: the `interpreter` to make the environment from (default python3)")
	set.DurationVar(&s.ttl, "session-ttl", 30*time.Minute, "with --exec-api: the idle `time` after which a session's variables go; 0 for never")
	set.DurationVar(&s.timeout, "timeout", defaultTimeout, "with --exec-api: the `time` that code, or an install, may take")
	set.IntVar(&s.poolSize, "pool", 2, "with --exec-api: the `number` of warm sandboxes to keep")
	cmd.Flags().AddFlagSet(set)
	return func(o *gateway.Options) (err error) {
		if !*on {
			set.VisitAll(func(f *pflag.Flag) {
				if f.Changed {
					err = fault.New(fault.Invalid, "--%s is only for --exec-api", f.Name).WithHint("add --exec-api, or leave it out")
				}
			})
			return err
		}
		if !cmd.Flags().Changed("listen") {
			o.Listen = defaultAddress
		}
		if !cmd.Flags().Changed("socket") {
			o.Socket = "" // so that it runs beside the user's own gateway
		}
		if file := os.Getenv("REDOUBT_POLICY"); file != "" && o.Policy == "" {
			o.Policy = within(o.Engine.Host.Cwd, file)
		}
		o.Face, o.TrustPeers, o.Offered, s.log = s, true, true, o.Logger
		return s.configure(o.Engine.Host.Cwd, string(o.Host.Workspace))
	}
}

func (s *server) configure(cwd, workspace string) (err error) {
	if s.ttl < 0 || s.timeout <= 0 || s.poolSize < 0 || s.poolSize > maxPool {
		return fault.New(fault.Invalid, "--session-ttl, --timeout or --pool is out of range").
			WithHint("give no negative time, a timeout above 0, and a pool of 0 to %d", maxPool)
	}
	if s.root, err = view.Workspace(cwd, workspace); err != nil {
		return err
	}
	for i, name := range s.readable {
		if s.readable[i] = within(cwd, name); !exists(s.readable[i]) {
			return fault.New(fault.Invalid, "--ro %s: there is no such folder", name).WithHint("create it first")
		}
	}
	if s.readable == nil {
		s.readable = []string{filepath.Join(s.root, "data")}
	}
	if filepath.Base(s.python) != s.python && s.python != "" {
		s.python = within(cwd, s.python)
	}
	return nil
}

// within makes a path absolute.
func within(dir, name string) string {
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

func exists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// path names something in .sandbox.
func (s *server) path(elem ...string) string {
	return filepath.Join(s.root, ".sandbox", filepath.Join(elem...))
}

// Open sets the environment up, and returns once a first session would be warm.
func (s *server) Open(ctx context.Context, f *fleet.Fleet) error {
	s.fleet, s.sessions, s.expired, s.shared = f, map[string]*session{}, map[string]bool{}, map[string]bool{}
	s.installing = make(chan struct{}, 1)
	if err := s.setUp(ctx); err != nil {
		return err
	}
	first, err := s.newBox(ctx, true)
	if err != nil {
		return err
	}
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.pool = pool.New(pool.Options[*box]{
		Size: s.poolSize, Discard: s.discard, Sound: s.sound,
		Make: func(ctx context.Context) (b *box, err error) {
			if b, first = first, nil; b != nil {
				return b, nil
			}
			return s.newBox(ctx, true)
		},
		Failed: func(err error) { s.log.Warn("cannot warm a sandbox", "error", err.Error()) },
	})
	if s.poolSize == 0 {
		s.discard(first)
	}
	s.shareDefaultFile()
	if s.ttl > 0 {
		s.chores.Go(func() { s.expireEvery(min(max(s.ttl/10, 10*time.Millisecond), time.Minute)) })
	}
	return nil
}

// Close leaves the sessions' sandboxes to the fleet, which destroys them.
func (s *server) Close() {
	s.end()
	s.pool.Close()
	s.chores.Wait()
}

// explain spells an error for the app, and for its model.
func explain(err error) string {
	f := fault.From(err)
	if f.Hint == "" {
		return cmp.Or(f.Message, string(f.Code))
	}
	return f.Message + "\nhint: " + f.Hint
}
