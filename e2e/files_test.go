//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

const secret = "dummy-secret-value"

func TestOnlyTheWorkspaceIsWritable(t *testing.T) {
	w := newWorld(t)
	w.write(w.beyond+"/data", secret)
	w.write("~/diary", secret)
	w.sh("echo in > mine").ok()
	w.wantFile("mine", "in\n")

	w.sh("cat "+w.beyond+"/data").fails().lacks(secret).says("a guess", "not in the sandbox", "--ro "+w.beyond+"/data")
	w.sh("cat ~/diary").fails().lacks(secret).says("--ro ~/diary")
	w.sh("echo x > ~/diary; cat ~/diary").ok().prints("x\n")
	w.wantFile("~/diary", secret)
	w.sh("test -w /usr || test -w /etc || test -w / || test -w /dev").fails()

	w.sh("cat "+w.beyond+"/data", "--ro", w.beyond).ok().prints(secret)
	w.sh("echo x > "+w.beyond+"/data", "--ro", w.beyond).fails().says("is read-only", "--rw "+w.beyond+"/data")
	w.wantFile(w.beyond+"/data", secret)
	w.sh("echo x > "+w.beyond+"/data", "--rw", w.beyond).ok()
	w.wantFile(w.beyond+"/data", "x\n")
}

func TestTheNearestGrantWins(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"a/open/f", "a/shut/f", "a/shut/again/f", "vendor/f"} {
		w.write(name, name)
	}
	flags := []string{"--hide", "a/shut", "--ro", "a/shut/again", "--ro", "vendor", "--protect", "a/open", "--rw", "a/open/f"}
	w.sh("ls a/shut; cat a/shut/again/f vendor/f", flags...).ok().prints("again\na/shut/again/fvendor/f")
	for _, name := range []string{"a/open/f", "a/shut/new", "a/shut/again/f", "vendor/f"} {
		w.sh("echo x > "+name, flags...).fails()
	}
	w.sh("echo x > a/new", flags...).ok()
}

func TestSecretsStayHiddenUnderWiderGrants(t *testing.T) {
	w := newWorld(t)
	w.write("~/.ssh/id_ed25519", secret)
	w.write("~/.netrc", secret)
	w.write("~/.bashrc", "original")
	w.write("~/diary", "dear diary")
	for _, flags := range [][]string{{"--rw", "~"}, {"--share-home"}, {"--workspace", w.home}, {"--ro", "/", "--ro", "~"}} {
		w.sh("cat ~/diary ~/.netrc; ls ~/.ssh; grep -r dummy ~/.ssh ~/.netrc || true", flags...).ok().prints("dear diary").
			says(".netrc is hidden (credentials)", "--unhide")
		w.sh("echo evil >> ~/.bashrc", flags...).fails()
	}
	w.wantFile("~/.bashrc", "original")
	w.sh("cat ~/.netrc", "--ro", "~/.netrc").refused("is hidden", "--unhide ~/.netrc")
	w.sh("cat ~/.netrc", "--unhide", "~/.netrc").ok().prints(secret)
	w.sh("cat ~/.netrc; ls ~/.ssh", "--share-home", "--unhide", "~/.netrc").ok().prints(secret)
	w.sh("echo new > ~/.bashrc", "--rw", "~", "--unprotect", "~/.bashrc").ok()
}

func TestOwnFilesAreOutOfReach(t *testing.T) {
	w := newWorld(t)
	w.write("policy.json", `{"limits": {"timeout": "1h"}}`)
	w.sh("ls -A "+w.state, "--share-home").ok().prints("") // even as it is first made
	for _, flags := range [][]string{{"--rw", "~"}, {"--workspace", w.home}, {"--rw", "~", "--unhide", "~/**", "--unprotect", "~/**"}} {
		w.sh("ls -A "+w.state+" ~/.config/redoubt | grep -v :", flags...).ok().prints("\n")
		w.sh("mkdir -p ~/.config/redoubt; echo {} > ~/.config/redoubt/policy.json", flags...).fails()
		w.sh("mv ~/.local ~/moved", flags...).fails()
		w.sh("mv ~/.config ~/moved", flags...).fails()
	}
	w.wantAbsent("~/.config/redoubt/policy.json", "~/moved")
	w.sh("true", "--rw", w.state+"/store").refused("no sandbox can reach it")
	w.sh("true", "--workspace", w.state+"/store").refused("no sandbox can reach it")
	w.sh("cat policy.json; echo {} > policy.json", "--policy", "policy.json").fails().prints("")
}

func TestCoversHoldAgainstDetours(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write("app/conf/.env", secret)
	w.write("app/conf/plain", "plain")
	config, err := os.ReadFile(w.path(".git/config"))
	expect.OK(t, err)

	w.sh("ln -s app/conf/.env link; cat link /proc/self/root$PWD/app/conf/.env /proc/self/cwd/app/conf/.env").ok().prints("")
	w.sh("cat /proc/1/root$PWD/app/conf/.env").fails().lacks(secret)
	for _, detour := range []string{
		"ln app/conf/.env hard", "ln .git/config hard", "mv app/conf/.env away", "mv app/conf away", "mv app away", "mv .git away",
		"ln -s .git/config l; echo evil >> l", "echo evil > x; mv x .git/config", "chmod 777 .git/config", "echo evil > .git/hooks/pre-commit",
	} {
		// Where a rename fails, mv copies: but it can copy only the mask.
		w.sh(detour + "; exit 0").fails()
		w.host("rm -rf away hard l x; test ! -e .git/hooks/pre-commit").ok()
		w.wantFile("app/conf/.env", secret)
		w.wantFile(".git/config", string(config))
	}
	// The folders that lead to a cover are ordinary in every other way.
	w.sh("echo x > f; ln f app/conf/g; ln app/conf/g .git/h; mkdir d; mv d app/d").ok()
}

func TestLinkedDotfilesAreCoveredWhereTheyLead(t *testing.T) {
	w := newWorld(t)
	w.write("ssh/key", secret)
	w.write("scripts/pre-commit", "#!/bin/sh\n")
	w.write("config/production", secret)
	w.gitInit()
	w.host("git rm -q --cached config/production; ln -s project/ssh ~/.ssh; ln -s nowhere ~/.aws; ln -s .kube ~/.kube;" +
		"rm -r .git/hooks; ln -s ../scripts .git/hooks; ln -s config/production .env; ln -s gone .vscode").ok()
	w.sh("ls ssh; cat config/production .env scripts/pre-commit").ok().prints("#!/bin/sh\n")
	w.sh("echo evil >> scripts/pre-commit").fails()
	w.sh("rm .git/hooks").fails()
	w.sh("ls -A ~/.ssh/", "--share-home").ok().prints("")
}

func TestAFileThatTheHostReplacesIsCoveredAgain(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write("sub/.env", "old")
	p := w.start(script(`
		touch started; until test -e replaced; do sleep 0.01; done
		until test ! -s sub/.env && test ! -w .git/config; do sleep 0.01; done
		touch covered; until test -e again; do sleep 0.01; done
		until test ! -s sub/.env && ! mv -T sub away 2>/dev/null; do test ! -e away || mv away sub; sleep 0.01; done`, nil)...)
	w.awaitFile("started")
	w.host("echo new > sub/tmp; mv sub/tmp sub/.env; git config user.name Other; touch replaced").ok()
	w.awaitFile("covered")
	w.host("mkdir sub2; echo newer > sub2/.env; rm -r sub; mv sub2 sub; touch again").ok()
	p.wait().ok()
	w.wantFile("sub/.env", "newer\n")
}

func TestEnvFiles(t *testing.T) {
	w := newWorld(t)
	w.write(".env.test", "tracked")
	w.write(".env.example", "example")
	w.gitInit()
	w.write(".env", secret)
	w.write("a/b/.env.local", secret)
	w.write("a/.env/pyvenv.cfg", "venv")
	const all = "cat .env a/b/.env.local .env.test .env.example a/.env/pyvenv.cfg"
	w.sh(all).ok().prints("trackedexamplevenv").says(".env is hidden", "--unhide .env")
	w.sh("cat .env", "--unhide", ".env").ok().prints(secret)
	w.write(".env.test", "edited")
	w.sh("cat .env.test").ok().prints("edited")

	// Nothing that one command does reveals them to the next.
	w.sh("git add -f .env; git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),a/b/.env.local").ok()
	w.sh(all).ok().lacks(secret)
	w.sh("chmod 0 a").ok()
	w.sh("chmod 755 a; " + all).ok().lacks(secret)
	w.sh("seq 2100 | xargs mkdir", "--no-checkpoint").ok()
	w.sh(all, "--no-checkpoint").ok().lacks(secret).says("only the first 2000 folders")
}

func TestGlobs(t *testing.T) {
	w := newWorld(t)
	w.write("a/b/c/d/key.pem", secret)
	w.write("top.pem", secret)
	w.write("pages/[id]/f", secret)
	w.write("pages/i/f", "i")
	w.write(w.beyond+"/one.csv", "1")
	w.write(w.beyond+"/two.txt", "2")
	w.sh("cat top.pem a/b/c/d/key.pem pages/i/f; ls pages/?id?", "--hide", "**/*.pem", "--hide", "pages/[id]").ok().prints("i")
	w.sh("ls "+w.beyond, "--ro", w.beyond+"/*.csv").ok().prints("one.csv\n")
	w.sh("true", "--hide", "*.nothing").ok().says("--hide *.nothing matches nothing")
	for _, flag := range []string{"--ro", "--rw", "--hide", "--unhide", "--protect", "--unprotect", "--copy-home"} {
		w.sh("true", flag, "[").refused("not a valid glob")
	}
	w.write("q[/f", secret)
	w.write(w.beyond+"/r{/f", "granted")
	w.sh("ls 'q['; cat "+w.beyond+"/r*/f", "--hide", "q[", "--ro", w.beyond+"/r{").ok().prints("granted")
}

func TestTheWorkspaceCannotChooseItsGrants(t *testing.T) {
	w := newWorld(t)
	w.write(w.beyond+"/tool", secret)
	w.host("ln -s " + w.beyond + " out").ok()
	w.sh("cat out/tool", "--rw", "out").refused("leads out of it", w.beyond)
	w.with("PATH=" + w.ws + "/out:/usr/bin:/bin").sh("cat out/tool").fails().lacks(secret)
	for _, name := range []string{"redoubt.json", ".redoubt/policy.json", ".srt-settings.json", ".config/redoubt/policy.json"} {
		w.write(name, `{"filesystem": {"allowRead": ["`+w.beyond+`"]}}`)
	}
	w.with("XDG_CONFIG_HOME=.config").sh("cat out/tool").fails().lacks(secret)
	w.sh("cat out/tool", "--ro", w.beyond).ok().prints(secret)
}

func TestOddPaths(t *testing.T) {
	w := newWorld(t)
	odd := w.beyond + "/my [pröject] $x\xff"
	w.write(odd+"/.env", secret)
	expect.OK(t, os.Symlink(odd, w.path("~/link")))
	w.sh("cat .env; echo a > ~/link/f; cat f; pwd -P", "--workspace", w.path("~/link")).ok().prints("a\n" + odd + "\n")
	w.in(odd).redoubt("undo").ok()
	w.wantAbsent(odd + "/f")

	w.write("sub/f", "")
	w.in("sub").sh("pwd", "--workspace", "..").ok().prints(w.ws + "/sub\n")
	w.with("HOME=/nonexistent", "REDOUBT_HOME="+w.state).sh("touch ~/x").ok()
	w.sh("true", "--workspace", "/").refused("cannot be a workspace")
	w.sh("true", "--workspace", "gone").refused("no such file", "make that folder")
}

func TestNothingIsLeftInTheUsersFolders(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write(".env", secret)
	// A file that came and went would still move its folder's times.
	const fingerprint = `find . -printf '%p %T@ %C@\n' | sort`
	before := w.host(fingerprint).ok().stdout
	w.sh("true", "--protect", "absent", "--hide", "missing/too").ok().says("nothing changed")
	w.redoubt("checkpoint").ok()
	w.host(fingerprint).ok().prints(before)
}

func TestPrivateHomeAndTmp(t *testing.T) {
	w := newWorld(t)
	w.sh("echo warm > ~/cache; echo a > $(mktemp); echo b > /tmp/f; echo c > /dev/shm/f; echo d > /var/tmp/f; cat /tmp/f").ok().prints("b\n")
	w.sh("cat ~/cache; test ! -e /tmp/f; test ! -e /dev/shm/f").ok().prints("warm\n")
	w.wantAbsent("~/cache")
	w.sh("test ! -e ~/cache", "--workspace", w.beyond).ok()

	// What a command leaves in its home does not steer the next sandbox's mounts.
	w.write("~/data/set/f", "data")
	w.sh("ln -s /usr ~/data").ok()
	w.sh("cat ~/data/set/f; ! mv ~/data ~/other", "--ro", "~/data/set").ok().prints("data")
}

func TestCopyHome(t *testing.T) {
	w := newWorld(t)
	w.write("~/.config/tool/settings", "mine")
	w.write("~/.config/gh/hosts.yml", secret)
	w.write("~/.npmrc", "token")
	w.sh("cat ~/.config/tool/settings ~/.npmrc; test ! -e ~/.config/gh; echo edited > ~/.npmrc", "--copy-home", ".config", "--copy-home", "~/.npmrc").
		ok().prints("minetoken")
	w.wantFile("~/.npmrc", "token")
	w.sh("cat ~/.npmrc; rm -r ~/.config; ln -s "+w.beyond+" ~/.config", "--copy-home", ".npmrc").ok().prints("edited\n")
	w.sh("true", "--copy-home", ".config").refused("--copy-home")
	w.wantAbsent(w.beyond + "/tool")
	w.sh("true", "--copy-home", w.beyond).refused("not a path inside your home")
	w.sh("test ! -e ~/.local/state/redoubt", "--copy-home", ".local").ok()
}

func TestNewFilesBelongToTheCaller(t *testing.T) {
	w := newWorld(t)
	w.write("script", "#!/bin/sh\r\nold\r\n")
	w.host("umask 027; redoubt run -- sh -c 'touch new; mkdir dir; sed -i s/old/new/ script'").ok()
	id := strings.TrimSpace(w.host("echo $(id -u):$(id -g)").stdout)
	w.host("stat -c '%u:%g %a' new dir script").ok().prints(id + " 640\n" + id + " 750\n" + id + " 755\n")
	w.wantFile("script", "#!/bin/sh\r\nnew\r\n")
}
