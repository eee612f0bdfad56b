// Package inspect judges files that a command created where a default would
// have protected them. It exists so that git init, clone and submodule add raise
// no alarm: whatever it does not know to be harmless is a finding.
package inspect

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/gitfile"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxFileSize bounds the work.
const maxFileSize = 1 << 20

type inspector struct {
	seen     map[string]bool
	findings []wire.Finding
}

// Inspect implements wire.Inspect.
func Inspect(p wire.InspectParams, _ *wire.Stream) (wire.InspectResult, error) {
	in := inspector{seen: map[string]bool{}}
	for _, name := range p.Paths {
		in.inspect(name)
	}
	return wire.InspectResult{Findings: in.findings}, nil
}

func (in *inspector) report(name, why string) {
	if len(in.findings) < wire.MaxFindings {
		in.findings = append(in.findings, wire.Finding{Path: wire.Text(name), Why: why})
	}
}

func (in *inspector) inspect(name string) {
	info, err := os.Lstat(name)
	if in.seen[name] || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return
	}
	in.seen[name] = true
	base, inGit := path.Base(name), isGitDir(path.Dir(name))
	switch {
	case err != nil:
		in.report(name, "it cannot be examined")
	case info.Mode()&fs.ModeSymlink != 0:
		in.report(name, "it is a link, in the place of a file that programs on the host act on")
	case base == ".git":
		in.repository(name, info)
	case base == ".gitmodules":
		in.config(name, shellUpdates)
	case inGit && (base == "config" || base == "config.worktree"):
		in.config(name, gitfile.Risky)
	case inGit && base == "hooks":
		in.hooks(name)
	case inGit && (base == "commondir" || base == "gitdir") && path.Base(path.Dir(path.Dir(name))) == "worktrees":
		// This is how git worktree add writes them.
		if text, err := read(name); base == "commondir" && (err != nil || strings.TrimSpace(text) != "../..") {
			in.report(name, "it points git to another repository's settings and hooks")
		}
	case inGit && base == "commondir":
		in.report(name, "it points git to another repository's settings and hooks")
	case !info.IsDir() || len(names(name)) > 0:
		in.report(name, "programs on the host may run what it says")
	}
}

func isGitDir(dir string) bool {
	_, err := os.Lstat(dir + "/HEAD")
	return err == nil || path.Base(dir) == ".git"
}

// repository inspects the git folder that .git is or points to.
func (in *inspector) repository(name string, info fs.FileInfo) {
	dir := name
	if !info.IsDir() {
		text, err := read(name)
		if err != nil {
			in.report(name, "it cannot be examined")
			return
		}
		if dir = strings.TrimPrefix(strings.TrimRight(text, "\r\n"), "gitdir: "); !path.IsAbs(dir) {
			dir = path.Dir(name) + "/" + dir
		}
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
	}
	for _, file := range policy.GitStartup() {
		in.inspect(dir + "/" + file)
	}
}

func (in *inspector) config(name string, risky func([]gitfile.Setting) []string) {
	text, err := read(name)
	if err != nil {
		in.report(name, "it cannot be examined")
		return
	}
	if settings, err := gitfile.ParseConfig([]byte(text)); err != nil {
		in.report(name, "it is not a configuration as git writes one")
	} else if keys := risky(settings); len(keys) > 0 {
		in.report(name, fmt.Sprintf("it sets %.200s, which can make git run a program", strings.Join(keys, ", ")))
	}
}

func shellUpdates(settings []gitfile.Setting) (keys []string) {
	for _, s := range settings {
		if s.Name == "update" && strings.HasPrefix(s.Value, "!") {
			keys = append(keys, s.Key())
		}
	}
	return keys
}

func (in *inspector) hooks(dir string) {
	for _, name := range names(dir) {
		if !strings.HasSuffix(name, ".sample") {
			in.report(dir+"/"+name, "git runs this hook")
		}
	}
}

func names(dir string) []string {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	list, _ := f.Readdirnames(-1)
	slices.Sort(list)
	return list
}

// read returns a small regular file's content.
func read(name string) (string, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return "", fs.ErrInvalid
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize))
	return string(data), err
}
