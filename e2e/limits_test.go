//go:build linux

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

// withAndWithoutCgroups runs a test with whatever this machine gives this user,
// and with the cgroup file systems covered up. Its run takes flags and a command.
func withAndWithoutCgroups(t *testing.T, test func(w *world, run func(string) *result, cgroup bool)) {
	t.Parallel()
	t.Run("as is", func(t *testing.T) {
		w := newWorld(t)
		if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" {
			w = w.with("XDG_RUNTIME_DIR=" + runtime)
		}
		by := w.enforced("--memory", "1G").Memory.By
		if want := os.Getenv("REDOUBT_TEST_CGROUP"); want != "" && want != "none" && want != by {
			t.Fatalf("memory is limited by %s, want %s", by, want)
		}
		test(w, func(args string) *result { return w.host("redoubt run " + args) }, strings.HasPrefix(by, "cgroup"))
	})
	t.Run("no cgroup", func(t *testing.T) {
		w := newWorld(t)
		w.need("unshare", "mount")
		const covered = `unshare -Urm sh -ec 'mount -t tmpfs none /sys/fs/cgroup; exec "$@"' - `
		test(w, func(args string) *result { return w.host(covered + "redoubt run " + args) }, false)
	})
}

func TestMemoryLimit(t *testing.T) {
	withAndWithoutCgroups(t, func(_ *world, run func(string) *result, cgroup bool) {
		r := run("--memory 64M -- probe eat 16").ok().prints("ate 16\n").lacks("going over")
		if cgroup == strings.Contains(r.stderr, "no cgroup here") {
			r.fail("want a word about the fallback exactly when it is used")
		}
		// The guest lives on: it reports the death and makes the second checkpoint.
		run("--memory 64M -- sh -c 'touch f; exec probe eat 400 hold'").exits(137).says("memory limit of 64 MiB", "1 added")
		if r := run("--memory 64M -- sh -c 'exec head -c 200000000 /dev/zero > /tmp/f'"); r.status == 0 {
			r.fail("want /tmp to count as memory")
		}
	})
}

func TestProcessLimit(t *testing.T) {
	withAndWithoutCgroups(t, func(_ *world, run func(string) *result, _ bool) {
		run("--pids 60 -- probe spawn 10").ok().prints("10\n").lacks("the limit of")
		r := run("--pids 60 -- sh -c 'touch f; probe spawn 200; exec sleep 3'").says("the limit of 60 processes", "1 added")
		// Root is exempt from the rlimit, so without a cgroup it is killed instead.
		if n, err := strconv.Atoi(r.line()); r.status != 137 && (err != nil || n < 30 || n > 70) {
			r.fail("want about 60 processes")
		}
	})
}

func TestCPULimit(t *testing.T) {
	withAndWithoutCgroups(t, func(_ *world, run func(string) *result, cgroup bool) {
		if cgroup {
			run("--cpus 0.5 -- cat /proc/self/cgroup").ok().shows("redoubt")
			return
		}
		run("--cpus 0.5 -- sh -c 'probe try widen-cpus; probe cpus'").ok().prints("widen-cpus EPERM\n1\n").says("rounds up to whole CPUs")
		run("-- probe try widen-cpus").ok().prints("widen-cpus ok\n")
	})
}

func TestBadLimits(t *testing.T) {
	w := newWorld(t)
	for _, c := range [][3]string{
		{"--memory", "lots", "512M"}, {"--memory", "512", "bytes"}, {"--timeout", "-1s", "--timeout"},
		{"--cpus", "0", "--cpus"}, {"--pids", "1.5", "whole number"}, {"--net", "hots", "host"},
	} {
		w.sh("touch ran", c[0], c[1]).refused(c[2], "hint:")
	}
	w.wantAbsent("ran")
}
