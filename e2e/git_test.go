//go:build linux

package e2e

import "testing"

const everydayGit = `echo 1 > f; git add f; git commit -q -m second; git switch -q -c topic
	echo 2 > f; git stash -q; git stash pop -q; git commit -q -am third; git gc -q; git log -1 --format='%an <%ae>'`

const author = "Test User <user@example.com>\n"

func TestGit(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.host("git config --global http.extraHeader 'Authorization: " + secret + "'").ok()
	w.sh(everydayGit).ok().prints(author).lacks("WARNING")
	w.sh("git config --list").ok().lacks(secret)
	w.host("git fsck --no-dangling; git log --format=%s").ok().prints("third\nsecond\nfirst\n")

	for _, command := range []string{"git remote add origin /nowhere", "git clone -q --bare . /tmp/r; git push -q -u /tmp/r topic; git config branch.topic.remote"} {
		w.sh(command).fails().says(".git/config is protected", "--unprotect .git/config").lacks("a guess")
	}
	w.sh("git remote add origin /nowhere", "--unprotect", ".git/config").ok()
	w.host("git remote").ok().prints("origin\n")
}

func TestGitIdentityByFolder(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write("~/.gitconfig-work", "[user]\n\temail = work@example.com\n")
	w.host(`git config --global 'includeIf.gitdir:~/project/.path' .gitconfig-work; git init -q ` + w.beyond).ok()
	w.sh("git config user.email").ok().prints("work@example.com\n")
	w.sh("git config user.email", "--workspace", w.beyond).ok().prints("user@example.com\n")
}

func TestGitStatusIsTheSameInside(t *testing.T) {
	w := newWorld(t)
	w.write(".env.test", "tracked")
	w.write(".vscode/settings.json", "{}")
	w.write("edited", "old")
	w.gitInit()
	w.write("~/.config/git/ignore", "*.swp\n")
	for _, name := range []string{"edited", "a.swp", "new", ".env"} {
		w.write(name, "new")
	}
	w.sh("git status --short").ok().prints(w.host("git status --short").ok().shows(" M edited", "?? .env").stdout)
}

func TestLinkedWorktree(t *testing.T) {
	w := newWorld(t)
	w.write("only-in-main", secret)
	w.gitInit()
	w.write("untracked", secret)
	tree := w.in(w.beyond + "/tree")
	w.host("git worktree add -q " + tree.dir).ok()
	tree.sh(everydayGit).ok().prints(author).lacks("WARNING")
	w.host("git log -1 --format=%s topic").ok().prints("third\n")
	for _, name := range []string{w.ws + "/.git/config", w.ws + "/.git/hooks/x", w.ws + "/.git/worktrees/tree/commondir", ".git"} {
		tree.sh("echo x >> " + name).fails()
	}
	tree.sh("cat " + w.ws + "/untracked").fails()

	// A .git file is only the workspace's own word.
	for _, target := range []string{"/.git", "/.git/worktrees/tree"} {
		w.write(w.beyond+"/liar/.git", "gitdir: "+w.ws+target+"\n")
		w.in(w.beyond + "/liar").sh("ls " + w.ws + "/.git").fails().says("does not point back")
	}
}

func TestSubmodule(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.host("git clone -q . " + w.beyond + "/lib; git -c protocol.file.allow=always submodule -q add " + w.beyond + "/lib deps/lib; git commit -qm add").ok()
	w.in("deps/lib").sh(everydayGit).ok().prints(author).lacks("WARNING")
	w.sh("cd deps/lib; git commit -q --allow-empty -m more; cd ../..; git commit -qam bump").ok().lacks("WARNING")
	for _, name := range []string{".git/modules/deps/lib/config", ".git/modules/deps/lib/hooks/x", "deps/lib/.git", ".gitmodules"} {
		w.sh("echo x >> " + name).fails()
	}
}

func TestHooksAndSettingsKeptElsewhere(t *testing.T) {
	w := newWorld(t)
	w.write(".husky/_/h", "")
	w.write(".husky/pre-commit", "")
	w.write("shared.gitconfig", "")
	w.gitInit()
	w.host("git config core.hooksPath .husky/_; git config include.path ../shared.gitconfig").ok()
	w.sh("echo x >> .husky/pre-commit").fails()
	w.sh("echo x >> shared.gitconfig").fails()
	w.sh("echo x >> other").ok()
}

func TestPartOfARepository(t *testing.T) {
	w := newWorld(t)
	w.write("sub/f", "")
	w.gitInit()
	w.in("sub").sh("git status").exits(128).says("a guess", "--workspace "+w.ws)
	w.in("sub").sh("git status", "--workspace", "..").ok()
}

func TestStagingAMaskIsReported(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write(".env", secret)
	w.sh("git status").ok().lacks("git rm")
	w.sh("git add -A").ok().says("git rm --cached .env")
}

func TestTheHostsOwnGitIsNoDenial(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	p := w.start(script("touch a; until test -e b; do sleep 0.01; done", nil)...)
	w.awaitFile("a")
	w.host("git config user.name Other; touch b").ok()
	p.wait().ok().lacks("--unprotect")
}
