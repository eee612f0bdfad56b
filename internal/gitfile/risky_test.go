package gitfile

import (
	"strings"
	"testing"
)

func TestEverydayConfigsAreNotRisky(t *testing.T) {
	s := newScratch(t)
	url := "file://" + s.dir + "/up"
	s.git("init lib", "-C lib commit --allow-empty -m a", "init --object-format=sha256 sha256",
		"init up", "-C up submodule add ../lib deps/lib", "-C up commit -m a", "-C up config uploadpack.allowFilter true",
		"clone --bare up bare", "clone --mirror up mirror", "clone --depth 1 --no-tags "+url+" shallow",
		"clone --filter=blob:none "+url+" partial", "clone --recurse-submodules up full",
		"-C full remote add other ../bare", "-C full push -u other main:topic", "-C full worktree add ../tree",
		"-C full config user.name b", "-C full config user.email b@example.com")
	for _, dir := range []string{
		"lib/.git", "sha256/.git", "bare", "mirror", "shallow/.git", "partial/.git", "full/.git", "full/.git/modules/deps/lib",
	} {
		settings, err := ParseConfig(s.read(dir + "/config"))
		if risky := Risky(settings); err != nil || len(settings) == 0 || risky != nil {
			t.Errorf("%s: %q, %v", dir, risky, err)
		}
	}
}

func TestRisky(t *testing.T) {
	for text, want := range map[string]string{
		"[core]fsmonitor=x\nbare\nPager=y\nfsmonitor=z":    "core.fsmonitor core.pager",
		"[include]path=x\n[includeIf \"gitdir:/\"]path=x":  "include.path includeif.gitdir:/.path",
		"[extensions]worktreeConfig":                       "extensions.worktreeconfig",
		"[core \"x\"]bare":                                 "core.x.bare",
		"[core]worktree=/home":                             "core.worktree",
		"[core]worktree=../../../a/.git":                   "core.worktree",
		"[remote \"o\"]uploadpack=x":                       "remote.o.uploadpack",
		"[remote \"o\"]url=ext::x\nurl=https://a.example":  "remote.o.url",
		"[remote \"o\"]url=-oProxyCommand=x":               "remote.o.url",
		"[remote \"o\"]pushurl=helper://x":                 "remote.o.pushurl",
		"[remote \"o\"]url=ssh://-oProxyCommand=x/y":       "remote.o.url",
		"[remote \"ext::x\"]promisor":                      "remote.ext::x.promisor",
		"[branch \"b\"]remote=ext::x":                      "branch.b.remote",
		"[submodule \"s\"]update=!x":                       "submodule.s.update",
		"[submodule \"s\"]update=rebase\nurl=../a::b":      "",
		"[remote \"o\"]url=git@a.example:b\nurl=host:/a/b": "",
		"[remote \"o\"]url=ssh://[2001:db8::1]/a":          "",
	} {
		settings, err := ParseConfig([]byte(text))
		if got := strings.Join(Risky(settings), " "); err != nil || got != want {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
}
