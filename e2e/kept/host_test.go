//go:build linux

// Package kept tests sandboxes that outlive their host. The host is this program,
// started again: an engine that takes orders on stdin, and that the tests kill.
package kept

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// guestVariable makes this program a host, and names the program of its guests.
const guestVariable = "REDOUBT_TEST_GUEST"

var bin string

func TestMain(m *testing.M) {
	if guest := os.Getenv(guestVariable); guest != "" {
		serveOrders(guest)
		return
	}
	testmain.Run(func(dir string) int { bin = dir; return m.Run() }, testmain.Redoubt)
}

// order is a primitive, or one of the methods that carryOut knows.
type order struct {
	Sandbox, Method string
	Params          json.RawMessage
	// DieAt, if set, has the host kill itself DieAfter the next event of that type.
	DieAt    string
	DieAfter time.Duration
}

type answer struct {
	Result json.RawMessage
	Error  *fault.Error
	Notes  []wire.Note
}

type orderly struct {
	engine    *engine.Engine
	sandboxes sync.Map
}

func serveOrders(guest string) {
	host := view.Host{Env: policy.ParseEnviron(os.Environ()), Cwd: "/", Root: os.Geteuid() == 0}
	h := &orderly{engine: engine.New(engine.Config{StateDir: os.Getenv("REDOUBT_HOME"), Driver: local.Driver{Program: guest}, Host: host})}
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var o order
		if in.Decode(&o) != nil {
			return
		}
		if o.DieAt != "" {
			h.dieAt(o.DieAt, o.DieAfter)
		}
		var a answer
		result, err := h.carryOut(o)
		if a.Result, _ = json.Marshal(result); err != nil {
			a.Error = fault.From(err)
		}
		if s := h.find(o.Sandbox); s != nil {
			a.Notes = s.Notes()
		}
		_ = out.Encode(a)
	}
}

func (h *orderly) find(id string) *engine.Sandbox {
	found, _ := h.sandboxes.Load(id)
	s, _ := found.(*engine.Sandbox)
	return s
}

func (h *orderly) adopt(s *engine.Sandbox) { h.sandboxes.Store(s.Describe().ID, s) }

func (h *orderly) carryOut(o order) (any, error) {
	ctx, s := context.Background(), h.find(o.Sandbox)
	opening := engine.OpenOptions{Forked: h.adopt, ForkID: func(context.Context) (string, error) { return "sb-" + rand.Text()[:8], nil }}
	var err error
	switch o.Method {
	case "open", "open owned":
		var asked wire.Options
		err = json.Unmarshal(o.Params, &asked)
		p, policyErr := options.Policy(asked, filepath.Join(os.Getenv("HOME"), "config"), "/")
		if opening.ID, opening.Scratch = o.Sandbox, asked.Workspace == ""; o.Method == "open" {
			opening.Kept = o.Sandbox
		}
		if err = errors.Join(err, policyErr); err == nil {
			s, err = h.engine.Open(ctx, p, opening)
		}
	case "attach":
		s, err = h.engine.Attach(ctx, o.Sandbox, opening)
	case "detach":
		return nil, s.Detach()
	case "close":
		return nil, s.Close()
	case "expire":
		var when time.Time
		err = json.Unmarshal(o.Params, &when)
		s.ExpireAt(when)
	case "sweep":
		h.engine.Sweep(ctx)
		return nil, nil
	default:
		return s.Call(ctx, o.Method, o.Params, engine.Streams{})
	}
	if err != nil {
		return nil, err
	}
	h.adopt(s)
	return s.Describe(), nil
}

func (h *orderly) dieAt(event string, after time.Duration) {
	db, err := h.engine.Log()
	if err != nil {
		panic(err)
	}
	last, _ := db.Events(eventlog.Filter{Last: 1})
	go func() {
		for seen := last[0].ID; ; time.Sleep(100 * time.Microsecond) {
			events, err := db.Events(eventlog.Filter{After: seen})
			if err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
			for _, e := range events {
				if seen = e.ID; e.Type == event {
					time.Sleep(after)
					_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				}
			}
		}
	}()
}
