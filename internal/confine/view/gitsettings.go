package view

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/redoubt-sandbox/redoubt/internal/gitfile"
)

// sharedGitSetting reports whether one of the user's own settings goes into the
// sandbox: who they are, and what decides the outcome of status, add and merge.
// The rest may hold tokens, or need keys and programs that are not there.
func sharedGitSetting(s gitfile.Setting) bool {
	switch s.Key() {
	case "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
		"init.defaultbranch", "safe.directory", "pull.rebase", "pull.ff", "merge.conflictstyle",
		"core.autocrlf", "core.eol", "core.filemode", "core.quotepath", "core.ignorecase":
		return true
	}
	return s.Section == "status" || s.Section == "filter" && s.Subsection == "lfs"
}

// addGitSettings writes the sandbox's git configuration. It takes the place of
// the system's, so that the private home's own can still override it.
func (b *builder) addGitSettings() error {
	config := cmp.Or(b.host.Env["XDG_CONFIG_HOME"], b.Home+"/.config")
	files := []string{config + "/git/config", b.Home + "/.gitconfig"}
	if file := b.host.Env["GIT_CONFIG_GLOBAL"]; file != "" {
		files = []string{from(b.host.Cwd, file)}
	}
	var user []gitfile.Setting
	for _, file := range files {
		user = append(user, b.readGitConfig(file, func(included, condition string) bool {
			b.cover(included, Protected, ByDefault, gitRuns)
			return b.includeApplies(condition)
		})...)
	}
	b.protectHooksPath(user, b.Workspace)

	shared := []gitfile.Setting{{Section: "include", Name: "path", Value: "/etc/gitconfig"}}
	for name, standard := range map[string]string{"excludesfile": "ignore", "attributesfile": "attributes"} {
		file := cmp.Or(gitfile.Last(user, "core."+name), config+"/git/"+standard)
		if p := b.resolve(b.gitPath(b.Workspace, file)); p.isFile() {
			b.offer(p, "git's "+standard+" patterns")
			shared = append(shared, gitfile.Setting{Section: "core", Name: name, Value: p.path})
		}
	}
	user = slices.DeleteFunc(user, func(s gitfile.Setting) bool { return !sharedGitSetting(s) })
	b.files = append(b.files, File{Path: GitConfig, Text: string(gitfile.FormatConfig(append(shared, user...)))})
	b.Env["GIT_CONFIG_SYSTEM"] = GitConfig
	return nil
}

// includeApplies evaluates the condition of an include for the workspace. Of
// git's conditions it knows the one that people choose an identity by.
func (b *builder) includeApplies(condition string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if kind != "gitdir" && kind != "gitdir/i" {
		return condition == ""
	}
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		pattern = escapeGlob(b.Home) + "/" + rest
	} else if !path.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	dir := b.gitDir(b.Workspace).path
	if kind == "gitdir/i" {
		pattern, dir = strings.ToLower(pattern), strings.ToLower(dir)
	}
	return doublestar.MatchUnvalidated(pattern, dir)
}
