// Package policy says what a sandbox may read, write, reach and consume. It is
// plain types and decisions: nothing here touches the file system.
package policy

import "time"

// Policy is what the user asked for, on top of the defaults. Start from Default.
//
// A path may be absolute, start with "~/", or be relative to the workspace, and
// may be a glob. It covers everything below it.
type Policy struct {
	Workspace string `json:"workspace"`
	// File is the policy file that was read, if any. No sandbox can reach it.
	File string `json:"file,omitempty"`
	// Profile is the agent's profile that was laid over it, if any.
	Profile string `json:"profile,omitempty"`
	// Optional holds those of the paths below that need not exist.
	Optional []string `json:"-"`

	ReadOnly  []string `json:"readOnly,omitempty"`
	ReadWrite []string `json:"readWrite,omitempty"`
	Hide      []string `json:"hide,omitempty"`
	Protect   []string `json:"protect,omitempty"`
	Unhide    []string `json:"unhide,omitempty"`
	Unprotect []string `json:"unprotect,omitempty"`
	CopyHome  []string `json:"copyHome,omitempty"`
	ShareHome bool     `json:"shareHome,omitempty"`
	// SearchDepth is how many path elements below the workspace the search for
	// files that are hidden or protected by default reaches.
	SearchDepth int `json:"searchDepth"`

	// Env holds NAME, which passes the host's value and may be a glob, or
	// NAME=VALUE. Later entries win. Values may be secret, so it is never encoded.
	Env []string `json:"-"`

	// Bare, if set, takes the place of the defaults.
	Bare *Bare `json:"bare,omitempty"`
	// NoLinks forbids making symbolic links anywhere. It is for a sandbox whose files a program on the host serves.
	NoLinks bool `json:"noLinks,omitempty"`

	Container   Container   `json:"container,omitzero"`
	Network     Network     `json:"network"`
	Reach       Reach       `json:"reach,omitzero"`
	Install     Install     `json:"install"`
	GPU         bool        `json:"gpu,omitempty"`
	Limits      Limits      `json:"limits"`
	Checkpoints Checkpoints `json:"checkpoints"`
}

// Limits bounds what a sandbox consumes. Zero means no limit.
type Limits struct {
	Timeout time.Duration `json:"timeoutNs,omitempty"`
	Memory  Size          `json:"memory,omitempty"`
	CPUs    float64       `json:"cpus,omitempty"`
	Pids    int           `json:"pids,omitempty"`
}

// Checkpoints says what checkpoints leave out and how large the store may grow.
type Checkpoints struct {
	// Auto has a lasting sandbox save its workspace without being asked.
	Auto bool `json:"auto"`
	// Exclude holds workspace-relative paths and globs that are never saved or restored.
	Exclude []string `json:"exclude,omitempty"`
	// MaxFiles and MaxSize bound the workspace: a larger one is refused.
	MaxFiles int  `json:"maxFiles"`
	MaxSize  Size `json:"maxSize"`
	// KeepRuns and KeepDays bound each workspace's automatic history.
	KeepRuns int `json:"keepRuns"`
	KeepDays int `json:"keepDays"`
	// Quota bounds the store. MinFree is the space that it leaves on its disk,
	// or a twentieth of the disk if that is less.
	Quota   Size `json:"quota"`
	MinFree Size `json:"minFree"`
}

// Size is a number of bytes.
type Size int64

// DefaultPids is the number of processes and threads that a sandbox may have
// unless its policy says otherwise.
const DefaultPids = 4096

// Default returns the policy of a sandbox that was given no flag and no file.
func Default() Policy {
	return Policy{
		Workspace:   ".",
		SearchDepth: 3,
		Network:     NetNone,
		Install:     InstallWheels,
		Limits:      Limits{Pids: DefaultPids},
		Checkpoints: Checkpoints{
			Auto:     true,
			MaxFiles: 500_000,
			MaxSize:  20 << 30,
			KeepRuns: 200,
			KeepDays: 30,
			Quota:    50 << 30,
			MinFree:  1 << 30,
		},
	}
}
