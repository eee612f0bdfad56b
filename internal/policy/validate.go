package policy

import (
	"cmp"
	"math"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	minMemory      Size = 4 << 20
	maxPids             = 4 << 20 // the kernel's PID_MAX_LIMIT
	maxSearchDepth      = 10
	maxKeepDays         = 100_000 // still fits a time.Duration
	maxCount            = math.MaxInt32
)

// Validate reports the first value of p that no sandbox could honour. It does not check the syntax of
// the rules for files, since what is no valid glob may be a file's very name.
func (p Policy) Validate() error {
	return cmp.Or(
		labelled("workspace", checkPathText(p.Workspace)),
		checkEach("read-only paths", p.ReadOnly, checkPathText),
		checkEach("writable paths", p.ReadWrite, checkPathText),
		checkEach("paths to hide", p.Hide, checkPathText),
		checkEach("paths to protect", p.Protect, checkPathText),
		checkEach("paths to unhide", p.Unhide, checkPathText),
		checkEach("paths to unprotect", p.Unprotect, checkPathText),
		checkEach("home files to copy", p.CopyHome, checkPathText),
		labelled("search depth", checkRange(p.SearchDepth, 1, maxSearchDepth)),
		checkEach("environment", p.Env, checkEnvEntry),
		p.Container.validate(),
		checkNetwork(p.Network),
		checkReach(p.Network, p.Reach),
		checkInstall(p.Install),
		p.Limits.validate(),
		p.Checkpoints.validate(),
	)
}

func (l Limits) validate() error {
	if l.Timeout < 0 {
		return fault.New(fault.Invalid, "timeout: %v is negative", l.Timeout).WithHint("use 0 for no limit")
	}
	if l.CPUs != 0 && !validCPUs(l.CPUs) {
		return fault.New(fault.Invalid, "cpu limit: %v is out of range", l.CPUs).
			WithHint("use a number from %v to %v", minCPUs, maxCPUs)
	}
	return cmp.Or(
		labelled("memory limit", checkMemory(l.Memory)),
		labelled("process limit", checkRange(l.Pids, 0, maxPids)),
	)
}

func (c Checkpoints) validate() error {
	return cmp.Or(
		checkEach("checkpoints.exclude", c.Exclude, checkExclude),
		labelled("checkpoints.maxFiles", checkRange(c.MaxFiles, 0, maxCount)),
		labelled("checkpoints.maxSize", checkSize(c.MaxSize)),
		labelled("checkpoints.keepRuns", checkRange(c.KeepRuns, 0, maxCount)),
		labelled("checkpoints.keepDays", checkRange(c.KeepDays, 0, maxKeepDays)),
		labelled("checkpoints.quota", checkSize(c.Quota)),
		labelled("checkpoints.minFree", checkSize(c.MinFree)),
	)
}

// labelled says what err, which may be nil, is about, and keeps its hint.
func labelled(label string, err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Invalid, "%s: %w", label, err).WithHint("%s", fault.From(err).Hint)
}

func checkEach(label string, entries []string, check func(string) error) error {
	for _, entry := range entries {
		if err := check(entry); err != nil {
			return labelled(label, err)
		}
	}
	return nil
}

func checkRange(n, least, most int) error {
	if n < least || n > most {
		return fault.New(fault.Invalid, "%d is out of range", n).WithHint("use a number from %d to %d", least, most)
	}
	return nil
}

func checkSize(s Size) error {
	if s < 0 {
		return fault.New(fault.Invalid, "%v is negative", s).WithHint("write a size such as 512M or 1.5G")
	}
	return nil
}

func checkMemory(s Size) error {
	if s != 0 && s < minMemory {
		return fault.New(fault.Invalid, "%v is less than the %v that a sandbox needs to start", s, minMemory).
			WithHint("a bare number is bytes: write a size such as 512M, or 0 for no limit")
	}
	return nil
}

func checkNetwork(n Network) error {
	mode, err := ParseNetwork(string(n))
	if err == nil && mode != n {
		return fault.New(fault.Invalid, "unknown network mode %.40q", n).WithHint("did you mean %q?", mode)
	}
	return err
}

func checkPathText(name string) error {
	switch {
	case name == "":
		return fault.New(fault.Invalid, "a path is empty").WithHint(`name a file or folder; "." is the current one`)
	case strings.ContainsRune(name, 0):
		return fault.New(fault.Invalid, "path %.200q contains a NUL byte", name).WithHint("remove the NUL byte")
	}
	return nil
}

func checkPathGlob(glob string) error {
	return cmp.Or(checkPathText(glob), CheckGlob(glob))
}

// CheckGlob refuses a malformed glob.
func CheckGlob(glob string) error {
	if !doublestar.ValidatePattern(glob) {
		return fault.New(fault.Invalid, "%.200q is not a valid glob", glob).
			WithHint("close each [ and {, or put a backslash before it to mean the character itself")
	}
	return nil
}

func checkExclude(glob string) error {
	first, _, _ := strings.Cut(path.Clean(glob), "/")
	if first == "" || first == "~" || first == ".." {
		return fault.New(fault.Invalid, "%.200q is not relative to the workspace", glob).
			WithHint(`write a path such as "build" or "**/*.log"`)
	}
	return checkPathGlob(glob)
}

// checkEnvEntry never quotes the entry's value, which may be secret.
func checkEnvEntry(entry string) error {
	name, _, hasValue := strings.Cut(entry, "=")
	switch {
	case name == "":
		return fault.New(fault.Invalid, "a variable has no name").WithHint("write NAME or NAME=VALUE")
	case strings.ContainsRune(entry, 0):
		return fault.New(fault.Invalid, "variable %.80q contains a NUL byte", name).WithHint("remove the NUL byte")
	case hasValue:
		return nil
	}
	return CheckGlob(name)
}
