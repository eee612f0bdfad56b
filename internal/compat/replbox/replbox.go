// Package replbox is the commands repl-box and repl-box-client. The first serves
// repl-box's socket protocol from one session of a lasting sandbox.
package replbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func socketPath() string { return cmp.Or(os.Getenv("REPL_BOX_SOCKET"), "/tmp/repl-box.sock") }

// launch is what the module repl_box says of its process, by flags that are not for people.
type launch struct {
	python string
	// imports are read from, beside what PYTHONPATH names.
	imports []string
	// owned says that stdin is a socket: it is told how the start went, and its end is ours.
	owned bool
}

// Server is the command repl-box.
func Server(args []string) int { return cli.MainAs(command, nil, args) }

func command(inv cli.Invocation) *cobra.Command {
	var l launch
	cmd := &cobra.Command{
		Use:   "repl-box",
		Short: "Serve a sandboxed Python session on a Unix socket",
		Long: `Serves one Python session, in a sandbox over the current folder, to your own processes.

  REPL_BOX_SOCKET      the socket; by default /tmp/repl-box.sock
  REPL_BOX_INIT        a file with a pickled dict of variables, which is loaded and deleted
  REPL_BOX_TRANSCRIPT  if 1, stdout is a transcript with In [N] and Out[N]
  REDOUBT_POLICY       a policy file, in place of your usual one`,
		Args: inv.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Also where a shell has had us ignore SIGINT, as it does in the background.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			if l.owned {
				go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
			}
			ready := false
			err := l.serve(ctx, inv, func(opened wire.Opened) { ready = true; l.announce(opened) })
			if l.owned && !ready && err != nil {
				inv.Exit(1)
				return json.NewEncoder(os.Stdin).Encode(map[string]string{"error": cli.Explain(err)})
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&l.python, "python", "", "")
	flags.StringArrayVar(&l.imports, "imports", nil, "")
	flags.BoolVar(&l.owned, "owned", false, "")
	for _, name := range []string{"python", "imports", "owned"} {
		flags.Lookup(name).Hidden = true
	}
	return cmd
}

func (l launch) announce(opened wire.Opened) {
	if l.owned {
		_ = json.NewEncoder(os.Stdin).Encode(opened) // if the owner has gone, the reader sees that too
	} else {
		fmt.Fprintln(os.Stderr, "repl-box listening on", printable.Line(socketPath()))
	}
}

// serve returns once ctx has ended, and the sandbox and the socket are gone.
func (l launch) serve(ctx context.Context, inv cli.Invocation, ready func(wire.Opened)) (err error) {
	initial, err := takeInitial()
	if err != nil {
		return err
	} else if initial != nil {
		defer initial.Close()
	}
	config, err := inv.Config()
	if err != nil {
		return err
	}
	o, err := options.FromEnvironment(".")
	if err != nil {
		return err
	}
	p, err := options.Policy(o, inv.ConfigDir(), config.Host.Cwd)
	if err != nil {
		return err
	}
	p.Env = slices.Concat([]string{"PYTHONPATH"}, p.Env)

	// The socket comes first, since only what exists can be hidden. Early clients wait in its queue.
	door, err := listen(socketPath())
	if err != nil {
		return err
	}
	defer door.close()
	config.Host.Own = append(config.Host.Own, door.path)
	e := engine.New(config)
	defer e.Close()
	box, err := e.Open(ctx, p, engine.OpenOptions{
		Timeout: p.Limits.Timeout, Python: cmp.Or(l.python, installedPython()),
		Imports: slices.Concat(filepath.SplitList(os.Getenv("PYTHONPATH")), l.imports),
	})
	if err != nil {
		return err
	}
	s := &session{inv: inv, box: box, transcript: os.Getenv("REPL_BOX_TRANSCRIPT") == "1", turn: make(chan struct{}, 1)}
	defer func() { err = errors.Join(err, box.Close()); s.tell() }()
	if err := s.begin(ctx, initial); err != nil {
		return err
	}
	ready(box.Describe())
	if err := door.serve(ctx, s); err != nil {
		return err
	}
	if !l.owned {
		fmt.Fprintf(os.Stderr, "Shutting down (%s)\n", printable.Line(socketPath()))
	}
	return nil
}

// takeInitial opens and deletes the file of variables, if there is one.
func takeInitial() (*os.File, error) {
	name := os.Getenv("REPL_BOX_INIT")
	if name == "" {
		return nil, nil
	}
	const hint = "name a file with a pickled dict, or unset it"
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fault.New(fault.Invalid, "REPL_BOX_INIT names %s, which is not a file", name).WithHint(hint)
	}
	file, err := os.Open(name)
	if err == nil {
		if err = os.Remove(name); err == nil {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, fault.New(fault.Invalid, "cannot use REPL_BOX_INIT: %w", err).WithHint(hint)
}

// installedPython returns the interpreter of the environment that this program is installed in, or "".
func installedPython() string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	python := filepath.Join(filepath.Dir(self), "python3")
	if _, err := os.Stat(python); err != nil {
		return ""
	}
	return python
}
