package view

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/gitfile"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Bounds on what is read of a repository.
const (
	maxConfigSize   = 1 << 20
	maxIndexSize    = 256 << 20
	maxIncludeDepth = 10 // git's own limit
	maxGitDirs      = 500
	maxModuleDepth  = 8
)

const gitRuns = "it tells git what to run"

func (r resolver) isGitDir(dir string) bool {
	has := func(name string) bool { return !r.resolve(dir + "/" + name).missing() }
	return has("HEAD") && (has("objects") || has("commondir"))
}

// gitDir returns the git folder of a working tree, following a .git file.
func (b *builder) gitDir(worktree string) place {
	p := b.resolve(worktree + "/.git")
	if p.isFile() {
		return b.pointer(p.path, worktree, "gitdir: ")
	}
	return p
}

// pointer follows a file that holds one path, taken from dir.
func (b *builder) pointer(file, dir, prefix string) place {
	data, err := readFile(file, maxConfigSize)
	if err != nil {
		return place{err: err}
	}
	return b.resolve(from(dir, strings.TrimPrefix(strings.TrimRight(string(data), "\r\n"), prefix)))
}

// protectRepository protects what tells git what to run in a working tree.
func (b *builder) protectRepository(worktree string) {
	dotGit := worktree + "/.git"
	if b.resolve(dotGit).isFile() {
		b.cover(dotGit, Protected, ByDefault, "it tells git where the repository is")
	}
	dir := b.gitDir(worktree)
	if dir.missing() || dir.path == "" {
		return
	}
	common := b.pointer(dir.path+"/commondir", dir.path, "")
	if worktree == b.Workspace && !b.host.FilesOnly && b.policy.Bare == nil && !slices.Contains([]Access{ReadWrite, Hidden}, b.decide(dir.path).Access) {
		b.grantGitDir(dir, common)
	}
	if worktree == b.Workspace {
		b.GitDirs = slices.DeleteFunc([]string{dir.path, common.path}, func(name string) bool { return name == "" })
	}
	if b.resolve(dotGit).isFile() {
		dotGit = dir.path
	}
	b.protectGitDir(dotGit, worktree)
	if common.isDir() {
		b.protectGitDir(common.path, worktree)
	}
}

// grantGitDir opens the git folder of a linked worktree or a submodule. The
// workspace's .git file could name any repository, so that one must agree.
func (b *builder) grantGitDir(dir, common place) {
	const reason = "this worktree's git folder"
	if b.pointer(dir.path+"/gitdir", dir.path, "").path == b.Workspace+"/.git" &&
		common.isDir() && path.Dir(dir.path) == common.path+"/worktrees" {
		b.grant(place{path: common.path, links: dir.links}, ReadWrite, ByDefault, reason)
		return
	}
	back := gitfile.Last(b.readGitConfig(dir.path+"/config", nil), "core.worktree")
	if back != "" && b.resolve(from(dir.path, back)).path == b.Workspace {
		b.grant(dir, ReadWrite, ByDefault, reason)
		return
	}
	b.Notices = append(b.Notices, "git will not work: "+dir.path+" does not point back to this workspace; if it is yours, add --rw "+dir.path)
}

func (b *builder) protectGitDir(dir, worktree string) {
	resolved := b.resolve(dir).path
	if b.seen[resolved] || len(b.seen) >= maxGitDirs || b.decide(resolved).Access != ReadWrite {
		return
	}
	b.seen[resolved] = true
	for _, name := range policy.GitStartup() {
		b.cover(dir+"/"+name, Protected, ByDefault, gitRuns)
	}
	protectInclude := func(file, _ string) bool {
		b.cover(file, Protected, ByDefault, gitRuns)
		return true
	}
	settings := slices.Concat(b.readGitConfig(dir+"/config", protectInclude), b.readGitConfig(dir+"/config.worktree", protectInclude))
	if back := gitfile.Last(settings, "core.worktree"); back != "" {
		worktree = from(dir, back)
	}
	b.protectHooksPath(settings, worktree)

	entries, _ := readDir(dir+"/worktrees", maxGitDirs)
	for _, e := range entries {
		linked := dir + "/worktrees/" + e.Name()
		b.cover(linked+"/gitdir", Protected, ByDefault, "it tells git where a worktree is")
		b.protectGitDir(linked, worktree)
	}
	b.protectModules(dir+"/modules", worktree, maxModuleDepth)
}

// protectModules finds submodules' git folders, whose names may have slashes.
func (b *builder) protectModules(dir, worktree string, depth int) {
	entries, _ := readDir(dir, maxGitDirs)
	for _, e := range entries {
		switch name := dir + "/" + e.Name(); {
		case !e.IsDir() || len(b.seen) >= maxGitDirs:
		case b.isGitDir(name) || !b.resolve(name+"/hooks").missing():
			b.protectGitDir(name, worktree)
		case depth > 0:
			b.seen[name] = true // so that it counts towards the bound
			b.protectModules(name, worktree, depth-1)
		}
	}
}

func (b *builder) protectHooksPath(settings []gitfile.Setting, worktree string) {
	hooks := gitfile.Last(settings, "core.hooksPath")
	if hooks == "" {
		return
	}
	// Husky's hooks, in "_", only call the scripts in the folder above.
	b.cover(strings.TrimSuffix(b.gitPath(worktree, hooks), "/_"), Protected, ByDefault, gitRuns)
}

// gitPath expands a path from git's configuration.
func (b *builder) gitPath(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return b.Home + "/" + rest
	}
	return from(dir, name)
}

// readGitConfig returns a file's settings, with those of each included file for
// which follow, if not nil, returns true. A file that git would refuse has none.
func (b *builder) readGitConfig(file string, follow func(file, condition string) bool) []gitfile.Setting {
	left := maxGitDirs // files may include each other many times over
	var read func(file string, depth int) []gitfile.Setting
	read = func(file string, depth int) (all []gitfile.Setting) {
		data, err := readFile(file, maxConfigSize)
		if left--; err != nil || left < 0 {
			return nil
		}
		settings, _ := gitfile.ParseConfig(data)
		for _, s := range settings {
			all = append(all, s)
			if s.Name == "path" && (s.Section == "include" || s.Section == "includeif") && follow != nil && depth < maxIncludeDepth {
				if included := b.gitPath(path.Dir(file), s.Value); follow(included, s.Subsection) {
					all = append(all, read(included, depth+1)...)
				}
			}
		}
		return all
	}
	return read(file, 0)
}

// gitIndex holds the hash of each tracked path.
type gitIndex []gitfile.IndexEntry

// staged returns the hash that git's index has for a file, or nil.
func (b *builder) staged(file string) []byte {
	worktree := path.Dir(file)
	for b.resolve(worktree + "/.git").missing() {
		if worktree = path.Dir(worktree); worktree == "/" {
			return nil
		}
	}
	index, ok := b.indexes[worktree]
	if !ok {
		data, _ := readFile(b.gitDir(worktree).path+"/index", maxIndexSize)
		index, _ = gitfile.ReadIndex(data) // without an index nothing is tracked, and so all is hidden
		b.indexes[worktree] = index
	}
	rel, _ := policy.Below(worktree, file)
	i := slices.IndexFunc(index, func(e gitfile.IndexEntry) bool { return e.Path == rel })
	if i < 0 {
		return nil
	}
	return index[i].Hash
}

// StagedEmpty returns the hidden .env files that git has taken in as the empty
// masks that it saw. A checkout on the host would empty the real ones.
func (v *View) StagedEmpty() (names []string) {
	b := newBuilder(v)
	for _, name := range v.Found {
		if _, hidden := v.hides[name]; hidden {
			if staged := b.staged(name); staged != nil && bytes.Equal(staged, gitfile.BlobHash(nil, len(staged))) {
				names = append(names, name)
			}
		}
	}
	return names
}

// tracked reports whether git tracks the file that name leads to. A command can
// add a hidden file to the index, but only without knowing its content.
func (b *builder) tracked(name, file string) bool {
	staged := b.staged(file)
	if staged == nil {
		return false
	}
	if content, err := readFile(file, maxConfigSize); err == nil && bytes.Equal(staged, gitfile.BlobHash(content, len(staged))) {
		return true
	}
	return !bytes.Equal(staged, gitfile.BlobHash(nil, len(staged))) && !slices.Contains(b.remembered(), name)
}
