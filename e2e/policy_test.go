//go:build linux

package e2e

import (
	"strings"
	"testing"
)

func TestPolicyFile(t *testing.T) {
	w := newWorld(t).with("PASSED=yes")
	w.write(w.beyond+"/data", "data")
	w.write("private", secret)
	file := `{
		// as srt writes it, and more
		"filesystem": {"allowRead": ["` + w.beyond + `"], "denyRead": ["private"],},
		"env": ["PASSED", "SET=file"],
		"limits": {"timeout": "1h"},
	}`
	w.write("~/.config/redoubt/policy.json", "\ufeff"+strings.ReplaceAll(file, "\n", "\r\n"))
	w.sh("cat private " + w.beyond + "/data; echo $PASSED $SET").ok().prints("datayes file\n").says("private is hidden")
	w.sh("echo $SET; sleep 60", "--env", "SET=flag", "--timeout", "2s").exits(124).prints("flag\n")

	w.write(w.beyond+"/other.json", "{}")
	w.sh("cat private", "--policy", w.beyond+"/other.json").ok().prints(secret)
}

func TestABadPolicyRunsNothing(t *testing.T) {
	w := newWorld(t)
	w.write("~/.config/redoubt/policy.json", "{\n\"filesystem\": {\n\"denyRaed\": []}}")
	w.sh("touch ran").refused("policy.json:3", "denyRaed", "denyRead")
	w.redoubt("doctor").exits(1).shows("policy.json:3")
	w.host("cd ~/.config/redoubt; rm policy.json; ln -s gone policy.json").ok()
	w.sh("touch ran").refused("cannot read the policy")
	w.sh("touch ran", "--policy", "/dev/zero").refused("hint:")
	w.wantAbsent("ran")
}

func TestPolicyExplains(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	w.write("~/.ssh/key", secret)
	w.redoubt("policy", "--memory", "1G").ok().shows(w.ws, "1 GiB, by", "protected", ".git/config", "read-only", "/usr", "3 levels deep")
	w.redoubt("policy", "--share-home", "~/.ssh/key", ".git/hooks/new", "src", "/usr", w.beyond).ok().shows(
		"~/.ssh/key is hidden: it is in ~/.ssh (credentials)", "--unhide ~/.ssh/key",
		".git/hooks/new is protected", "--unprotect .git/hooks", "src is writable", "/usr is read-only (a system folder)",
		w.beyond+" is not in the sandbox")
	var answers []struct{ Access string }
	if w.redoubt("policy", "--json", "~/.ssh", ".").ok().decode(&answers); len(answers) != 2 || answers[0].Access != "hidden" || answers[1].Access != "writable" {
		t.Errorf("got %+v", answers)
	}
}

func TestDoctor(t *testing.T) {
	w := newWorld(t)
	var checks []struct{ Name, Status, Fix string }
	w.redoubt("doctor", "--json").ok().decode(&checks)
	for _, c := range checks {
		if (c.Status == "ok") != (c.Fix == "") {
			t.Errorf("%+v: a fix belongs with whatever is not ok", c)
		}
	}
	w.redoubt("doctor").ok().shows("ok      namespaces", "seccomp", "memory limit", "state folder")
	w.write("file", "")
	w.with("REDOUBT_HOME=" + w.ws + "/file/state").redoubt("doctor").exits(1).shows("failed  state folder")
}

func TestHelpAndCompletion(t *testing.T) {
	w := newWorld(t)
	for name := range strings.FieldsSeq("run diff undo redo log checkpoint checkpoints restore gc fsck policy doctor") {
		w.redoubt("--help").ok().shows("\n  " + name + " ")
		w.redoubt(name, "--help").ok().shows("Examples:", "redoubt "+name)
	}
	w.redoubt("completion", "bash").ok().shows("__start_redoubt")
	id := w.redoubt("checkpoint").ok().line()
	w.redoubt("__complete", "restore", "").ok().shows(id)
	w.redoubt("__complete", "run", "--net", "").ok().shows("none", "host")
}
