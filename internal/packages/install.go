package packages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// DefaultTimeout bounds an install whose caller named no time.
const DefaultTimeout = 10 * time.Minute

// maxOutput bounds what is kept of the installer's output.
const maxOutput = 256 << 10

// Request is one install.
type Request struct {
	Requirements []string
	// Shared puts them into the sandbox's virtual environment on the host, and not into the folder.
	Shared bool
	// Timeout includes the wait for an earlier install. Zero means none.
	Timeout time.Duration
	// Output, if set, gets the installer's lines as they come, without credentials.
	Output io.Writer
	// Notify is told of settings that are passed over.
	Notify func(text string)

	// Policy and View are those of the sandbox that the packages are for.
	Policy policy.Policy
	View   *view.View
	// Ask runs a command in that sandbox, and returns what it printed.
	Ask func(ctx context.Context, argv []string) (string, error)

	// Driver starts the installer's sandbox, for the user whom Host describes.
	Driver driver.Driver
	Host   view.Host
}

// installation is an install in progress.
type installation struct {
	Request
	folder *Folder
	dir    string // all that it writes until it commits
	wanted []requirement
	have   inventory
	index  *index
	tool   tool
	kept   *capture.Buffer
	output *redactor
}

// Install adds packages to the folder. If it fails, the folder is as it was.
func (f *Folder) Install(ctx context.Context, r Request) (result wire.InstallResult, err error) {
	in := &installation{Request: r, folder: f, dir: filepath.Join(f.dir, "installing"), kept: capture.New(maxOutput)}
	if in.wanted, err = parseRequirements(r.Requirements, r.Policy.Install); err != nil {
		return result, err
	}
	if r.View.Python.Executable == "" {
		return result, fault.New(fault.Unsupported, "this sandbox has no Python to install packages for").
			WithHint("put python3 on PATH, or name an interpreter with the option python")
	}
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Timeout, fault.New(fault.TimedOut, "the install took more than %v, and changed nothing", r.Timeout).
			WithHint("give it a longer timeout; what was downloaded is cached"))
		defer cancel()
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
	if f.closed {
		return result, fault.New(fault.Closed, "the sandbox is closed")
	}
	result.Installed, err = in.run(ctx)
	result.Installer, result.Output = in.tool.name, in.kept.String()
	_ = lease.RemoveAll(in.dir) // the next install, or Close, tries again
	switch {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, syscall.ENOSPC):
		err = noSpace()
	}
	return result, err
}

func (in *installation) run(ctx context.Context) (installed []wire.Package, err error) {
	if in.index, err = readIndex(in.View, in.Host.Env); err != nil {
		return nil, err
	}
	in.output = newRedactor(io.MultiWriter(in.kept, cmp.Or(in.Output, io.Discard)), in.index.secrets())
	for _, notice := range in.index.notices {
		in.Notify(in.output.clean(notice))
	}
	if in.have, err = takeInventory(ctx, in.Request); err != nil {
		return nil, err
	}
	if in.tool, err = findTool(in.View, in.have.library); err != nil {
		return nil, err
	}
	if err := lease.RemoveAll(in.dir); err != nil {
		return nil, err
	}
	fetched, err := in.resolve(ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range fetched.dists {
		if d.fromURL && in.Policy.Install != policy.InstallAny {
			return nil, urlDependency(d.Name)
		}
	}
	fetched.drop(func(d *dist) bool { return !d.fromURL && in.have.packages[d.Name].version == d.Version })
	if len(fetched.dists) > 0 && in.Shared {
		if err := in.commitShared(ctx, fetched); err != nil {
			return nil, fmt.Errorf("add the packages to the environment: %w", err)
		}
	} else if len(fetched.dists) > 0 {
		if err := in.folder.commit(ctx, filepath.Join(in.dir, "next"), fetched, in.View.Python.Executable); err != nil {
			return nil, fmt.Errorf("add the packages to the sandbox: %w", err)
		}
	}
	return fetched.packages(), nil
}

// resolve fetches what is missing. If an extra is wanted of a package that is
// present, it goes round again with the real package of that version for its stub.
func (in *installation) resolve(ctx context.Context) (*contents, error) {
	unstubbed := map[string]bool{}
	var pins []string
	for round := 0; ; round++ {
		fetched, err := in.fetch(ctx, filepath.Join(in.dir, strconv.Itoa(round)), unstubbed, pins)
		if err != nil {
			return nil, err
		}
		before := len(pins)
		for _, name := range in.have.withExtras(in.wanted, fetched) {
			if !unstubbed[name] {
				unstubbed[name], pins = true, append(pins, name+"=="+in.have.packages[name].version)
			}
		}
		if len(pins) == before {
			return fetched, nil
		}
	}
}

// fetch runs the tool once, in a new sandbox and a new folder.
func (in *installation) fetch(ctx context.Context, dir string, unstubbed map[string]bool, pins []string) (*contents, error) {
	c := in.tool.command(in.index, in.Policy.Install, in.wanted, pins)
	if err := in.prepare(dir, c, unstubbed); err != nil {
		return nil, fmt.Errorf("prepare the install: %w", err)
	}
	outcome, err := in.confine(ctx, c)
	if err != nil {
		return nil, err
	}
	if outcome.ExitCode != 0 {
		log, _ := readFile(filepath.Join(dir, "work", "log"), maxMetadata) // only pip keeps one
		return nil, explain(in.tool.name, in.Policy.Install, in.kept.String(), string(log))
	}
	added, err := readContents(filepath.Join(dir, "out"))
	if err == nil {
		added.spare(in.tool.python.Library)
	}
	return added, err
}

// prepare writes a virtual environment that holds no code, and the tool's files.
func (in *installation) prepare(dir string, c *command, unstubbed map[string]bool) error {
	work, out := filepath.Join(dir, "work"), filepath.Join(dir, "out")
	cache := filepath.Join(in.folder.state, "packages", "cache", in.tool.name)
	if in.Policy.Install == policy.InstallAny {
		cache = filepath.Join(in.dir, "cache") // a build could poison the shared one
	}
	site := filepath.Join("lib", in.have.library, "site-packages")
	venv := filepath.Join(work, "venv")
	for _, dir := range []string{out, cache, filepath.Join(venv, "bin"), filepath.Join(venv, site)} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	for inside, source := range map[string]string{workDir: work, outDir: out, cacheDir: cache} {
		c.mounts = append(c.mounts, view.Mount{Kind: view.Bind, Path: inside, Source: source, Writable: true, Make: true})
	}
	python := in.tool.python.Executable
	c.files["venv/pyvenv.cfg"] = "home = " + filepath.Dir(python) + "\ninclude-system-site-packages = false\n"
	for name, content := range c.files {
		if err := os.WriteFile(filepath.Join(work, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	// With --prefix, uv looks for what is present there, and pip in its own environment.
	stubs := venv
	if in.tool.name == "uv" {
		stubs = out
		if err := os.Symlink("lib", filepath.Join(out, "lib64")); err != nil {
			return err
		}
	}
	return cmp.Or(os.Symlink(python, filepath.Join(venv, "bin", "python")), in.have.writeStubs(filepath.Join(stubs, site), unstubbed))
}

// confine runs a command with the host's network, and without the workload's files.
func (in *installation) confine(ctx context.Context, c *command) (wire.ExecResult, error) {
	spec := driver.Spec{Policy: policy.Default(), Host: in.Host}
	spec.Policy.Network, spec.Policy.ReadOnly, spec.Policy.File = policy.NetHost, in.index.local, in.Policy.File
	spec.Host.Python = nil
	spec.Host.Installer = &view.Installer{Python: in.tool.python, Mounts: c.mounts, Hide: in.View.Withheld()}
	guest, err := in.Driver.Start(ctx, spec)
	if err != nil {
		return wire.ExecResult{}, fmt.Errorf("start the installer's sandbox: %w", err)
	}
	defer guest.Close()
	call, err := wire.Exec.Start(ctx, guest.Conn(), wire.ExecParams{
		Job: 1, Argv: c.argv, Env: c.env.Pairs(), Dir: view.InstallerDir, JoinStderr: true, KillRest: true,
	})
	if err != nil {
		return wire.ExecResult{}, guest.Explain(err)
	}
	defer call.Close()
	_ = call.Send(wire.End, nil) // of its input; Wait meets any error too
	outcome, err := call.Wait(func(kind wire.Kind, data []byte) (err error) {
		if kind == wire.Stdout {
			_, err = in.output.Write(data)
		}
		return err
	})
	if err = cmp.Or(guest.Explain(err), in.output.flush()); err != nil {
		return outcome, fmt.Errorf("run %s: %w", in.tool.name, err)
	}
	return outcome, nil
}
