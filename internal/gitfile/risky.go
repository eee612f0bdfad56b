package gitfile

import "strings"

// Risky returns, once each and in order, the keys that could make git run a
// program or read another configuration file. Git gains such keys with every
// release, so all are risky except those that its everyday commands write.
//
// A submodule's core.worktree is one of those. It passes if it has the shape
// that git gives it; only the caller can tell where it leads.
func Risky(settings []Setting) []string {
	var keys []string
	seen := map[string]bool{}
	for _, s := range settings {
		if key := s.Key(); !seen[key] && !harmless(s) {
			seen[key] = true
			keys = append(keys, key)
		}
	}
	return keys
}

func harmless(s Setting) bool {
	key := s.Key()
	if s.Subsection != "" {
		key = s.Section + ".*." + s.Name
	}
	switch key {
	case "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates",
		"core.ignorecase", "core.precomposeunicode", "core.symlinks",
		"extensions.objectformat", "extensions.relativeworktrees",
		"branch.*.merge", "branch.*.rebase",
		"submodule.active", "submodule.*.active", "submodule.*.branch",
		"user.name", "user.email":
		return true
	case "core.worktree":
		return submoduleWorktree(s.Value)
	case "extensions.refstorage":
		return s.Value == "files" || s.Value == "reftable"
	case "submodule.*.update":
		return !strings.HasPrefix(s.Value, "!")

	// Wherever git takes the name of a remote it also takes a URL.
	case "submodule.*.url", "branch.*.remote", "extensions.partialclone":
		return harmlessURL(s.Value)
	case "remote.*.url", "remote.*.pushurl":
		return harmlessURL(s.Subsection) && harmlessURL(s.Value)
	case "remote.*.fetch", "remote.*.mirror", "remote.*.tagopt", "remote.*.promisor", "remote.*.partialclonefilter":
		return harmlessURL(s.Subsection)
	}
	return false
}

// harmlessURL refuses what could pass for an option of ssh, and what selects a
// remote helper: "NAME::" and an unknown "NAME://" both run git-remote-NAME.
func harmlessURL(url string) bool {
	scheme, rest, _ := strings.Cut(url, ":")
	if !every(scheme, func(c byte) bool { return isSectionByte(c) || c == '+' }) {
		return !strings.HasPrefix(url, "-") // a path, or user@host:path
	}
	if address, ok := strings.CutPrefix(rest, "//"); ok {
		switch scheme {
		case "https", "http", "ssh", "git", "file", "ftp", "ftps", "git+ssh", "ssh+git":
			return !strings.HasPrefix(address, "-")
		}
		return false
	}
	return !strings.HasPrefix(url, "-") && !strings.HasPrefix(rest, ":")
}

// submoduleWorktree reports whether dir climbs out of .git/modules/NAME, at
// least, and then only descends.
func submoduleWorktree(dir string) bool {
	rest, ok := strings.CutPrefix(dir, "../../../")
	for strings.HasPrefix(rest, "../") {
		rest = rest[len("../"):]
	}
	return ok && trackable(rest)
}
