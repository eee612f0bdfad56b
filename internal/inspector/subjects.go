package inspector

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxEnded bounds the subjects that are listed although nothing of them runs or could be started.
	maxEnded = 200
	// A request for the state waits for an event so long, and looks so often: other processes give no signal.
	statePatience, statePoll = 2 * time.Second, 150 * time.Millisecond
)

// The kinds of subject.
const (
	kindSandbox   = "sandbox"   // a gateway's, by its id
	kindWorkspace = "workspace" // a folder of the user's, by its path
	kindEmbedded  = "embedded"  // a scratch sandbox or a fork that an SDK opened, by its key
)

// The statuses of a folder and of an embedded sandbox in which nothing runs.
const (
	statusIdle  = "idle"
	statusEnded = "ended"
)

// subject is something that has a timeline.
type subject struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Key is what its checkpoints are kept under, and Path is that if it is a folder of the user's.
	Key    string `json:"key"`
	Path   string `json:"path,omitempty"`
	Parent string `json:"parent,omitempty"`
	// Status is a gateway's, or else running, idle or ended.
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`

	Active   time.Time     `json:"active"`
	Steps    int           `json:"steps"`
	Busy     time.Duration `json:"busy_ns"`
	Sent     int64         `json:"sent"`
	Received int64         `json:"received"`
	Runs     []liveRun     `json:"runs"`
}

type liveRun struct {
	Number  int64 `json:"run"`
	Lasting bool  `json:"lasting"`
	// Use is nil for a container until its host has answered.
	Use *use `json:"use,omitempty"`
	pid int
}

type use struct {
	wire.Use
	// Load is how many CPUs it kept busy since it was last measured.
	Load float64 `json:"load"`
	at   time.Time
}

// meter measures sandboxes, at most once a second however many pages ask.
type meter struct {
	mu   sync.Mutex
	at   time.Time
	uses map[int64]*use // by run
}

func (m *meter) fill(e *engine.Engine, subjects []*subject) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.uses
	if time.Since(m.at) >= time.Second {
		m.at, m.uses = time.Now(), map[int64]*use{}
	}
	census := sync.OnceValue(local.TakeCensus)
	for _, s := range subjects {
		for i, r := range s.Runs {
			if _, known := m.uses[r.Number]; !known && r.pid != 0 {
				m.uses[r.Number] = before[r.Number].next(census().Measure(r.pid), time.Now())
			} else if !known {
				e.WantMeasures()
				m.uses[r.Number] = before[r.Number].next(e.Measured(s.gatewayID(), r.Number))
			}
			s.Runs[i].Use = m.uses[r.Number]
		}
	}
}

// next returns what follows a measure, or nil, given another, or nil.
func (last *use) next(now *wire.Use, at time.Time) *use {
	switch {
	case now == nil:
		return nil
	case last == nil:
		return &use{Use: *now, at: at}
	case !at.After(last.at):
		return last
	}
	return &use{*now, max(0, float64(now.CPU-last.CPU)/float64(at.Sub(last.at))), at}
}

func (s *subject) gatewayID() string {
	if s.Kind == kindSandbox {
		return s.ID
	}
	return ""
}

// subjects returns them all, the most recently active first.
func (in *Inspector) subjects(ctx context.Context) (list []*subject, err error) {
	records, err := in.Fleet.List(fleet.Filter{})
	if err != nil {
		return nil, err
	}
	live, err := in.Engine.Live()
	if err != nil {
		return nil, err
	}
	state, _ := filepath.EvalSymlinks(in.Engine.StateDir) // its database is open
	byID := map[string]*subject{}
	err = in.read(ctx, func(x *index) error {
		for id, p := range x.places {
			// Nothing is left of a scratch sandbox or a replay whose steps were erased.
			if s := x.describe(id, p, state); s.Kind != kindEmbedded || p.steps > 0 || p.latest != nil {
				byID[id] = s
			}
		}
		for _, number := range live {
			if r := x.runs[number]; r != nil && byID[r.place] != nil {
				s := byID[r.place]
				s.Status, s.Runs = wire.StatusRunning, append(s.Runs, liveRun{Number: number, Lasting: r.lasting, pid: r.pid})
			}
		}
		return nil
	})
	for _, record := range records {
		s := byID[record.ID]
		if s == nil { // all its events are older than those that are read
			s = &subject{ID: record.ID, Kind: kindSandbox, Name: record.ID, Active: time.Unix(record.LastAccessedAt, 0), Runs: []liveRun{}}
			byID[s.ID] = s
		}
		s.Name, s.Parent, s.Status, s.Reason = cmp.Or(record.Name, s.Name), cmp.Or(record.Parent, s.Parent), record.Status, record.Reason
	}
	addFolders(byID)
	for _, s := range byID {
		list = append(list, s)
	}
	slices.SortFunc(list, func(a, b *subject) int { return cmp.Or(b.Active.Compare(a.Active), cmp.Compare(b.ID, a.ID)) })
	return list, err
}

// addFolders counts each sandbox's work as its folder's too. A folder that only gateways have
// used is listed once one of its sandboxes does not run, so that it can still be restored.
func addFolders(byID map[string]*subject) {
	sandboxes := slices.DeleteFunc(slices.Collect(maps.Values(byID)), func(s *subject) bool { return s.Kind != kindSandbox || s.Path == "" })
	for _, s := range sandboxes {
		if byID[s.Path] == nil && s.Status != wire.StatusRunning {
			byID[s.Path] = &subject{ID: s.Path, Kind: kindWorkspace, Name: filepath.Base(s.Path), Key: s.Key, Path: s.Path, Status: statusIdle, Runs: []liveRun{}}
		}
	}
	for _, s := range sandboxes {
		if folder := byID[s.Path]; folder != nil {
			folder.Steps, folder.Busy, folder.Sent, folder.Received = folder.Steps+s.Steps, folder.Busy+s.Busy, folder.Sent+s.Sent, folder.Received+s.Received
			if s.Active.After(folder.Active) {
				folder.Active = s.Active
			}
		}
	}
}

func (x *index) describe(id string, p *place, stateDir string) *subject {
	s := &subject{
		ID: id, Key: p.key, Parent: cmp.Or(p.parent, x.forkedFrom[p.key]), Runs: []liveRun{},
		Active: p.active, Steps: p.steps, Busy: p.busy, Sent: p.sent, Received: p.received,
	}
	if !policy.Within(stateDir, p.key) {
		s.Path = p.key
	}
	switch {
	case id != p.key:
		s.Kind, s.Name, s.Status = kindSandbox, cmp.Or(p.name, id), wire.StatusDestroyed
	case s.Path != "":
		s.Kind, s.Name, s.Status = kindWorkspace, filepath.Base(id), statusIdle
	default:
		if s.Kind, s.Name, s.Status = kindEmbedded, "scratch", statusEnded; s.Parent != "" {
			s.Name = "fork"
		}
		if p.latest != nil {
			s.Name += fmt.Sprint(" ", p.latest.number)
		}
	}
	return s
}

func (in *Inspector) subject(ctx context.Context, id string) (*subject, error) {
	list, err := in.subjects(ctx)
	if i := slices.IndexFunc(list, func(s *subject) bool { return s.ID == id }); i >= 0 {
		return list[i], err
	}
	return nil, cmp.Or[error](err, fault.New(fault.NotFound, "the log knows no sandbox or workspace %.200q", id).WithHint("choose one from the list"))
}

type stateReply struct {
	// Events up to First are left out, those up to Last have been read, and Newest is the log's.
	First    int64      `json:"first"`
	Last     int64      `json:"last"`
	Newest   int64      `json:"newest"`
	Subjects []*subject `json:"subjects"`
	Unlisted int        `json:"unlisted"`
	Home     string     `json:"home"`
}

// state answers once there is an event after the one named, or soon anyway.
func (in *Inspector) state(r *http.Request) (any, error) {
	ctx, reply := r.Context(), stateReply{Subjects: []*subject{}, Home: in.Engine.Host.Env["HOME"]}
	after, unnamed := strconv.ParseInt(r.URL.Query().Get("after"), 10, 64)
	for began := time.Now(); ; {
		if err := in.read(ctx, func(x *index) error {
			reply.First, reply.Last, reply.Newest = x.first, x.last, x.newest
			return nil
		}); err != nil {
			return nil, err
		} else if unnamed != nil || reply.Last != after || time.Since(began) > statePatience {
			break
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(statePoll):
		}
	}
	all, err := in.subjects(ctx)
	ended := 0
	for _, s := range all {
		if s.Status != wire.StatusRunning && (s.Kind != kindSandbox || s.Status == wire.StatusDestroyed) && s.ID != r.URL.Query().Get("subject") {
			if ended++; ended > maxEnded {
				reply.Unlisted++
				continue
			}
		}
		reply.Subjects = append(reply.Subjects, s)
	}
	in.meter.fill(in.Engine, reply.Subjects)
	return reply, err
}

// inForce is what a run began with, and its rules as they now are.
type inForce struct {
	Run     int64           `json:"run"`
	Live    bool            `json:"live"`
	Lasting bool            `json:"lasting"`
	Time    time.Time       `json:"time"`
	Started json.RawMessage `json:"started"`
	Reach   policy.Reach    `json:"reach"`
	Refused []wire.Denial   `json:"refused"`
}

// overview describes a subject's live runs or, if it has none, its last.
func (in *Inspector) overview(r *http.Request) (any, error) {
	s, err := in.subject(r.Context(), r.URL.Query().Get("subject"))
	if err != nil {
		return nil, err
	}
	db, err := in.Engine.Log()
	if err != nil {
		return nil, err
	}
	list := []inForce{}
	err = in.read(r.Context(), func(x *index) error {
		var runs []*run
		for _, live := range s.Runs {
			runs = append(runs, x.runs[live.Number])
		}
		if p := x.places[s.ID]; len(runs) == 0 && p != nil && p.latest != nil {
			runs = append(runs, p.latest)
		}
		for _, run := range runs {
			events, err := db.Events(eventlog.Filter{After: run.event - 1, First: 1})
			var started engine.RunStarted
			if err != nil {
				return err
			} else if len(events) == 0 || events[0].ID != run.event || json.Unmarshal(events[0].Data, &started) != nil {
				continue // it has just been purged
			}
			for _, change := range run.rules {
				started.Reach = change.Apply(started.Reach)
			}
			list = append(list, inForce{run.number, len(s.Runs) > 0, run.lasting, events[0].Time, events[0].Data, started.Reach, append([]wire.Denial{}, run.refused...)})
		}
		return nil
	})
	return list, err
}
