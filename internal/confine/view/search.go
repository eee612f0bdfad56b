package view

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Bounds on the search of a workspace, which keep the start of a sandbox quick.
const (
	maxSearchFolders = 2000
	maxSearchEntries = 40_000
	maxGrantFolders  = 500 // of all other grants together
)

const runsLater = "it can make the host run code later"

// Search says how much of the workspace was searched for files that are hidden
// or protected by default.
type Search struct {
	Depth   int `json:"depth"`
	Folders int `json:"folders"`
	// Cut is set if a bound stopped the search before it had covered that depth.
	Cut bool `json:"cut"`
}

// search looks through the top of the workspace, and of the folders that the user granted or imports from.
func (b *builder) search() {
	startup := policy.WorkspaceStartup()
	var locked bool
	bare, whole := b.policy.Bare != nil, b.writesWorkspace()
	if whole {
		b.Searched, locked = b.walk([]string{b.Workspace}, maxSearchFolders, startup)
	}
	if b.Searched.Cut {
		b.Notices = append(b.Notices, fmt.Sprintf(
			"looked for .env files and git hooks in only the first %d folders of this workspace; cover others with --hide and --protect",
			b.Searched.Folders))
	}
	var granted []string
	for name, rule := range b.grants {
		if bare && rule.Access != ReadWrite {
			continue // it hides nothing by default, so there is only something to protect
		}
		if (rule.Origin == ByUser || slices.Contains(b.imports, name)) && name != b.Workspace && (!whole || !policy.Within(b.Workspace, name) || b.decide(path.Dir(name)).Access == Hidden) {
			granted = append(granted, name)
		}
	}
	slices.Sort(granted)
	b.walk(granted, maxGrantFolders, startup)
	if b.Searched.Cut || locked {
		for _, name := range append([]string{b.Workspace + "/.git", b.Workspace + "/.env"}, b.remembered()...) {
			if policy.Within(b.Workspace, name) && !slices.Contains(b.Found, name) && !b.resolve(name).missing() {
				b.consider(name, startup)
			}
		}
	}
}

// walk considers each name below the roots, nearest folders first. It reports whether a folder was locked.
func (b *builder) walk(level []string, maxFolders int, startup []string) (s Search, locked bool) {
	s.Depth = b.policy.SearchDepth
	entries := 0
	for range s.Depth {
		var next []string
		listings := readDirs(level[:min(len(level), maxFolders-s.Folders)], maxSearchEntries-entries)
		for i, dir := range level {
			if i == len(listings) || entries > maxSearchEntries {
				s.Cut = true
				return s, locked
			}
			listing := listings[i].entries
			locked = locked || errors.Is(listings[i].err, fs.ErrPermission)
			entries, s.Folders = entries+len(listing), s.Folders+1
			for _, e := range listing {
				if !e.IsDir() && e.Name()[0] != '.' {
					continue
				}
				name, dotted := dir+"/"+e.Name(), e.Name()[0] == '.'
				if _, hidden := b.hides[name]; hidden || e.Name() == "node_modules" || name == b.Workspace {
					continue
				}
				if dotted {
					b.consider(name, startup)
				}
				// Outside the workspace, folders with a dot are mostly caches.
				if e.IsDir() && e.Name() != ".git" && (!dotted || policy.Within(b.Workspace, name)) {
					next = append(next, name)
				}
			}
		}
		level = next
	}
	s.Cut = entries > maxSearchEntries
	return s, locked
}

type listing struct {
	entries []fs.DirEntry
	err     error
}

// readDirs lists folders side by side, from the first on, until they have had more than limit entries.
func readDirs(dirs []string, limit int) []listing {
	const worthAThread = 32
	listings := make([]listing, len(dirs))
	var next, total atomic.Int64
	work := func() {
		for total.Load() <= int64(limit) {
			i := int(next.Add(1)) - 1
			if i >= len(dirs) {
				return
			}
			listings[i].entries, listings[i].err = readDir(dirs[i], limit+1)
			total.Add(int64(len(listings[i].entries)))
		}
	}
	var wg sync.WaitGroup
	for range min(len(dirs)/worthAThread, runtime.GOMAXPROCS(0)-1, 3) {
		wg.Go(work)
	}
	work()
	wg.Wait()
	return listings[:min(int(next.Load()), len(dirs))]
}

func (b *builder) remembered() []string {
	if b.host.Remembered == nil {
		return nil
	}
	return b.host.Remembered(b.Workspace)
}

// consider covers a name in the workspace if a default applies to it.
func (b *builder) consider(name string, startup []string) {
	dir, base := path.Dir(name), path.Base(name)
	found := false
	switch {
	case base == ".git":
		b.protectRepository(dir)
		found = true
	case policy.IsEnvFile(base) && b.policy.Bare == nil:
		// A virtual environment is often called .env too.
		if p := b.resolve(name); !p.missing() && (p.err != nil || p.isFile()) && !b.tracked(name, p.path) {
			b.cover(name, Hidden, ByDefault, "a .env file that git does not track")
			found = true
		}
	default:
		for _, entry := range startup {
			if first, _, _ := strings.Cut(entry, "/"); first == base {
				b.cover(dir+"/"+entry, Protected, ByDefault, runsLater)
				found = true
			}
		}
	}
	if found {
		b.Found = append(b.Found, name)
	}
}

// Suspect reports whether a path in the workspace that a command wrote is one
// that a default would protect, however deep it lies. If so it returns the
// protected path, which may be a folder above it.
func (v *View) Suspect(rel string) (string, bool) {
	if v.Apart() { // the host runs nothing there
		return "", false
	}
	elements := strings.Split(rel, "/")
	if slices.Contains(elements, "node_modules") && !slices.Contains(elements, ".git") {
		return "", false // packages ship their authors' editor settings
	}
	startup, git := policy.WorkspaceStartup(), policy.GitStartup()
	for i, element := range elements {
		name := path.Join(v.Workspace, path.Join(elements[:i+1]...))
		switch {
		case slices.Contains(startup, element), i > 0 && slices.Contains(startup, elements[i-1]+"/"+element):
		case element == ".git" && i == len(elements)-1:
		case slices.Contains(git, element) && (resolver{}).isGitDir(path.Dir(name)):
		default:
			continue
		}
		return name, !v.unprotect.Covers(name) && v.decide(name).Access == ReadWrite
	}
	return "", false
}
