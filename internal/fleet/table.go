package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The types of the events that a fleet writes. Each holds a Changed.
const (
	EventCreated   = "sandbox.created"
	EventStarting  = "sandbox.starting" // again
	EventStarted   = "sandbox.started"
	EventStopped   = "sandbox.stopped" // or died
	EventReaped    = "sandbox.reaped"  // stopped, as it expired
	EventDestroyed = "sandbox.destroyed"
)

// Changed records a sandbox's new status.
type Changed struct {
	Name   string `json:"name,omitempty"`
	Parent string `json:"parent,omitempty"`
	Status string `json:"status"`
	// Message is the record's Reason.
	Message string `json:"message,omitempty"`
}

// row is a row of the table sandboxes. Only its holder writes it.
type row struct {
	wire.SandboxRecord
	state
}

// state is what is not for clients.
type state struct {
	// Holder names the desk of the gateway that has it, or had it last.
	Holder string `json:"holder"`
	// Family is shared by the sandboxes that must be in one process: one that was started, and its forks.
	Family string `json:"family"`
	// Ceiling is the one that it was last started under.
	Ceiling *policy.Ceiling `json:"ceiling,omitempty"`

	Created time.Time `json:"created"`
	Started time.Time `json:"started,omitzero"` // for a fork, when its parent did
	Used    time.Time `json:"used"`
	// Ran says that it has been started at least once.
	Ran bool `json:"ran,omitempty"`
	// Died says that it has not been started since its guest ended unsaved.
	Died bool `json:"died,omitempty"`
	// Purge is set while one that is destroyed is still to be purged.
	Purge bool `json:"purge,omitempty"`
}

func selectRows(tx *eventlog.Tx, where string, args ...any) (rows []row, err error) {
	err = tx.Query(`SELECT id, record, state FROM sandboxes WHERE `+where+` ORDER BY rowid`, func(r eventlog.Row) error {
		var found row
		if err := cmp.Or(json.Unmarshal(r.Blob(1), &found.SandboxRecord), json.Unmarshal(r.Blob(2), &found.state)); err != nil {
			return fault.New(fault.Damaged, "read the record of sandbox %s: %w", r.Text(0), err)
		}
		rows = append(rows, found)
		return nil
	}, args...)
	return rows, err
}

func (f *Fleet) rows(where string, args ...any) (rows []row, err error) {
	err = f.db.Read(func(tx *eventlog.Tx) error {
		rows, err = selectRows(tx, where, args...)
		return err
	})
	return rows, err
}

func (r *row) put(tx *eventlog.Tx) error {
	record, err := json.Marshal(r.SandboxRecord)
	private, stateErr := json.Marshal(r.state)
	if err = cmp.Or(err, stateErr); err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO sandboxes VALUES (?1, nullif(?2, ''), ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET name = nullif(?2, ''), status = ?3, record = ?4, state = ?5`,
		r.ID, r.heldName(), r.Status, string(record), string(private))
}

// heldName is the name that no other sandbox can have.
func (r *row) heldName() string {
	if r.Status == wire.StatusDestroyed {
		return ""
	}
	return r.Name
}

func (r *row) announce(tx *eventlog.Tx, event string) error {
	_, err := tx.AppendFor(r.ID, "", event, Changed{r.Name, r.Parent, r.Status, r.Reason})
	return err
}

// active reports whether it may have a guest.
func (r *row) active() bool { return r.Status == wire.StatusRunning || r.Status == wire.StatusCreating }

// title names it for people.
func (r *row) title() string {
	if r.Name == "" {
		return "sandbox " + r.ID
	}
	return fmt.Sprintf("sandbox %s (%s)", r.Name, r.ID)
}

// find returns the row of a sandbox that is not destroyed. The error for one that is has that code.
func (f *Fleet) find(ctx context.Context, ref string, destroyed fault.Code) (row, error) {
	rows, err := f.rows(`(id = ?1 OR name = ?1) AND status != ?2`, ref, wire.StatusDestroyed)
	if err != nil {
		return row{}, err
	} else if len(rows) > 0 {
		return rows[0], nil
	}
	last, found, err := f.findDestroyed(ctx, ref)
	if err != nil {
		return row{}, err
	} else if found {
		return row{}, last.gone(destroyed)
	}
	return row{}, marked{fault.New(fault.NotFound, "there is no sandbox %.70q", ref).WithHint("`redoubt sandbox list` shows them"), ErrNoSandbox}
}

// namesRemembered is how many of the last destroyed sandboxes are found by name.
const namesRemembered = 1000

// findDestroyed returns what the log knows of one, which has no row any more.
func (f *Fleet) findDestroyed(ctx context.Context, ref string) (last row, found bool, err error) {
	search, left := eventlog.Search{Match: func(k eventlog.Kind) bool { return k.Type == EventDestroyed }}, namesRemembered
	if isID(ref) {
		search.Sandbox = ref
	}
	_, err = f.db.Find(ctx, search, func(e eventlog.Event) bool {
		var c Changed
		if found = json.Unmarshal(e.Data, &c) == nil && (e.Sandbox == ref || c.Name == ref && ref != ""); found {
			last.SandboxRecord = wire.SandboxRecord{ID: e.Sandbox, Name: c.Name, Status: c.Status, Reason: c.Message, UpdatedAt: e.Time.Unix()}
		}
		left--
		return !found && left > 0
	})
	return last, found, err
}
