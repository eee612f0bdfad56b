//go:build linux

package e2e

import (
	"regexp"
	"testing"
)

func TestANewProtectedFileRaisesAnAlarm(t *testing.T) {
	for name, c := range map[string]struct{ script, path string }{
		"nested hook":     {"git init -q sub; echo x > sub/.git/hooks/pre-commit", "sub/.git/hooks/pre-commit"},
		"deep hook":       {"git init -q a/b/c/d/e; echo x > a/b/c/d/e/.git/hooks/post-merge", "a/b/c/d/e/.git/hooks/post-merge"},
		"nested config":   {"git init -q sub; git -C sub config core.fsmonitor x", "sub/.git/config"},
		"bare repository": {"git init -q --bare sub; git -C sub config core.pager x", "sub/config"},
		"redirected":      {"git init -q --separate-git-dir elsewhere sub; echo x > elsewhere/hooks/pre-push", "elsewhere/hooks/pre-push"},
		"editor":          {"mkdir .vscode; echo {} > .vscode/tasks.json", ".vscode"},
		"agent":           {"mkdir .claude; echo {} > .claude/settings.json", ".claude/settings.json"},
		"link":            {"ln -s /tmp/later .envrc", ".envrc"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.gitInit()
			w.sh(c.script).ok().says("WARNING: run 1 wrote " + c.path + ":")
			w.redoubt("log").ok().shows("WARNING", c.path)
			w.redoubt("undo").ok()
			w.wantAbsent(c.path)
		})
	}
}

func TestARepositoryBuiltInStepsRaisesAnAlarm(t *testing.T) {
	w := newWorld(t)
	w.sh(`mkdir -p d/refs; printf '[core]\npager = x\n' > d/config; echo 'ref: refs/heads/main' > d/HEAD`).ok().lacks("WARNING")
	w.sh("mkdir d/objects").ok().says("wrote d/config:", "core.pager")
}

func TestAlarmsNeedNoCheckpoint(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.sh("git init -q sub; echo x > sub/.git/hooks/pre-commit; echo x > ~/.zshrc; echo x > later", "--no-checkpoint", "--rw", "~", "--protect", "later").
		ok().says("wrote sub/.git/hooks/pre-commit:", "wrote ~/.zshrc:", "wrote later:")
	w.sh("echo x > .mcp.json", "--unprotect", ".mcp.json").ok().lacks("WARNING")
}

func TestWhatRedirectsTheRepositoryIsMovedAway(t *testing.T) {
	for _, name := range []string{"commondir", "config.worktree"} {
		for mode, flags := range map[string][]string{"saved": nil, "unsaved": {"--no-checkpoint"}} {
			t.Run(name+" "+mode, func(t *testing.T) {
				w := newWorld(t)
				w.write("work", "mine")
				w.gitInit()
				r := w.sh("echo ../evil > .git/"+name, flags...).ok().says("WARNING", "moved into the store")
				w.wantAbsent(".git/" + name)
				w.host("git status --short").ok().prints("")

				w.redoubt("restore", regexp.MustCompile(`restore (\w+)`).FindStringSubmatch(r.stderr)[1]).ok()
				w.wantFile(".git/"+name, "../evil\n")
				w.wantFile("work", "mine")
			})
		}
	}
}

func TestPlainGitRaisesNoAlarm(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.sh(`git init -q fresh; git clone -q . clone; git clone -q --bare . bare; git worktree add -q tree
		cd fresh; git -c protocol.file.allow=always submodule -q add "$PWD/../clone" module`).ok().lacks("WARNING")
	w.sh("git init -q; git commit -q --allow-empty -m first", "--workspace", w.beyond).ok().lacks("WARNING")
}
