package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// recipe is what a sandbox is started from. It is settled at its creation, so a policy file is read
// only then. It holds the values of variables, and so is a file of its own, which goes with the sandbox.
type recipe struct {
	Policy       policy.Policy `json:"policy"`
	Scratch      bool          `json:"scratch,omitempty"`
	Fork         bool          `json:"fork,omitempty"`
	Python       wire.Text     `json:"python,omitempty"`
	CallerPython wire.Text     `json:"caller_python,omitempty"`
	// Env, if set, stands in for the gateway's environment.
	Env wire.Texts `json:"env,omitempty"`

	// These are set only in the file. They hold what a policy's JSON leaves out, or spoils unless it is UTF-8.
	Workspace wire.Text             `json:"workspace"`
	File      wire.Text             `json:"file,omitempty"`
	Lists     map[string]wire.Texts `json:"lists"`
}

func lists(p *policy.Policy) map[string]*[]string {
	return map[string]*[]string{
		"ro": &p.ReadOnly, "rw": &p.ReadWrite, "hide": &p.Hide, "protect": &p.Protect, "unhide": &p.Unhide, "unprotect": &p.Unprotect,
		"copy_home": &p.CopyHome, "optional": &p.Optional, "env": &p.Env, "exclude": &p.Checkpoints.Exclude, "sockets": &p.Reach.UnixSockets,
	}
}

func (r recipe) options(id string) engine.OpenOptions {
	return engine.OpenOptions{
		Kept: id, Scratch: r.Scratch, Timeout: r.Policy.Limits.Timeout, Python: string(r.Python), CallerPython: string(r.CallerPython),
	}
}

func (r recipe) forFork(workspace wire.Text) *recipe {
	r.Fork, r.Policy.Workspace, r.Policy.Reach.Publish = true, string(workspace), nil
	return &r
}

func (f *Fleet) path(elem ...string) string {
	return filepath.Join(f.engine.StateDir, "fleet", filepath.Join(elem...))
}

func (f *Fleet) recipePath(id string) string { return f.path(id + ".json") }

// write is durable. Of a caller's variables it keeps those that a start uses, and so no other secret of theirs.
func (r recipe) write(name string) error {
	r.Workspace, r.File, r.Lists = wire.Text(r.Policy.Workspace), wire.Text(r.Policy.File), map[string]wire.Texts{}
	for key, list := range lists(&r.Policy) {
		r.Lists[key] = *list
	}
	passed := r.Policy.Environment(policy.ParseEnviron(r.Env), nil)
	r.Env = slices.DeleteFunc(slices.Clone(r.Env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		_, passes := passed[name]
		return !passes && !hostSettings().Names(name) && !slices.ContainsFunc(r.Policy.Secrets(), func(s policy.Secret) bool { return s.Name == name })
	})
	data, _ := json.Marshal(r) // it holds only strings and numbers
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = file.Write(data)
		err = cmp.Or(err, file.Sync(), file.Close())
	}
	if err == nil {
		if file, err = os.Open(filepath.Dir(name)); err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
	}
	if err != nil {
		return fmt.Errorf("save the sandbox's settings: %w", err)
	}
	return nil
}

// hostSettings are the variables that the host's side of a sandbox reads: the view, the proxy and the installer.
func hostSettings() policy.Patterns {
	return strings.Fields(`HOME XDG_* GIT_CONFIG_GLOBAL GOPATH GOMODCACHE GOPROXY LD_LIBRARY_PATH *_VISIBLE_DEVICES REDOUBT_LANDLOCK_ABI
		{HTTP,HTTPS,ALL,NO}_PROXY {http,https,all,no}_proxy SSL_CERT_{FILE,DIR} *_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO NETRC PIP_* UV_*`)
}

// recipeOf returns a copy of a sandbox's recipe, which is in memory if it is owned.
func (f *Fleet) recipeOf(id string, inMemory *recipe) (*recipe, error) {
	if inMemory != nil {
		return new(*inMemory), nil
	}
	r := new(recipe)
	data, err := os.ReadFile(f.recipePath(id))
	if err == nil {
		err = json.Unmarshal(data, r)
	}
	if err != nil {
		return nil, fault.New(fault.Damaged, "read the settings of sandbox %s: %w", id, err).WithHint("restore the state folder from a backup, or destroy the sandbox")
	}
	r.Policy.Workspace, r.Policy.File = string(r.Workspace), string(r.File)
	for key, list := range lists(&r.Policy) {
		*list = r.Lists[key]
	}
	return r, nil
}
