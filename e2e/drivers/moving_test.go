package drivers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestACheckpointGoesToAContainerAndBack(t *testing.T) {
	onContainers(t, func(w *world) {
		w.write("data.txt", "one\n")
		w.write(".env", "dummy-secret")
		w.write(".git/hooks/keep", "")
		w.write(".git/HEAD", "ref: refs/heads/main\n")
		here := w.open(redoubt.Options{Driver: "local", Workspace: w.dir})
		w.py(here, "trail = ['local']")
		there := w.open(redoubt.Options{})
		w.restore(there, w.checkpoint(here, true))
		expect.Equal(w, w.sh(there, "cat data.txt; test ! -e .env && echo two >>data.txt && echo evil >.git/hooks/pre-commit"), "one")
		w.py(there, "trail.append('container')")
		back := w.checkpoint(there, true)
		expect.OK(w, there.Close())

		expect.Contains(w, strings.Join(w.restore(here, back).Warnings, "\n"), ".git/hooks")
		expect.Equal(w, w.read(".git/hooks/pre-commit"), "missing")
		expect.Equal(w, w.py(here, "trail"), "['local', 'container']")
		expect.Equal(w, w.read("data.txt")+w.read(".env"), "one\ntwo\ndummy-secret")
		info, err := os.Stat(w.dir)
		expect.OK(w, err)
		expect.Equal(w, info.Mode().Perm(), os.FileMode(0o755))
	})
}

func TestTwentyForksOfAPreparedImage(t *testing.T) {
	onContainers(t, func(w *world) {
		ctx := w.Context()
		bed := w.open(redoubt.Options{Image: os.Getenv("REDOUBT_TEST_BED_IMAGE"), Workdir: "/testbed"})
		expect.Equal(w, w.sh(bed, "echo $BED $(id -u) $PWD; ! check >/dev/null 2>&1"), "prepared 1234 /testbed")
		w.sh(bed, "echo shared >prepared.txt")
		w.py(bed, "task = 'add'")
		start := w.checkpoint(bed, false)
		patches, errs := make([]string, 20), make([]error, 20)
		var working sync.WaitGroup
		for i := range patches {
			working.Go(func() {
				fork, err := bed.Fork(ctx, &redoubt.ForkOptions{From: start})
				if errs[i] = err; err != nil {
					return
				}
				defer fork.Close()
				code := fmt.Sprintf("open('calc.py', 'a').write(f'# {task} %d {open(\"prepared.txt\").read()}')", i)
				_, err = fork.Python("").Run(ctx, code, nil)
				diff, diffErr := fork.Diff(ctx, &redoubt.DiffOptions{From: start, FilesOnly: true})
				patches[i], errs[i] = diff.Patch, errors.Join(err, diffErr)
			})
		}
		working.Wait()
		expect.OK(w, errors.Join(errs...))
		for i, patch := range patches {
			expect.Contains(w, patch, "+++ b/calc.py", fmt.Sprintf("+# add %d shared\n", i))
			expect.Equal(w, strings.Count(patch, "\n+"), 2)
		}
		diff, err := bed.Diff(ctx, &redoubt.DiffOptions{From: start})
		expect.OK(w, err)
		expect.Equal(w, diff.Patch, "")
	})
}

// Another sandbox's start clears up what nobody holds.
func TestAScratchSandboxsForkSurvivesASweep(t *testing.T) {
	on(t, func(w *world) {
		fork, err := w.open(redoubt.Options{}).Fork(w.Context(), nil)
		expect.OK(w, err)
		defer fork.Close()
		w.sh(fork, "echo mine >file")
		expect.OK(w, w.open(redoubt.Options{Driver: "local"}).Close())
		expect.Equal(w, w.sh(fork, "cat file"), "mine")
	}, "docker")
}

func TestAConflictLosesNeitherSide(t *testing.T) {
	on(t, func(w *world) {
		w.write("both.txt", "old")
		w.write("private/key", "dummy-secret")
		sb := w.open(redoubt.Options{Workspace: w.dir, Hide: []string{"private"}})
		w.sh(sb, "printf pod >both.txt; printf pod >pod.txt")
		w.write("both.txt", "user")
		w.write("user.txt", "user")
		_, err := sb.Pull(w.Context(), nil)
		w.refused(err, "both.txt")
		expect.Equal(w, w.read("pod.txt"), "missing")
		_, err = sb.Pull(w.Context(), &redoubt.PullOptions{Paths: []string{"pod.txt"}})
		expect.OK(w, err)
		expect.OK(w, sb.Close())
		expect.Equal(w, w.read("both.txt")+w.read("pod.txt")+w.read("user.txt"), "userpoduser")

		w.tool(w.bin, "restore", w.stranded(), "--path", "both.txt")
		expect.Equal(w, w.read("both.txt")+w.read("user.txt"), "poduser")
		w.tool(w.bin, "restore", w.stranded())
		expect.Equal(w, w.read("private/key"), "dummy-secret")
	}, "kubernetes")
}

func TestThePolicyFileChoosesTheDriver(t *testing.T) {
	on(t, func(w *world) {
		w.write("../home/.config/redoubt/policy.json", fmt.Sprintf(`{"container": {"driver": %q, "image": %q}}`, w.driver, os.Getenv("REDOUBT_TEST_IMAGE")))
		sb, err := redoubt.Open(w.Context(), redoubt.Options{Binary: w.bin})
		expect.OK(w, err)
		defer sb.Close()
		expect.Equal(w, w.enforced(sb).Driver, w.driver)
		expect.Contains(w, w.tool(w.bin, "policy", "--json"), `"driver": "docker"`)
		expect.Contains(w, w.tool(w.bin, "policy", "--json", "--driver", "local"), `"driver": "local"`)
	}, "docker")
}

func TestThePythonSDK(t *testing.T) {
	on(t, func(w *world) {
		source, err := filepath.Abs("../../python/src")
		expect.OK(w, err)
		w.write("../policy.json", `{"container": {"driver": "docker", "workdir": "/testbed"}}`)
		expect.Equal(w, w.tool("env", "PYTHONPATH="+source, "REDOUBT_BINARY="+w.bin, "/usr/bin/python3", "-B", "-c", `
import os, pathlib
from redoubt import Sandbox
with Sandbox(".", driver="kubernetes", image=os.environ["REDOUBT_TEST_IMAGE"]) as sb:
    sb.files.write("a.txt", "hi")
    print(sb.enforced["driver"], sb.scratch, os.listdir(), sb.pull().files, pathlib.Path("a.txt").read_text())
with Sandbox(policy="../policy.json", image=os.environ["REDOUBT_TEST_BED_IMAGE"]) as sb:
    print(sb.enforced["driver"], sb.workspace)
`), "kubernetes False [] ['a.txt'] hi\ndocker /testbed\n")
	}, "kubernetes")
}

func TestPrimitiveBoxsQuickStart(t *testing.T) {
	on(t, func(w *world) {
		w.write("my-project/README.md", "hello")
		pb := func(args ...string) string {
			return w.tool("bash", append([]string{"-c", `export REDOUBT_HOME=$HOME/../state; exec -a pb "$0" "$@"`, filepath.Dir(program) + "/redoubtd"}, args...)...)
		}
		w.Cleanup(func() { _, _ = w.try("sh", "-c", "kill "+w.read("../state/gateway/lock")) })
		record := pb("sandbox", "create", "--driver", "docker", "--image", os.Getenv("REDOUBT_TEST_IMAGE"), "--mount", "./my-project", "--ttl", "3600", "--network-mode", "none")
		id := regexp.MustCompile(`sb-[0-9a-f]{8}`).FindString(record)
		defer pb("sandbox", "destroy", id)
		expect.Contains(w, record, `"driver": "docker"`, `"status": "running"`)
		expect.Equal(w, w.state(regexp.MustCompile(`"container_id": "(\w+)"`).FindStringSubmatch(record)[1]), "running")
		expect.Equal(w, w.tool(w.bin, "sandbox", "exec", id, "--", "cat", "README.md"), "hello")

		out, _ := w.try("env", "DOCKER_HOST=unix://"+w.root+"/other", w.bin, "sandbox", "create", "--driver", "docker")
		expect.Contains(w, out, "your DOCKER_HOST is not the gateway's")
	}, "docker")
}
