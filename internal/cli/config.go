package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// xdg returns Redoubt's folder under one of the XDG bases, or "" if there is none.
func (a *app) xdg(variable, fallback string) string {
	if base := a.env[variable]; filepath.IsAbs(base) {
		return filepath.Join(base, "redoubt")
	}
	if home := a.env["HOME"]; filepath.IsAbs(home) {
		return filepath.Join(home, fallback, "redoubt")
	}
	return ""
}

func (a *app) configDir() string { return a.xdg("XDG_CONFIG_HOME", ".config") }

func (a *app) config() (engine.Config, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return engine.Config{}, fault.New(fault.Invalid, "cannot tell the current folder: %w", err).WithHint("change to one that exists")
	}
	usual := a.xdg("XDG_STATE_HOME", ".local/state")
	state := cmp.Or(a.env["REDOUBT_HOME"], usual)
	if state == "" {
		return engine.Config{}, fault.New(fault.Invalid, "there is no folder to keep state in").WithHint("set HOME or REDOUBT_HOME")
	}
	if info, err := os.Stat(a.env["HOME"]); err == nil && state == usual && a.env["SUDO_UID"] != "" {
		if st, ok := info.Sys().(*syscall.Stat_t); ok && int(st.Uid) != os.Geteuid() {
			return engine.Config{}, fault.New(fault.Invalid, "%s is another user's home, and state kept there would lock them out", a.env["HOME"]).
				WithHint("Redoubt needs no sudo; if you do, use sudo -H")
		}
	}
	if !filepath.IsAbs(state) {
		state = filepath.Join(cwd, state)
	}
	host := view.Host{Env: a.env, Cwd: cwd, Root: os.Geteuid() == 0}
	host.Executable, _ = os.Executable() // if it has no name, nothing can overwrite it
	var sandboxes local.Driver
	var containers map[string]driver.Containers
	if a.drivers != nil {
		// Each guest would pay for its size, in time and in memory.
		if sandboxes.Program, err = programs.FindGuest(); err != nil {
			return engine.Config{}, err
		}
		containers = a.drivers(sandboxes.Program)
	}
	if dir := a.configDir(); dir != "" {
		host.Own = append(host.Own, dir)
	}
	if _, err := os.Lstat(usual); err == nil && usual != state {
		host.Own = append(host.Own, usual)
	}
	tell := func(text string) { say("%s", text) }
	return engine.Config{
		StateDir: state, Driver: sandboxes, Containers: containers, Host: host,
		Notify: tell, Waiting: tell, Alarm: soundAlarm, Progress: showProgress(),
	}, nil
}
