// Package bubbleproc is the bubbleproc command, which the Python module of that
// name starts for each call. docs/migrating.md lists what differs from that tool.
package bubbleproc

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// follows is the release of bubbleproc whose interface this has.
const follows = "1.0.4"

// Exit statuses, beside the command's own.
const (
	exitFailed   = 1
	exitUsage    = 2
	exitTimedOut = 124
)

// setPrefix and a number name each variable that holds a NAME=VALUE from the
// module: any user can read arguments, and the real names could mislead this program.
const setPrefix = "BUBBLEPROC_SET_"

// request is what the flags ask for.
type request struct {
	ro, rw, env, passthrough, allowSecrets, unprotect []string
	network, shareHome, gpu                           bool
	cwd                                               string
	timeout                                           float64

	// For the module: its words are an argument list, it was run as a script, and where it waits to hear of the start.
	argv, script bool
	statusFD     int
}

func (r *request) flags() *pflag.FlagSet {
	set := pflag.NewFlagSet("bubbleproc", pflag.ContinueOnError)
	set.SetInterspersed(false)
	set.SetOutput(io.Discard)
	set.SortFlags = false
	set.StringArrayVar(&r.ro, "ro", nil, "let the command read this `path`")
	set.StringArrayVar(&r.rw, "rw", nil, "let it read and write this `path`")
	set.BoolVar(&r.network, "network", false, "give it the host's whole network")
	set.BoolVar(&r.shareHome, "share-home", false, "show your real home, read-only, with its secrets hidden")
	set.BoolVar(&r.gpu, "gpu", false, "pass the GPU's devices")
	set.StringVar(&r.cwd, "cwd", "", "start in this `folder`, and not in the first that it may write or read")
	set.StringArrayVar(&r.env, "env", nil, "set a variable: `NAME=VALUE`")
	set.StringArrayVar(&r.passthrough, "env-passthrough", nil, "pass your variable of this `name`")
	set.StringArrayVar(&r.allowSecrets, "allow-secret", nil, "do not hide this `path` of your home, such as .gnupg")
	set.StringArrayVar(&r.unprotect, "unprotect", nil, "let it write a `path` that makes the host run code, such as .git/config")
	set.Float64Var(&r.timeout, "timeout", 0, "end it after so many `seconds`")
	set.Bool("version", false, "print the version")
	set.BoolVar(&r.argv, "argv", false, "")
	set.BoolVar(&r.script, "script", false, "")
	set.IntVar(&r.statusFD, "status-fd", 0, "")
	for _, name := range []string{"argv", "script", "status-fd"} {
		set.Lookup(name).Hidden = true
	}
	return set
}

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	var r request
	set := r.flags()
	err := set.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Print("Usage: bubbleproc [flags] -- COMMAND...\n\nRun a command in a Redoubt sandbox. " +
			"One word is shell code, and several are an argument list.\n\n" + set.FlagUsages())
		return 0
	case err == nil && set.Changed("version"):
		fmt.Printf("bubbleproc %s (redoubt %s)\n", follows, cli.Version())
		return 0
	case err == nil:
		err = r.checkUsage(set.Args())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "bubbleproc: %s\nhint: see bubbleproc --help\n", printable.Line(err.Error()))
		return exitUsage
	}
	return r.run(set.Args())
}

func (r *request) checkUsage(words []string) error {
	if len(words) == 0 {
		return errors.New("no command to run")
	}
	if i := slices.IndexFunc(r.env, func(pair string) bool { return strings.Index(pair, "=") < 1 }); i >= 0 {
		return fmt.Errorf("--env %.40q is not NAME=VALUE", r.env[i])
	}
	if !(r.timeout >= 0 && r.timeout < 1e9) {
		return fmt.Errorf("--timeout %v is out of range", r.timeout)
	}
	return nil
}

func (r *request) run(words []string) int {
	programs.OnParentExit(func() { os.Exit(exitFailed) }) // and the sandbox with us
	face := cli.Face{Env: policy.ParseEnviron(os.Environ()), Argv: words}
	if len(words) == 1 && !r.argv {
		face.Argv = []string{"/bin/sh", "-c", "--", words[0]}
	}
	for i := 0; face.Env[setPrefix+strconv.Itoa(i)] != ""; i++ {
		r.env = append(r.env, face.Env[setPrefix+strconv.Itoa(i)])
	}
	if face.Env["BUBBLEPROC_DEBUG"] != "" {
		face.Notify = func(text string) { fmt.Fprintln(os.Stderr, "[bubbleproc] "+printable.Line(text)) }
		face.Notify(fmt.Sprintf("running %q with ro=%q rw=%q network=%t share_home=%t", face.Argv, r.ro, r.rw, r.network, r.shareHome))
	}
	// The module reads an error from it, or else its end once the sandbox stands.
	var status *os.File
	if r.statusFD > 2 {
		syscall.CloseOnExec(r.statusFD)
		status = os.NewFile(uintptr(r.statusFD), "status")
		face.Entered = func(*engine.Job) { _ = status.Close() }
	}
	var ended cli.Ended
	var err error
	if face.Policy, err = r.translate(face.Env); err == nil {
		ended, err = face.Run()
	}
	switch {
	case err != nil:
		if _, unheard := status.WriteString(cli.Explain(err)); unheard != nil {
			r.complain(cli.Explain(err))
		}
		return max(exitFailed, ended.Status)
	case ended.TimedOut:
		r.complain(fmt.Sprintf("the command timed out after %v seconds", r.timeout))
		return exitTimedOut
	}
	return ended.Status
}

func (r *request) complain(text string) {
	if r.script {
		fmt.Fprintln(os.Stderr, "Sandbox error: "+text)
	} else {
		fmt.Fprintln(os.Stderr, "bubbleproc error: "+text)
	}
}
