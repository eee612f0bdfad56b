// Package denial says which rule of a view stood in the way, and what would lift it.
package denial

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on what one run reports.
const (
	maxDenials    = 10
	maxGuesses    = 3
	maxGuessWords = 200
)

// OfCommand explains what a command ran into, where bumped are the covers that it opened. The
// kernel tells only the command about most refusals, so its last messages are read for clues.
func OfCommand(v *view.View, network policy.Network, bumped []string, failed bool, messages string) (list []wire.Denial) {
	add := func(d wire.Denial) {
		if !slices.ContainsFunc(list, func(have wire.Denial) bool { return have.Remedy == d.Remedy }) {
			list = append(list, d)
		}
	}
	for _, name := range bumped[:min(len(bumped), maxDenials)] {
		if len(name) > MaxPath {
			continue
		}
		verdict, _ := v.Explain(name)
		// Programs look at the system's secrets in passing, and do without.
		routine := !failed && policy.Within("/etc", name) && verdict.Rule != nil && verdict.Rule.Origin == view.ByDefault
		// A lock beside a protected file may have been the host's, unless the command complains of that file.
		foreign := verdict.Access == view.Protected && !strings.Contains(messages, path.Base(name))
		if verdict.Access != view.ReadWrite && !routine && !foreign {
			add(wire.Denial{Target: verdict.Path, Reason: v.Describe(verdict), Remedy: v.Remedy(verdict)})
		}
	}
	guesses := guess(v, network, messages, failed)
	for _, d := range guesses[:min(len(guesses), maxGuesses)] {
		add(d)
	}
	return list
}

// guess returns the denials that could be behind some error messages. If
// the command did not fail, it goes only by those about writing.
func guess(v *view.View, network policy.Network, messages string, failed bool) (guesses []wire.Denial) {
	words := 0
	add := func(d wire.Denial) {
		if d.Guess = true; !slices.ContainsFunc(guesses, func(have wire.Denial) bool { return have.Remedy == d.Remedy }) {
			guesses = append(guesses, d)
		}
	}
	for line := range strings.Lines(messages) {
		mentions := func(phrases ...string) bool {
			return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(line), phrase) })
		}
		writing := mentions("read-only file system", "resource busy")
		switch {
		case !failed && !writing:
		case network == policy.NetNone && mentions("network is unreachable", "could not resolve", "name resolution",
			"eai_again", "enetunreach", "goproxy=off", "dial tcp: lookup"):
			add(wire.Denial{Target: "network", Reason: "the sandbox has no network", Remedy: "to let it reach a host, add --allow HOST; for the whole internet, --net public"})
		case mentions("not a git repository") && v.Repository() != "":
			add(wire.Denial{Target: v.Repository(), Reason: "the workspace is only a part of the repository " + v.Repository(),
				Remedy: "to work in all of it, add --workspace " + printable.Argument(v.Repository())})
		case writing || mentions("no such file", "not found", "permission denied", "directory nonexistent"):
			for _, name := range pathsIn(line, writing) {
				if words++; words > maxGuessWords {
					return guesses
				}
				if !path.IsAbs(name) {
					name = path.Join(v.Dir, name)
				}
				verdict, exists := v.Explain(name)
				if held, ok := v.Holding(verdict.Path); ok && verdict.Access == view.ReadWrite && mentions("resource busy") {
					add(wire.Denial{Target: verdict.Path, Reason: v.Short(verdict.Path) + " cannot be moved or removed, as " + v.Describe(held), Remedy: v.Remedy(held)})
				} else if writing && verdict.Access != view.ReadWrite && verdict.Access != view.Private ||
					exists && !verdict.Access.Readable() && (verdict.Rule == nil || verdict.Rule.Path != verdict.Path) && !v.LeadsToGrant(verdict.Path) {
					add(wire.Denial{Target: verdict.Path, Reason: v.Describe(verdict), Remedy: v.Remedy(verdict)})
				}
			}
		}
	}
	return guesses
}

// pathsIn returns what could be paths in a message: each quoted stretch, each
// stretch between colons, and each word. A bare name counts if it is quoted and that is allowed.
func pathsIn(line string, bare bool) (names []string) {
	for _, separators := range []string{"'\"`‘’“”", ":", " \t:,;()'\"`‘’“”"} {
		for _, word := range strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
			word = strings.TrimSpace(word)
			if (path.IsAbs(word) || bare && (strings.Contains(line, "'"+word+"'") || strings.Contains(line, "‘"+word+"’")) || strings.HasPrefix(word, ".") || !strings.Contains(word, " ") && strings.Contains(word, "/")) &&
				!strings.ContainsAny(word, ":'\"\x00") && !slices.Contains(names, word) && !slices.Contains([]string{"/bin/sh", "/bin/bash"}, word) {
				names = append(names, word)
			}
		}
	}
	return names
}

// OfLaunch says so if a program that is not in the sandbox is on the host, whose PATH is hostPath.
func OfLaunch(v *view.View, hostPath string, err error, program string) error {
	if !fault.Is(err, fault.NoCommand) || fault.From(err).Hint != "" {
		return err
	}
	if program == "" || strings.ContainsAny(program, " =;|&") || slices.Contains([]string{"cd", "export", "source", "."}, program) {
		return fault.From(err).WithHint("no shell reads the command; for one, write: redoubt run -- sh -c 'COMMAND'")
	}
	dirs := []string{v.Dir}
	if !strings.Contains(program, "/") {
		dirs = filepath.SplitList(hostPath)
	}
	for _, dir := range dirs {
		name := program
		if !path.IsAbs(name) {
			name = path.Join(dir, name)
		}
		if verdict, exists := v.Explain(name); exists && !verdict.Access.Readable() {
			return fault.From(err).WithHint("%s; %s", v.Describe(verdict), v.Remedy(verdict))
		}
	}
	return err
}
