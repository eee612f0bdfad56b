package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wholefile"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Each container is marked with its state folder and a name. The name is known for as long as a process
// holds the lease of that name, or a kept guest's folder has it. It is written down before the container is made.

// driverFile is in the folder of a kept guest that is in a container, with its driver and its name.
const driverFile = "driver"

// sweepTime bounds a look at one engine or namespace.
const sweepTime = 30 * time.Second

func (e *Engine) marks(elem ...string) string {
	return filepath.Join(e.StateDir, "marks", filepath.Join(elem...))
}

func (e *Engine) containers(name string) (driver.Containers, error) {
	if d := e.Containers[name]; d != nil {
		return d, nil
	} else if e.Containers == nil {
		return nil, fault.New(wire.NeedsContainers, "only redoubtd has the %s driver", name).WithHint("name it with --driver, or run redoubtd")
	}
	return nil, fault.New(fault.Unsupported, "this build has no %.40s driver", name).WithHint("use another")
}

// readMark returns no names for a guest of the local driver.
func readMark(kept string) (driverName, name string) {
	text, _ := os.ReadFile(filepath.Join(kept, driverFile))
	driverName, name, _ = strings.Cut(string(text), " ")
	return driverName, name
}

// driverOf returns the driver that started a kept guest.
func (e *Engine) driverOf(kept string) (driver.Driver, error) {
	if name, _ := readMark(kept); name != "" {
		return e.containers(name)
	}
	return e.Driver, nil
}

// lives is Alive, by whichever driver can tell.
func (e *Engine) lives(kept string) bool {
	d, err := e.driverOf(kept)
	return err != nil || d.Alive(kept)
}

// owner returns what the state folder's containers are marked with. A copy of the folder has another.
func (e *Engine) owner() (string, error) {
	name := e.marks("owner")
	secret, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err = wholefile.Create(name, []byte(rand.Text())); err == nil {
			secret, err = os.ReadFile(name)
		}
	}
	sum := sha256.Sum256(append(secret, e.keptDir("")...))
	return hex.EncodeToString(sum[:12]), err
}

// mark gives a spec its Mark and StateDir. Unless it is kept, that is known until the caller removes the lease.
func (e *Engine) mark(spec *driver.Spec) (held *lease.Folder, err error) {
	c := spec.Policy.Container
	spec.StateDir = e.StateDir
	if spec.Mark.Owner, err = e.owner(); err == nil {
		err = os.MkdirAll(e.marks("places", c.Driver+"@"+c.Namespace), 0o700)
	}
	switch {
	case err != nil:
	case spec.Kept != "":
		spec.Mark.Name = strings.ToLower(rand.Text())
		err = wholefile.ReplaceUnsynced(filepath.Join(spec.Kept, driverFile), []byte(c.Driver+" "+spec.Mark.Name))
	default:
		if held, err = lease.New(e.marks("held")); err == nil {
			spec.Mark.Name = heldName(spec.Mark.Owner, held.Path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("note the container down: %w", err)
	}
	return held, nil
}

func heldName(owner, folder string) string { return owner[:12] + "-" + filepath.Base(folder) }

// knownNames may be asked while containers are being made.
func (e *Engine) knownNames(owner string) func(name string) bool {
	known := map[string]bool{}
	return func(name string) bool {
		if known[name] {
			return true
		}
		held, err := os.ReadDir(e.marks("held"))
		for _, entry := range held {
			known[heldName(owner, entry.Name())] = true
		}
		kept, keptErr := os.ReadDir(e.keptDir(""))
		errs := []error{err, keptErr}
		for _, sandbox := range kept {
			guests, err := os.ReadDir(e.keptDir(sandbox.Name()))
			errs = append(errs, err)
			for _, guest := range guests {
				if strings.HasPrefix(guest.Name(), guestPrefix) {
					text, err := os.ReadFile(filepath.Join(e.keptDir(sandbox.Name()), guest.Name(), driverFile))
					_, mark, _ := strings.Cut(string(text), " ")
					known[mark], errs = true, append(errs, err)
				}
			}
		}
		for _, err := range errs {
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return true // in doubt
			}
		}
		return known[name]
	}
}

// forgetAbandoned reports whether any container's process has died.
func (e *Engine) forgetAbandoned() (found bool) {
	for dead := range lease.Expired(e.marks("held")) {
		_, found = dead.Remove(), true // or the next one does
	}
	return found
}

// Reconcile removes the containers that were made for this state folder and that nothing
// here knows any more, wherever it has ever made one. It returns their names.
func (e *Engine) Reconcile(ctx context.Context) (removed []string, err error) {
	places, _ := os.ReadDir(e.marks("places")) // there may never have been one
	if len(places) == 0 || e.Containers == nil {
		return nil, nil
	}
	owner, err := e.owner()
	if err != nil {
		return nil, err
	}
	e.forgetAbandoned()
	for _, entry := range places {
		var place policy.Container
		place.Driver, place.Namespace, _ = strings.Cut(entry.Name(), "@")
		if d := e.Containers[place.Driver]; d != nil {
			ctx, cancel := context.WithTimeout(ctx, sweepTime)
			names, failed := d.Sweep(ctx, place, owner, e.knownNames(owner))
			cancel()
			removed, err = append(removed, names...), errors.Join(err, failed)
		}
	}
	return removed, err
}

// sweepContainers is Reconcile for a process that is no gateway, and so only after another was killed.
func (e *Engine) sweepContainers(ctx context.Context) {
	if e.Containers != nil && e.forgetAbandoned() {
		_, _ = e.Reconcile(ctx) // their guests have ended by themselves
	}
}

// Warm keeps containers ready for scratch sandboxes with this policy, until ctx ends.
func (e *Engine) Warm(ctx context.Context, p policy.Policy, count int) error {
	warmer, err := e.warmer(p)
	if err != nil {
		return err
	}
	spec := driver.Spec{Policy: p, Host: e.Host, Apart: cmp.Or(workdir(p), scratchInside), Notify: e.Notify}
	held, err := e.mark(&spec)
	if err != nil {
		return err
	}
	return errors.Join(warmer.Warm(ctx, spec, count), held.Remove())
}

// CanWarm returns why Warm would be refused, or nil.
func (e *Engine) CanWarm(p policy.Policy) error {
	_, err := e.warmer(p)
	return err
}

func (e *Engine) warmer(p policy.Policy) (driver.Warmer, error) {
	if warmer, ok := e.Containers[p.Container.Driver].(driver.Warmer); ok {
		return warmer, nil
	}
	return nil, fault.New(fault.Unsupported, "the %s driver has no warm pool", p.Container.DriverName()).WithHint("choose the driver kubernetes, or keep none warm")
}
