package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// strictCeiling is that of an exposed gateway without a file: scratch workspaces, and nothing else of the machine.
const strictCeiling = `{"limits": {"sandboxes": 64, "pids": 4096}}`

// loadCeiling reads the operator's file, and puts it out of every sandbox's reach.
func (f *Fleet) loadCeiling() (err error) {
	o, host := &f.options, &f.engine.Host
	name, data := o.Ceiling, []byte(strictCeiling)
	if usual := filepath.Join(o.ConfigDir, "ceiling.json"); name == "" && o.ConfigDir != "" {
		// A dangling link counts: the operator believes that ceiling to be in force.
		if _, err := os.Lstat(usual); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			name = usual
		}
	}
	if name == "" && !o.Exposed {
		return nil
	} else if name != "" {
		if !filepath.IsAbs(name) {
			name = host.Cwd + "/" + name
		}
		if data, err = options.ReadPolicy(name); err != nil {
			return fault.New(fault.Invalid, "cannot read the ceiling: %w", errors.Unwrap(err)).WithHint("check the path; docs/sandboxes.md describes the file")
		}
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() { // one that was piped in is nowhere to be reached
			host.Own = append(slices.Clip(host.Own), name)
		}
	}
	c, err := policy.ParseCeiling(name, data)
	if err != nil {
		return err
	}
	if name == "" && o.Offered && o.Workspace != "" {
		c.Folders.ReadWrite = append(c.Folders.ReadWrite, o.Workspace)
	}
	if err := view.ResolveFolders(&c.Folders, host.Env["HOME"]); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	f.ceiling = c
	o.Logger.Info("ceiling", "file", cmp.Or(name, "none, so the strict one holds"), "writable", c.Folders.ReadWrite, "network", c.Network)
	return nil
}

// ceilingOver returns the ceiling that a running sandbox is under: the one that it started under, if this gateway has none.
func (f *Fleet) ceilingOver(r *row) *policy.Ceiling { return cmp.Or(f.ceiling, r.Ceiling) }

// admits refuses a running sandbox that may have been given more than this gateway's ceiling permits.
func (f *Fleet) admits(r *row) error {
	if f.ceiling == nil || r.Status != wire.StatusRunning || r.Owned || r.Ceiling == f.ceiling || reflect.DeepEqual(r.Ceiling, f.ceiling) {
		return nil
	}
	made, err := f.recipeOf(r.ID, nil)
	if err != nil {
		return err
	}
	r.Ceiling.Lower(&made.Policy) // as its start did
	if f.ceiling.AdmitsFolders(r.Ceiling) && f.ceiling.Check(made.Policy, f.engine.Host.Env) == nil {
		return nil
	}
	return marked{fault.New(fault.Denied, "%s was started under a wider ceiling than this gateway's, or none", r.title()).
		WithHint("stop it and start it again, which keeps its files and variables"), ErrNotRunning}
}
