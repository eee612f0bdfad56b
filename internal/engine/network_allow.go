package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Allowed says which run was allowed more, and what its rules now are.
type Allowed struct {
	Run int64 `json:"run"`
	// Subject names it for people.
	Subject string `json:"subject"`
	wire.Rules
}

// Allow lets a live run or sandbox of any process reach more hosts, from the moment
// that it returns. If id is 0, it is the one whose workspace is nearest around the policy's.
func (e *Engine) Allow(p policy.Policy, id int64, hosts []string) (*Allowed, error) {
	folder, err := e.Workspace(p)
	if err = cmp.Or(err, e.openLog()); err != nil {
		return nil, err
	}
	live, err := e.changes(isOpen+` AND kind = ?`, KindRun)
	if err != nil {
		return nil, err
	}
	live = slices.DeleteFunc(live, func(c *change) bool { return !e.alive(c) })
	var chosen []*change
	rules := map[*change]*liveRules{}
	for _, c := range live {
		if c.id == id || id == 0 && policy.Within(c.workspace, folder) {
			if rules[c], err = e.startingRules(c); err != nil {
				return nil, err
			}
			chosen = append(chosen, c)
		}
	}
	// The nearest comes first: that it has no network is no reason to widen another's.
	narrow := func(keep func(*change) bool) {
		if slices.ContainsFunc(chosen, keep) {
			chosen = slices.DeleteFunc(chosen, func(c *change) bool { return !keep(c) })
		}
	}
	nearest := 0
	for _, c := range chosen {
		nearest = max(nearest, len(c.workspace))
	}
	narrow(func(c *change) bool { return len(c.workspace) == nearest })
	narrow(func(c *change) bool { return rules[c].mode.Proxied() })
	switch {
	case len(chosen) == 0:
		return nil, e.nothingLive(folder, id, live)
	case len(chosen) > 1 && rules[chosen[0]].mode.Proxied():
		return nil, fault.New(fault.Conflict, "%d runs are live in %s", len(chosen), chosen[0].workspace).WithHint("choose with --run: %s", listRuns(chosen))
	}
	c := chosen[0]
	now, err := rules[c].amend(e.db, c.workspace, hosts, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c, err)
	}
	return &Allowed{c.id, c.String(), now}, nil
}

func (e *Engine) nothingLive(folder string, id int64, live []*change) error {
	err := fault.New(fault.NotFound, "no run is live in %s", folder)
	if id != 0 {
		err = fault.New(fault.NotFound, "run %d is not live", id)
	}
	switch {
	case len(live) > 0:
		return err.WithHint("choose with --run: %s", listRuns(live))
	case e.Host.Env["REDOUBT_SANDBOX"] != "":
		return err.WithHint("a sandbox cannot change its own rules; its owner can, from outside")
	}
	return err.WithHint("for the next one, add --allow HOST to redoubt run")
}

func listRuns(runs []*change) string {
	var names []string
	for _, c := range runs {
		names = append(names, c.String()+" in "+c.workspace)
	}
	return printable.List(names, 5)
}

// startingRules finds what a run of any process began with.
func (e *Engine) startingRules(c *change) (*liveRules, error) {
	l := &liveRules{mode: policy.NetNone, run: c.id}
	return l, e.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT id, data FROM events WHERE type IN (?, ?) AND data ->> 'run' = ? ORDER BY id DESC LIMIT 1`, func(row eventlog.Row) error {
			var started RunStarted
			err := json.Unmarshal(row.Blob(1), &started)
			l.read, l.mode, l.reach = row.Int(0), started.Network, started.Reach
			return err
		}, EventRunStarted, EventSandboxOpened, c.id)
	})
}
