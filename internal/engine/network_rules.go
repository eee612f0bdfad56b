package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A live sandbox's rules are those that it started with, and the changes that the
// log has for it since. So any process can change them, and no sandbox: none reaches the log.

// EventRulesChanged holds a RulesChanged.
const EventRulesChanged = "network.rules"

// RulesChanged records host rules that a run's owner added, in their normal spelling.
type RulesChanged struct {
	Run   int64    `json:"run"`
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// Replace says that these are now all of them.
	Replace bool `json:"replace,omitempty"`
}

// Apply returns the rules after the change.
func (c RulesChanged) Apply(reach policy.Reach) policy.Reach {
	if c.Replace {
		reach.Allow, reach.Deny = nil, nil
	}
	return reach.Amended(c.Allow, c.Deny)
}

// liveRules follows one run's rules.
type liveRules struct {
	mode policy.Network

	mu     sync.Mutex // guards the rest; it is taken before the database
	run    int64      // 0 until it is recorded
	read   int64      // the last event that has been looked at
	reach  policy.Reach
	parsed *hostrule.Rules // nil after a change
}

func (l *liveRules) follow(run, started int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.run, l.read = run, started
}

// catchUp applies the changes that have been logged since it last looked.
func (l *liveRules) catchUp(tx *eventlog.Tx) error {
	// The newest event comes too, so that the next look starts after it.
	return tx.Query(`SELECT id, type, data FROM events WHERE id > ? AND (type = ? OR id = (SELECT max(id) FROM events)) ORDER BY id`,
		func(row eventlog.Row) error {
			var change RulesChanged
			if row.Text(1) == EventRulesChanged {
				if err := json.Unmarshal(row.Blob(2), &change); err != nil {
					return err
				}
			}
			if l.read = row.Int(0); change.Run == l.run {
				l.reach, l.parsed = change.Apply(l.reach), nil
			}
			return nil
		}, l.read, EventRulesChanged)
}

// refresh is catchUp in a transaction of its own. The caller holds mu.
func (l *liveRules) refresh(db *eventlog.DB) error {
	if l.run == 0 {
		return nil
	}
	return db.Read(l.catchUp)
}

// amend logs a change, unless it could not have the effect that was asked for.
func (l *liveRules) amend(db *eventlog.DB, workspace string, allow, deny []string) (rules wire.Rules, err error) {
	switch {
	case len(allow)+len(deny) == 0:
		return rules, fault.New(fault.Invalid, "no host is named").WithHint("name one, such as api.example.com")
	case l.mode == policy.NetHost:
		return rules, fault.New(fault.Unsupported, "the sandbox has the host's whole network, to which no rule applies").
			WithHint(`start it with --net public, or open it with net="public"`)
	case l.mode == policy.NetNone && len(allow) > 0:
		return rules, fault.New(fault.Denied, "the sandbox has no network, and cannot be given one now").
			WithHint(`start it with --net allow, or open it with net="allow"`)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	err = db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		if err := l.catchUp(tx); err != nil {
			return err
		}
		if allow, deny, err = l.reach.CheckAmendment(allow, deny); err != nil {
			return err
		}
		_, err = tx.Append(workspace, EventRulesChanged, RulesChanged{Run: l.run, Allow: allow, Deny: deny})
		return err
	})
	if err == nil {
		err = l.refresh(db)
	}
	return wire.Rules{Allow: append([]string{}, l.reach.Allow...), Deny: append([]string{}, l.reach.Deny...)}, err
}

// inForce is asked before each decision. What it cannot read may be a denial, so it then allows nothing.
func (n *network) inForce() hostrule.Rules {
	l := &n.rules
	if !l.mode.Proxied() {
		return hostrule.Rules{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refresh(n.box.engine.db)
	if err == nil && l.parsed == nil {
		var rules hostrule.Rules
		rules, err = hostrule.New(l.mode == policy.NetPublic, slices.Concat(l.reach.Allow, n.keys.hosts), slices.Concat(l.reach.Deny, l.reach.DenyAddresses))
		rules.Ceiling, l.parsed = n.box.engine.Host.Ceiling.Hosts(), &rules
	}
	if err != nil {
		n.traffic.complain(fmt.Errorf("refusing every connection, as the rules cannot be read: %w", err))
		return hostrule.Rules{}
	}
	return *l.parsed
}

// Reach returns the sandbox's network settings, with its rules as they now are.
func (s *Sandbox) Reach() (policy.Reach, error) {
	l := &s.box.net.rules
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refresh(s.engine.db)
	return l.reach, err
}

func (s *Sandbox) allow(ctx context.Context, p wire.HostsParams, _ Streams) (wire.Rules, error) {
	if err := cmp.Or(MayWiden(ctx, "allow more hosts"), s.engine.Host.Ceiling.CheckHosts(p.Hosts)); err != nil {
		return wire.Rules{}, err
	}
	return s.box.net.rules.amend(s.engine.db, s.box.workspace, p.Hosts, nil)
}

func (s *Sandbox) deny(_ context.Context, p wire.HostsParams, _ Streams) (wire.Rules, error) {
	n := s.box.net
	rules, err := n.rules.amend(s.engine.db, s.box.workspace, nil, p.Hosts)
	n.recheck()
	return rules, err
}

// SetRules replaces the hosts that a run in a proxied mode is allowed and denied.
func (j *Job) SetRules(allow, deny []string) error {
	box := j.sandbox
	if _, err := hostrule.New(false, allow, deny); err != nil {
		return err
	}
	defer box.net.recheck()
	return box.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		_, err := tx.Append(box.workspace, EventRulesChanged, RulesChanged{j.id, allow, deny, true})
		return err
	})
}

// recheck cuts the connections that the rules no longer allow.
func (n *network) recheck() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proxy != nil {
		n.proxy.Recheck()
	}
}
