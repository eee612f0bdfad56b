//go:build linux

package e2e

import "testing"

func TestWhatAProtectedFolderLinksToIsProtected(t *testing.T) {
	w := newWorld(t)
	w.write("scripts/pre-commit", "#!/bin/sh\n")
	w.write("scripts/tasks.json", "{}")
	w.gitInit()
	w.host("ln -s ../../scripts/pre-commit .git/hooks/; mkdir .vscode; ln -s ../scripts/tasks.json .vscode/; ln -s .. .vscode/up").ok()
	for _, name := range []string{".git/hooks/pre-commit", "scripts/pre-commit", "scripts/tasks.json"} {
		w.sh("echo evil >> " + name).fails()
	}
	w.sh("echo fine > scripts/other").ok()
}

func TestAGlobGrantsNoSecret(t *testing.T) {
	w := newWorld(t)
	w.write("~/.docker/config.json", secret)
	w.write("~/app/config.json", "app")
	w.write("data/a.json", "data")
	w.sh("echo > ~/config.json").ok()
	w.sh("cat ~/app/config.json data/a.json; test ! -e ~/.docker/config.json", "--ro", "~/**/*.json", "--hide", "data").ok().prints("appdata")
	w.sh("cat ~/.docker/config.json", "--ro", "~/.docker/config.json").ok().prints(secret)
}

func TestAReadOnlyWorkspace(t *testing.T) {
	w := newWorld(t)
	w.write("out/old", "")
	w.sh("touch new", "--ro", ".").fails()
	w.sh("touch out/new", "--ro", ".", "--rw", "out").ok().says("1 added")
	w.sh("touch new", "--ro", "../*").ok()
}

func TestDefaultsReachIntoGrants(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write("~/other/.env", secret)
	w.write("data/public/.env", secret)
	w.host("git init -q ~/other").ok()
	w.sh("cat ~/other/.env", "--share-home").ok().prints("")
	w.sh("cat data/public/.env", "--hide", "data", "--rw", "data/public").ok().prints("")
	w.sh("cat ~/other/.env; touch ~/other/f; echo x > ~/other/.git/hooks/pre-commit", "--rw", "../other").fails().prints("")
	w.wantFile("~/other/f", "")
}

func TestRulesWithoutEffectAreReported(t *testing.T) {
	w := newWorld(t)
	w.write(".vscode/settings.json", "{}")
	w.sh("true", "--rw", "~/out.txt").ok().says("create it first")
	w.sh("true", "--unprotect", ".git/confg").ok().says("matches nothing")
	w.sh("true", "--unprotect", ".vscode/settings.json").ok().says("has no effect", "--unprotect .vscode\n")
	w.sh("true", "--unprotect", ".vscode").ok().lacks("--unprotect")
}

func TestAPinnedFolderIsExplained(t *testing.T) {
	w := newWorld(t)
	w.write("pkg/.vscode/settings.json", "{}")
	w.sh("mv pkg other").fails().says("pkg cannot be moved", "--unprotect pkg/.vscode")
	w.sh("mv pkg other", "--unprotect", "*/.vscode").ok()
}

func TestLinkedProgramsOnPath(t *testing.T) {
	w := newWorld(t)
	w.write("~/.local/share/tool/v1", "#!/bin/sh\necho tool\n")
	w.write("~/.local/share/tool/token", secret)
	w.write("~/brew/Cellar/t/bin/t", "#!/bin/sh\ncat ~/brew/Cellar/t/data\n")
	w.write("~/brew/Cellar/t/data", "brew\n")
	w.host("cd; mkdir .local/bin brew/bin; ln -s ../share/tool/v1 .local/bin/tool; ln -s ../share/tool/token .local/bin/; ln -s ../Cellar/t/bin/t brew/bin/").ok()
	w.env[1] += ":" + w.home + "/.local/bin:" + w.home + "/brew/bin"
	w.sh("tool; t; grep -R dummy ~ 2>/dev/null || true").ok().prints("tool\nbrew\n")
}
