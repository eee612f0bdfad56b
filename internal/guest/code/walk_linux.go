package code

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strings"
	"unsafe"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gitfile"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxGlobs      = 64
	maxGlobBraces = 4 // matching tries every combination of their choices
)

var (
	errHidden = errors.New("the policy hides it")
	errKernel = errors.New("it is the kernel's, and holds no text")
)

// entry is a file, or a folder with the rules from above it.
type entry struct {
	path    string // resolved; a folder's has a slash at its end
	ignores *ignores
}

func (e entry) isDir() bool { return strings.HasSuffix(e.path, "/") }

// ignores are the rules that hold in a folder. As in ripgrep, any .ignore file overrides git's.
type ignores struct{ own, git gitfile.Ignores }

func (i *ignores) match(name string, folder bool) bool {
	if ignored, decided := i.own.Decide(name, folder); decided {
		return ignored
	}
	return i.git.Match(name, folder)
}

func (s *search) open(e entry, flags int) (fd int, err error) {
	// To open a mask would also pass for a denial, in the next command's result.
	if s.Files.IsMask(strings.TrimSuffix(e.path, "/")) {
		return -1, errHidden
	}
	return files.OpenBelow(s.top, cmp.Or(e.path[len(s.topPath):], "."), flags)
}

// list returns what is to be searched in a folder, in order.
func (s *search) list(folder entry, buf []byte) ([]entry, error) {
	fd, err := s.open(folder, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(fd)
	// The kernel would show this thread the guest's own entries in /proc.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil || fs.Type == unix.PROC_SUPER_MAGIC || fs.Type == unix.SYSFS_MAGIC {
		return nil, cmp.Or(err, errKernel)
	}
	entries, err := readFolder(fd, folder.path, buf)
	if err != nil {
		return nil, err
	}
	rules := s.rulesIn(folder.path, folder.ignores, func(name string) bool {
		return slices.ContainsFunc(entries, func(e entry) bool { return e.path[len(folder.path):] == name })
	})
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		name := strings.TrimSuffix(e.path, "/")
		return name[len(folder.path):] == ".git" || rules.match(name, e.isDir()) || !wanted(s.Globs, name[len(s.topPath):], e.isDir())
	})
	for i := range entries {
		entries[i].ignores = rules
	}
	slices.SortFunc(entries, func(a, b entry) int { return view.ComparePaths(a.path[len(folder.path):], b.path[len(folder.path):]) })
	return entries, nil
}

// readFolder returns the regular files and the folders in one.
func readFolder(fd int, prefix string, buf []byte) (entries []entry, err error) {
	const lengthAt, typeAt, nameAt = unsafe.Offsetof(unix.Dirent{}.Reclen), unsafe.Offsetof(unix.Dirent{}.Type), unsafe.Offsetof(unix.Dirent{}.Name)
	for {
		n, err := unix.Getdents(fd, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if n <= 0 {
			return entries, err
		}
		for records := buf[:n]; len(records) > 0; records = records[binary.NativeEndian.Uint16(records[lengthAt:]):] {
			name, kind := records[nameAt:], records[typeAt]
			name = name[:bytes.IndexByte(name, 0)]
			if kind == unix.DT_UNKNOWN {
				var st unix.Stat_t
				_ = unix.Fstatat(fd, string(name), &st, unix.AT_SYMLINK_NOFOLLOW) // one that has gone is of no kind
				kind = byte(st.Mode >> 12)
			}
			if kind == unix.DT_REG {
				entries = append(entries, entry{path: prefix + string(name)})
			} else if kind == unix.DT_DIR && string(name) != "." && string(name) != ".." {
				entries = append(entries, entry{path: prefix + string(name) + "/"})
			}
		}
	}
}

// inherited returns the rules from the folders between the workspace and the top.
func (s *search) inherited() *ignores {
	rules, workspace := &ignores{}, s.Files.Workspace()
	if !policy.Within(workspace, path.Clean(s.topPath)) {
		return rules
	}
	for i := len(workspace); i < len(s.topPath)-1; i++ {
		if folder := s.topPath[:i+1]; s.topPath[i] == '/' {
			rules = s.rulesIn(folder, rules, func(name string) bool {
				found, err := s.Files.Stat(wire.StatParams{Path: wire.Text(folder + name), NoFollow: true}, nil)
				return err == nil && found.IsDir == strings.HasSuffix(name, "/") && found.Target == ""
			})
		}
	}
	return rules
}

// rulesIn adds a folder's own rules to those from above it. A repository takes none of git's from there.
func (s *search) rulesIn(folder string, above *ignores, has func(name string) bool) *ignores {
	if s.All {
		return above
	}
	read := func(name string) string {
		text, _ := s.Files.ReadText(wire.Text(name)) // one that cannot be read has no rules
		return text
	}
	// In a linked worktree or a submodule, files say where the git folder is.
	follow := func(from, to string) string {
		if to = strings.TrimSpace(to); path.IsAbs(to) {
			return to
		}
		return from + "/" + to
	}
	rules, git := *above, ""
	if has(".git/") {
		git = folder + ".git"
	} else if has(".git") {
		git = follow(folder, strings.TrimPrefix(read(folder+".git"), "gitdir:"))
		git = follow(git, read(git+"/commondir"))
	}
	if git != "" {
		rules.git = gitfile.Ignores{}.With(folder, []byte(read(git+"/info/exclude")))
	}
	if has(".gitignore") {
		rules.git = rules.git.With(folder, []byte(read(folder+".gitignore")))
	}
	if has(".ignore") {
		rules.own = rules.own.With(folder, []byte(read(folder+".ignore")))
	}
	return &rules
}

func checkGlobs(globs []string) error {
	if len(globs) > maxGlobs {
		return fault.New(fault.TooLarge, "there are %d globs", len(globs)).WithHint("give at most %d", maxGlobs)
	}
	for _, glob := range globs {
		if len(glob) > unix.NAME_MAX || strings.Count(glob, "{") > maxGlobBraces {
			return fault.New(fault.TooLarge, "the glob %.60q is too large", glob).WithHint("use at most %d bytes and %d pairs of braces", unix.NAME_MAX, maxGlobBraces)
		} else if glob == "" || !doublestar.ValidatePattern(glob) {
			return fault.New(fault.Invalid, "the glob %q is malformed", glob).WithHint(`close its brackets, or escape them with \`)
		}
	}
	return nil
}

// wanted applies globs to a path from the top. One without a slash is for names.
func wanted(globs []string, name string, folder bool) bool {
	narrowed, included := false, false
	for _, glob := range globs {
		glob, excludes := strings.CutPrefix(glob, "!")
		subject := name
		if glob = strings.TrimSuffix(glob, "/"); !strings.Contains(glob, "/") {
			subject = path.Base(name)
		}
		matches := doublestar.MatchUnvalidated(strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/"), subject)
		if matches && excludes {
			return false
		}
		narrowed, included = narrowed || !excludes, included || matches
	}
	return folder || included || !narrowed
}
