package inspector

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	pageOfRows = 200
	maxTitle   = 160
	maxQuery   = 200
	// searchedAtOnce bounds the events that one query reads, since writes wait for it.
	searchedAtOnce = 2000
)

// row is a line of the timeline.
type row struct {
	ID        int64         `json:"id"`
	End       int64         `json:"end,omitempty"`
	Sandbox   string        `json:"sandbox,omitempty"`
	Run       int64         `json:"run,omitempty"`
	Kind      string        `json:"kind"`
	Method    string        `json:"method"`
	Title     string        `json:"title"`
	Time      time.Time     `json:"time"`
	Duration  time.Duration `json:"duration_ns"`
	Status    string        `json:"status"`
	Failure   string        `json:"failure,omitempty"`
	Denials   int           `json:"denials,omitempty"`
	Alarms    int           `json:"alarms,omitempty"`
	Check     string        `json:"check,omitempty"`
	Undone    bool          `json:"rolled_back,omitempty"`
	Within    bool          `json:"within,omitempty"` // an attempt
	After     string        `json:"after,omitempty"`
	Changed   bool          `json:"changed,omitempty"`
	Variables int           `json:"variables,omitempty"`

	workspace string
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func (x *index) find(id int64) (int, bool) {
	return slices.BinarySearchFunc(x.rows, id, func(r *row, id int64) int { return cmp.Compare(r.ID, id) })
}

// put adds a step's row, or replaces it. A row never changes, so a reply can hold it without the lock.
func (x *index) put(s *timeline.Step) {
	p := x.place(s.Sandbox, s.Workspace, s.Time.Add(s.Duration))
	r := &row{
		ID: s.ID, End: s.End, Sandbox: s.Sandbox, Run: s.Run, Kind: s.Kind, Method: cmp.Or(s.Tool, s.Method), Title: clip(s.Title, maxTitle),
		Time: s.Time, Duration: s.Duration, Status: s.Status, Failure: clip(s.Failure, maxTitle), Denials: len(s.Denials), Alarms: len(s.Alarms),
		Within: s.Attempt != 0, After: s.After, Changed: s.Writes() && x.differ(s.Before, s.After), workspace: s.Workspace,
		Variables: s.VariablesChanged, Undone: s.RolledBack,
	}
	if s.Check != nil {
		r.Check = s.Check.Outcome
	}
	if n := x.nodes[s.After]; n != nil && r.Changed {
		n.step = s.ID
	}
	if i, known := x.find(s.ID); known {
		p.busy -= x.rows[i].Duration
		x.rows[i] = r
	} else {
		x.rows, p.steps = slices.Insert(x.rows, i, r), p.steps+1
	}
	p.busy += r.Duration
}

// filter returns nil for a name that it does not know.
func filter(name string) func(*row) bool {
	return map[string]func(*row) bool{
		"":        func(r *row) bool { return r.Kind != timeline.Look || r.Status == timeline.Failed },
		"all":     func(*row) bool { return true },
		"changed": func(r *row) bool { return r.Changed || r.Variables > 0 && !r.Undone },
		"refused": func(r *row) bool { return r.Denials+r.Alarms > 0 },
		"failed": func(r *row) bool {
			return r.Status == timeline.Failed || r.Status == timeline.Lost || r.Check != "" && r.Check != wire.Passed && r.Check != wire.NotChecked
		},
	}[name]
}

type stepsReply struct {
	Total  int    `json:"total"`
	Offset int    `json:"offset"`
	Rows   []*row `json:"rows"`
	// At is the place of the step that was asked for, or -1.
	At int `json:"at"`
	// Partial says that the search goes on with the next request.
	Partial bool `json:"partial,omitempty"`
}

// steps returns a page of rows, oldest first: from an offset, around a step, or else the last.
func (in *Inspector) steps(r *http.Request) (any, error) {
	query := r.URL.Query()
	subject, shown, text := query.Get("subject"), filter(query.Get("show")), foldCase(query.Get("q"))
	if shown == nil || len(text) > maxQuery {
		return nil, fault.New(fault.Invalid, "there is no such filter, or the search has more than %d bytes", maxQuery)
	}
	around, _ := strconv.ParseInt(query.Get("around"), 10, 64)
	live, err := in.Engine.Live()
	if err != nil {
		return nil, err
	}
	reply := stepsReply{At: -1}
	err = in.read(r.Context(), func(x *index) (err error) {
		if text != "" {
			if reply.Partial, err = in.seek(r.Context(), x, text); err != nil {
				return err
			}
		}
		selected := []*row{}
		for _, row := range x.rows {
			if (row.Sandbox == subject || row.workspace == subject) && shown(row) && (text == "" || x.search.matches(row)) {
				if selected = append(selected, row); row.ID == around {
					reply.At = len(selected) - 1
				}
			}
		}
		reply.Total = len(selected)
		if reply.Offset, err = strconv.Atoi(query.Get("offset")); reply.At >= 0 {
			reply.Offset = reply.At - pageOfRows/2
		} else if err != nil {
			reply.Offset = reply.Total
		}
		reply.Offset = max(0, min(reply.Offset, reply.Total-pageOfRows))
		reply.Rows = selected[reply.Offset:min(reply.Total, reply.Offset+pageOfRows)]
		return nil
	})
	for i, row := range reply.Rows {
		if in.abandoned(row.Status, row.Run, live) {
			lost := *row
			lost.Status, reply.Rows[i] = timeline.Lost, &lost
		}
	}
	return reply, err
}

// abandoned reports whether a step's process was killed, which no event says until its workspace is next used.
// Live is from before the step was read, which its run may have begun after.
func (in *Inspector) abandoned(status string, run int64, live []int64) bool {
	if status != timeline.Running || run == 0 || slices.Contains(live, run) {
		return false
	}
	live, err := in.Engine.Live()
	return err == nil && !slices.Contains(live, run)
}

// search is the last one made, which goes on from where it was as the log grows.
type search struct {
	text    string
	through int64
	found   map[int64]bool // events
}

func (s *search) matches(r *row) bool {
	return s.found[r.ID] || s.found[r.End] || strings.Contains(foldCase(r.Title), s.text) || strings.Contains(foldCase(r.Failure), s.text)
}

// foldCase is SQLite's lower, which knows only ASCII.
func foldCase(text string) string {
	return strings.Map(func(c rune) rune {
		if 'A' <= c && c <= 'Z' {
			return c + 'a' - 'A'
		}
		return c
	}, text)
}

// seek looks for a text in the strings of events, for a slice of time.
func (in *Inspector) seek(ctx context.Context, x *index, text string) (partial bool, err error) {
	db, err := in.Engine.Log()
	if err != nil {
		return false, err
	}
	s := &x.search
	if s.text != text {
		*s = search{text, x.first, map[int64]bool{}}
	}
	// Most events are ruled out unparsed, by the longest stretch that JSON never escapes.
	plain := ""
	for part := range strings.FieldsFuncSeq(text, func(c rune) bool { return c < ' ' || c > '~' || strings.ContainsRune(`"\/<>&`, c) }) {
		if len(part) > len(plain) {
			plain = part
		}
	}
	for began := time.Now(); s.through < x.last && time.Since(began) < slice && ctx.Err() == nil; {
		upTo := min(x.last, s.through+searchedAtOnce)
		if err := db.Read(func(tx *eventlog.Tx) error {
			return tx.Query(`SELECT id FROM events WHERE id > ? AND id <= ? AND instr(lower(data), ?) AND json_valid(data) AND EXISTS (
				SELECT 1 FROM json_tree(data) t WHERE t.type = 'text' AND t.key != 'data' AND instr(lower(t.atom), ?)
				AND (t.fullkey LIKE '$.params%' OR t.fullkey LIKE '$.result%' OR t.fullkey LIKE '$.error%' OR t.fullkey LIKE '$.argv%' OR t.key IN ('stdout', 'stderr')))`,
				func(r eventlog.Row) error {
					s.found[r.Int(0)] = true
					return nil
				}, s.through, upTo, plain, text)
		}); err != nil {
			return false, err
		}
		s.through = upTo
	}
	return s.through < x.last, nil
}

type stepReply struct {
	*timeline.Step
	Output timeline.Output `json:"output"`
	// Missing says why the output is only the log's abridged one.
	Missing string `json:"missing,omitempty"`
	// Glimpse is the end of its output so far, if it has not ended by itself.
	Glimpse wire.Glimpse `json:"glimpse,omitzero"`
	// Live says that its run or sandbox is, and Allowed has the rules that this was given since it began.
	Live    bool     `json:"live"`
	Allowed []string `json:"allowed"`
}

func (in *Inspector) step(r *http.Request) (any, error) {
	id, err := strconv.ParseInt(r.URL.Query().Get("id"), 10, 64)
	if err != nil {
		return nil, fault.New(fault.Invalid, "a step's id is a number")
	}
	db, err := in.Engine.Log()
	if err != nil {
		return nil, err
	}
	live, err := in.Engine.Live()
	if err != nil {
		return nil, err
	}
	step, err := timeline.Get(r.Context(), db, id)
	if err != nil {
		return nil, err
	}
	if in.abandoned(step.Status, step.Run, live) {
		step.Status = timeline.Lost
	}
	reply := stepReply{Step: step, Live: step.Status == timeline.Running || slices.Contains(live, step.Run), Allowed: []string{}}
	if step.Status == timeline.Running || step.Status == timeline.Lost {
		reply.Glimpse = in.Engine.Glimpse(step.Sandbox, step.Run, step.Call)
	}
	var result []byte
	result, reply.Missing = step.Whole(db, step.WholeResult, step.Result)
	reply.Output = timeline.OutputOf(result)
	if params, _ := step.Whole(db, step.WholeParams, step.Params); json.Valid(params) {
		step.Params = params
	}
	err = in.read(r.Context(), func(x *index) error {
		if run := x.runs[step.Run]; run != nil {
			for _, change := range run.rules {
				reply.Allowed = append(reply.Allowed, change.Allow...)
			}
		}
		return nil
	})
	return reply, err
}

// output is the Glimpse of step alone, for a page that follows it.
func (in *Inspector) output(r *http.Request) (any, error) {
	query := r.URL.Query()
	run, errRun := strconv.ParseInt(query.Get("run"), 10, 64)
	call, errCall := strconv.ParseInt(query.Get("call"), 10, 64)
	if errRun != nil || errCall != nil {
		return nil, fault.New(fault.Invalid, "a run and a call are numbers")
	}
	return in.Engine.Glimpse(query.Get("sandbox"), run, call), nil
}
