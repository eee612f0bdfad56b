package drivers

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// stranded returns the checkpoint that the user was told has a pod's last files.
func (w *world) stranded() string {
	found := regexp.MustCompile(`checkpoint (\w+) of \S+ has what a pod did not bring back`).FindStringSubmatch(w.told())
	if w.Helper(); found == nil {
		w.Fatal("no checkpoint is named in: " + w.told())
	}
	return found[1]
}

func TestAPathThatWasPulledCanChangeAgain(t *testing.T) {
	on(t, func(w *world) {
		w.write("src/changed", "0")
		w.write("src/reverted", "0")
		sb := w.open(redoubt.Options{Workspace: w.dir, Exclude: []string{"build"}})
		w.sh(sb, "for f in src/changed src/reverted src/deleted other; do printf 1 >$f; done")
		_, err := sb.Pull(w.Context(), &redoubt.PullOptions{Paths: []string{"src"}})
		expect.OK(w, err)
		all := func() string {
			return w.read("src/changed") + w.read("src/reverted") + w.read("src/deleted") + w.read("other")
		}
		expect.Equal(w, all(), "111missing")
		w.sh(sb, "printf 2 >src/changed; printf 0 >src/reverted; rm src/deleted; mkdir build; echo >build/result")
		expect.OK(w, sb.Close())
		expect.Equal(w, all(), "20missing1")
		expect.Contains(w, w.told(), "ends with the container: build")
		w.tool(w.bin, "fsck")
	}, "kubernetes")
}

func TestARunBringsBackAllThatItMayWrite(t *testing.T) {
	on(t, func(w *world) {
		w.write("src/a", "old")
		w.write("src/made/b", "old")
		out := w.tool(w.bin, slices.Concat([]string{"run", "--ro", "src", "--rw", "src/made", "--exclude", "build"}, w.flags(),
			[]string{"--", "sh", "-c", "printf new >src/a; printf new >src/c; printf new >src/made/b; mkdir build; echo >build/result"})...)
		expect.Equal(w, w.read("src/a")+w.read("src/c")+w.read("src/made/b"), "oldmissingnew")
		expect.Contains(w, out, "left out: src/a, src/c", "ends with the container: build")
	}, "kubernetes")
}

func TestAnInterruptAfterARunsCommandLosesNothing(t *testing.T) {
	on(t, func(w *world) {
		cmd := exec.Command(w.bin, slices.Concat([]string{"run"}, w.flags(), []string{"--", "sh", "-c", "head -c 40000000 /dev/urandom >large; printf work >small; echo"})...)
		cmd.Dir = w.dir
		out, err := cmd.StdoutPipe()
		expect.OK(w, cmp.Or(err, cmd.Start()))
		_, err = out.Read(make([]byte, 1))
		time.Sleep(150 * time.Millisecond) // most likely its files are on their way now, but any moment must do
		_, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait()
		expect.OK(w, err)
		expect.Equal(w, w.read("small"), "work")
	}, "kubernetes")
}

func TestNoCheckpointTakesHiddenFilesToAContainer(t *testing.T) {
	onContainers(t, func(w *world) {
		w.write("private/key", "dummy-secret")
		w.write("sub/id.pem", "dummy-secret")
		w.write("plain", "then")
		here := w.open(redoubt.Options{Driver: "local", Workspace: w.dir})
		open := w.checkpoint(here, true)
		expect.OK(w, here.Close())
		w.write("plain", "now")
		const look = "cat private/key sub/id.pem plain 2>/dev/null; true"
		for _, workspace := range []string{w.dir, ""} {
			sb := w.open(redoubt.Options{Workspace: workspace, Hide: []string{"private", "**/*.pem"}})
			fork, err := sb.Fork(w.Context(), &redoubt.ForkOptions{From: open})
			expect.OK(w, err)
			expect.Equal(w, w.sh(fork, look), "then")
			w.restore(fork, "forked")
			expect.Equal(w, w.sh(fork, look), "then")
			expect.OK(w, fork.Close())
			w.restore(sb, open)
			expect.Equal(w, w.sh(sb, look), "then")
			expect.OK(w, sb.Close())
		}
		expect.Equal(w, w.read("private/key"), "dummy-secret")
	})
}

func TestAStoppedPodsConflictOutlastsItsDestruction(t *testing.T) {
	on(t, func(w *world) {
		w.write("both.txt", "old")
		sb, _ := w.create(w.serve(), redoubt.CreateOptions{Name: "one", Options: redoubt.Options{Workspace: w.dir, NoAutoCheckpoint: true}})
		w.sh(sb, "printf pod >both.txt")
		w.write("both.txt", "user")
		status, err := sb.Stop(w.Context())
		expect.OK(w, err)
		expect.OK(w, sb.Destroy(w.Context(), false))
		w.tool(w.bin, "restore", w.stranded(), "--path", "both.txt")
		expect.Equal(w, w.read("both.txt"), "pod")
		expect.Contains(w, strings.Join(status.Warnings, "\n"), "not brought back", "both.txt")
	}, "kubernetes")
}
