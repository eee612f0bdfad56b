// Package srt is the srt command: it reads that tool's flags and settings, and
// confines one command as it would. docs/migrating.md lists what differs.
package srt

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// follows is the release of srt whose interface this has.
const follows = "0.0.78"

const exitTimedOut = 124

// Main runs the command line and returns its exit status.
func Main(args []string) int {
	f, err := parseFlags(args)
	switch {
	case err != nil:
		return fail(err)
	case f.help:
		fmt.Print(usage)
		return 0
	case f.version:
		fmt.Printf("%s (redoubt %s)\n", follows, cli.Version())
		return 0
	}
	face, err := prepare(f)
	if err != nil {
		return fail(err)
	}
	ended, err := face.Run()
	switch {
	case err != nil:
		return max(fail(err), ended.Status)
	case ended.TimedOut:
		fmt.Fprintf(os.Stderr, "Error: the command timed out after %s, as limits.timeout says\n", face.Policy.Limits.Timeout)
		return exitTimedOut
	case ended.Signal == syscall.SIGINT || ended.Signal == syscall.SIGTERM:
		return 0
	case ended.Signal != 0:
		fmt.Fprintln(os.Stderr, "Process killed by signal: "+unix.SignalName(ended.Signal))
		return 1
	}
	return ended.Status
}

func fail(err error) int {
	fmt.Fprintln(os.Stderr, "Error: "+cli.Explain(err))
	return 1
}

func warn(err error) { fmt.Fprintln(os.Stderr, "Warning: "+cli.Explain(err)) }

func prepare(f flags) (face cli.Face, err error) {
	face.Env = policy.ParseEnviron(os.Environ())
	debug := func(string) {}
	if f.debug || face.Env["SRT_DEBUG"] != "" {
		debug = func(text string) { fmt.Fprintln(os.Stderr, "[SandboxDebug] "+printable.Line(text)) }
	}
	face.Notify = debug
	if !filepath.IsAbs(face.Env["HOME"]) {
		if face.Env["HOME"] = accountHome(); face.Env["HOME"] == "" {
			return face, fault.New(fault.Invalid, "cannot tell where your home is").WithHint("set HOME")
		}
	}
	s, err := loadSettings(f.settings, face.Env["HOME"], debug)
	if err != nil {
		return face, err
	}
	switch {
	case f.script != "":
		debug("Command string mode (-c): " + f.script)
		face.Argv = inShell(f.script)
		if len(f.words) > 1 || len(f.words) == 1 && !strings.HasSuffix(f.words[0], "sh") {
			warn(fault.New(fault.Invalid, "-c is srt's own option, so %.200q is not run", strings.Join(f.words, " ")).WithHint("put -- before the command"))
		}
	case len(f.words) == 0:
		return face, fault.New(fault.Invalid, "No command specified. Use -c <command> or provide command arguments.")
	default:
		debug("Original command: " + strings.Join(f.words, " "))
		face.Argv = argv(f.words)
	}
	if f.controlFD != 0 {
		if face.Entered, err = control(f.controlFD, debug); err != nil {
			return face, err
		}
	}
	face.Policy, err = s.translate(face.Env, f.controlFD != 0)
	return face, err
}

// accountHome is for callers that pass on no HOME, as ipybox.
func accountHome() string {
	id := fmt.Sprint(os.Getuid())
	if account, err := user.LookupId(id); err == nil {
		return account.HomeDir
	}
	// An account from a directory service is not in /etc/passwd.
	entry, _ := exec.Command("/usr/bin/getent", "passwd", id).Output()
	if fields := strings.Split(string(entry), ":"); len(fields) == 7 {
		return fields[5]
	}
	return ""
}

// argv takes one word as shell code, and several as an argument list.
func argv(words []string) []string {
	if len(words) == 1 {
		return inShell(words[0])
	}
	if _, err := exec.LookPath(words[0]); err == nil {
		return words
	}
	if name, _, ok := strings.Cut(words[0], "="); ok && !strings.Contains(name, "/") {
		return append([]string{"/usr/bin/env", "--"}, words...)
	}
	return slices.Concat(inShell(`"$@"`), []string{"bash"}, words) // it may be one of the shell's own, such as exit
}

func inShell(code string) []string {
	for _, shell := range []string{"/bin/bash", "bash"} {
		if path, err := exec.LookPath(shell); err == nil {
			return []string{path, "-c", "--", code}
		}
	}
	return []string{"/bin/sh", "-c", "--", code}
}
