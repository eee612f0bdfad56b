package execserver

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var (
	//go:embed python/running.py
	runningSource string
	//go:embed python/reading.py
	readingSource string
)

// boot makes a Session of running.py, and leaves no name in __main__. The kernel keeps such frames out of tracebacks.
const boot = `(lambda run: __import__("sys").modules.update(_exec_api=run(%s)["Session"](run(%s)["read"])))(
lambda text: (names := {"__name__": "_exec_api"}, exec(compile(text, "<redoubt exec-api>", "exec"), names))[0])
`

// box is a sandbox with such a Session in it. It serves one session, and is then destroyed.
type box struct {
	id string
	// rebuilt and packages are the environment's, as it started.
	rebuilt  int64
	packages time.Time
	// readable are the server's folders, as it started.
	readable []os.FileInfo
	// folder is its session's, as it was granted.
	folder os.FileInfo
	// sent is the last version of its session's preloads that it has had.
	sent int
}

// reply is what running.py sends. The session's own code may have forged it.
type reply struct {
	Fonts  map[string]string
	Plots  []string
	Tables []table
	Error  string
	found  bool
}

func call[In, Out any](ctx context.Context, s *server, id string, p wire.Primitive[In, Out], in In) (out Out, err error) {
	data, err := json.Marshal(in)
	if err == nil {
		data, err = s.fleet.Call(ctx, id, p.Name, data, engine.Streams{})
	}
	if err != nil {
		return out, err
	}
	return out, json.Unmarshal(data, &out)
}

// invocation returns the code that calls a method of the Session. Go quotes UTF-8 as Python reads it.
func invocation(method string, arguments ...any) string {
	data, _ := json.Marshal(arguments) // they hold only strings, numbers and booleans
	return fmt.Sprintf(`__import__("_exec_api").%s(*__import__("json").loads(%s))`, method, strconv.Quote(string(data)))
}

// run runs a cell, and finds the last reply among its displays.
func (s *server) run(ctx context.Context, b *box, code string, timeout time.Duration) (cell wire.Cell, r reply, err error) {
	cell, err = call(ctx, s, b.id, wire.RunCell, wire.CellParams{Code: code, Bounds: wire.Bounds{TimeoutS: new(max(timeout, time.Millisecond).Seconds())}})
	for _, display := range cell.Displays {
		if text, ok := display["application/x-exec-reply"]; ok {
			r = reply{}
			r.found = json.Unmarshal([]byte(text), &r) == nil
		}
	}
	return cell, r, err
}

// manage is run for code of the server's own, which must succeed.
func (s *server) manage(ctx context.Context, b *box, code string) (reply, error) {
	cell, r, err := s.run(ctx, b, code, defaultTimeout)
	if err == nil && cell.StateLost {
		err = errLost
	} else if err == nil && cell.Error != nil {
		err = fault.New(fault.NotRunnable, "cannot prepare the session: %s: %s", cell.Error.Type, cell.Error.Message)
	}
	return r, err
}

// newBox starts one that can read nothing of any session's yet. A warm one has imported pandas and matplotlib.
func (s *server) newBox(ctx context.Context, warm bool) (*box, error) {
	if !s.isSetUp() {
		return nil, fault.New(fault.NotFound, "%s is not set up", s.path("venv")).WithHint("the next call sets it up")
	}
	config := s.configInVenv("session")
	config.Hide = wire.Texts{literally(s.path("sessions"))}
	for _, name := range append([]string{s.root}, s.readable...) {
		config.Hide = append(config.Hide, literally(name)+"/.env", literally(name)+"/.env.*")
	}
	for _, name := range s.readable {
		config.ReadOnly = append(config.ReadOnly, literally(name))
	}
	b := &box{rebuilt: s.rebuilt.Load(), packages: s.packagesChanged(), readable: s.statReadable()}
	// The app serves the plots folder with the user's rights, so a link there could lead to any of the user's files.
	record, err := s.fleet.CreateNarrowed(ctx, config, func(p *policy.Policy) { p.NoLinks = true })
	if err != nil {
		return nil, fmt.Errorf("start a sandbox with %s: %w", s.path("venv"), err)
	}
	b.id = record.ID
	s.mu.Lock()
	fonts := s.fonts
	s.mu.Unlock()
	if fonts == nil {
		fonts = map[string]string{}
	}
	r, err := s.manage(ctx, b, fmt.Sprintf(boot, strconv.Quote(runningSource), strconv.Quote(readingSource))+invocation("prepare", fonts, warm))
	if err != nil {
		s.discard(b)
		return nil, err
	}
	// No session's code has run there, so others can trust what it made.
	if s.mu.Lock(); len(r.Fonts) > 0 {
		s.fonts = r.Fonts
	}
	s.mu.Unlock()
	return b, nil
}

// statReadable has nil for a folder that is missing.
func (s *server) statReadable() []os.FileInfo {
	folders := make([]os.FileInfo, len(s.readable))
	for i, name := range s.readable {
		folders[i], _ = os.Stat(name)
	}
	return folders
}

// sound reports whether a warm one still runs, with the packages and the folders that there are now.
func (s *server) sound(b *box) bool {
	record, err := s.fleet.Get(b.id)
	return err == nil && record.Status == wire.StatusRunning && b.rebuilt == s.rebuilt.Load() && b.packages.Equal(s.packagesChanged()) &&
		slices.EqualFunc(b.readable, s.statReadable(), func(then, now os.FileInfo) bool { return now == nil || os.SameFile(then, now) })
}

func (s *server) discard(b *box) { s.destroy(b.id) }

func (s *server) destroy(id string) {
	if _, err := s.fleet.Destroy(context.Background(), id, false); err != nil {
		s.log.Warn("cannot destroy a sandbox", "sandbox", id, "error", err.Error())
	}
}
