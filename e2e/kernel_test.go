//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// onEachKernel runs a test with this kernel's Landlock, and with the protections of older kernels.
func onEachKernel(t *testing.T, test func(w *world)) {
	t.Parallel()
	for name, abi := range map[string]string{"newest": "999", "scopes": "6", "old Landlock": "2", "no Landlock": "1"} {
		t.Run(name, func(t *testing.T) { test(newWorld(t).with("REDOUBT_LANDLOCK_ABI=" + abi)) })
	}
}

// enforced is what redoubt policy reports to be in force.
type enforced struct {
	Landlock           int
	Sockets            string
	Memory, CPUs, Pids struct{ By, Weakness string }
}

func (w *world) enforced(flags ...string) enforced {
	w.t.Helper()
	var report struct{ Enforced enforced }
	w.redoubt(append([]string{"policy", "--json"}, flags...)...).ok().decode(&report)
	return report.Enforced
}

func TestCommandsHaveNoPrivileges(t *testing.T) {
	w := newWorld(t)
	const none = ":\t0000000000000000\n"
	w.sh("cat /proc/self/status").ok().shows("CapInh"+none, "CapPrm"+none, "CapEff"+none, "CapBnd"+none, "CapAmb"+none,
		"NoNewPrivs:\t1", "Seccomp:\t2", "SigBlk"+none, "SigIgn"+none)
	for _, ns := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
		ours, err := os.Readlink("/proc/self/ns/" + ns)
		expect.OK(t, err)
		w.sh("readlink /proc/self/ns/" + ns).ok().shows(ns + ":[").lacks(ours)
	}
	w.sh("awk '$5 == \"'$PWD'\" {print $6}' /proc/self/mountinfo").ok().shows("nosuid,nodev")
}

// Started by root, a command owns the machine's files and settings, capabilities or not.
func TestTheSystemIsNotTheCommandsToChange(t *testing.T) {
	w := newWorld(t)
	// Anyone may write to /proc/pressure, which changes nothing.
	w.sh(`find /proc /sys /etc -path '/proc/[0-9]*' -prune -o -path /proc/pressure -prune -o \( -type f -o -type d \) -writable -print 2>/dev/null || true`).ok().prints("")
	w.sh("test -w /proc/self/comm; head -1 /proc/meminfo; echo x > /dev/null; head -c1 /dev/urandom | wc -c").ok().shows("MemTotal")
	w.sh("chmod 666 /dev/null").fails()
	w.sh("find /dev -type b; ls /dev").ok().prints("fd\nfull\nnull\nptmx\npts\nrandom\nshm\nstderr\nstdin\nstdout\ntty\nurandom\nzero\n")
	// Only sizes are looked at, so that nothing is disclosed if this fails.
	w.sh(`find /etc -type f ! -perm -o=r -size +0 -readable 2>/dev/null || true; test ! -s /etc/shadow; test ! -s /proc/kcore -o ! -r /proc/kcore; test -s /etc/passwd`).ok().prints("")
}

func TestSystemCallFilter(t *testing.T) {
	answers := [][2]string{
		{"getpid", "ok"}, {"inet", "ok"}, {"route", "ok"}, {"setns", "EBADF"},
		{"userns", "EPERM"}, {"clone-ns", "EPERM"}, {"clone3", "ENOSYS"}, {"mount", "EPERM"}, {"open_tree", "EPERM"},
		{"io_uring", "ENOSYS"}, {"keyctl", "EPERM"}, {"bpf", "EPERM"}, {"type", "EPERM"},
		{"netfilter", "EPROTONOSUPPORT"}, {"packet", "EAFNOSUPPORT"}, {"vsock", "EAFNOSUPPORT"},
	}
	var names, want string
	for _, a := range answers {
		names, want = names+" "+a[0], want+a[0]+" "+a[1]+"\n"
	}
	onEachKernel(t, func(w *world) {
		w.sh("probe try" + names).ok().prints(want)
		if w.command("probe32", "cpus").Run() != nil {
			testmain.Missing(w.t, "this kernel runs no 32-bit programs")
		}
		w.sh("probe32 try" + names).ok().prints(want)
	})
}

func TestTheGuestIsBeyondReach(t *testing.T) {
	onEachKernel(t, func(w *world) {
		w.redoubt("run", "probe", "try", "trace-guest", "limit-guest", "trace-child").ok().
			prints("trace-guest EPERM\nlimit-guest EPERM\ntrace-child ok\n")
		w.sh(`test -n "$REDOUBT_SANDBOX"; test $$ -lt 100; test ! -e /proc/1
			signals=$(seq 64) threads=$(seq $(($$ - 1)))
			# SIGURG makes a thread block the others for an instant.
			for round in 1 2 3 4 5; do for target in $threads; do for signal in $signals; do
				kill -URG $target || true; kill -$signal $target || true
			done; done; done 2>/dev/null
			echo alive > f`).ok().says("1 added")
	})
}

func TestNoDescriptorIsInherited(t *testing.T) {
	w := newWorld(t)
	w.write(w.beyond+"/in", "input")
	w.host("redoubt run -- ls /proc/self/fd 5</dev/null 9<" + w.beyond + " 2>/dev/null").ok().prints("0\n1\n2\n3\n")
	// Nor is stdin, through which the file behind it could be opened for writing.
	w.host("redoubt run -- sh -c 'head -c5; echo evil > /proc/self/fd/0' < " + w.beyond + "/in").ok().prints("input")
	w.wantFile(w.beyond+"/in", "input")
}

func TestTheHostsSocketsAreUnreachable(t *testing.T) {
	onEachKernel(t, func(w *world) {
		abstract := "@" + w.root
		for _, address := range []string{w.beyond + "/s", w.ws + "/s", abstract} {
			listener, err := net.Listen("unix", address)
			expect.OK(w.t, err)
			defer listener.Close()
			w.host("probe dial unix " + address).ok().prints("ok\n")
			for _, network := range []string{"none", "host"} {
				w.sh("probe dial unix "+address, "--ro", w.beyond, "--net", network).ok().shows("E").lacks("ok", "ENOENT")
			}
		}
		w.sh("ln -s s link; ln s hard; probe dial unix link; probe dial unix hard; probe dial unix /proc/self/cwd/s").ok().lacks("ok", "ENOENT")

		datagrams, err := net.ListenPacket("unixgram", w.ws+"/d")
		expect.OK(w.t, err)
		defer datagrams.Close()
		w.host("probe send d").ok().prints("ok\n")
		w.sh("probe send d").ok().prints("EACCES\n")
	})
}

func TestSocketsWorkInside(t *testing.T) {
	onEachKernel(t, func(w *world) {
		for _, network := range []string{"none", "host"} {
			w.sh(fmt.Sprintf(`probe echo unix /tmp/s; probe echo unix relative; probe echo unixpacket ~/s; probe echo unix @%s
				probe echo tcp 127.0.0.1:0; probe dial unix /tmp/none`, w.root), "--net", network).ok().prints(strings.Repeat("ok\n", 5) + "ENOENT\n")
		}
	})
}

func TestBothSocketGuardsAreReported(t *testing.T) {
	w := newWorld(t)
	if got := w.with("REDOUBT_LANDLOCK_ABI=1").enforced(); got.Landlock != 0 || got.Sockets != "seccomp notification" {
		t.Errorf("without Landlock: %+v", got)
	}
	if got := w.enforced(); (got.Landlock >= 9) != (got.Sockets == "Landlock") {
		t.Errorf("with this kernel's Landlock: %+v", got)
	}
	w.with("REDOUBT_LANDLOCK_ABI=1").redoubt("doctor").ok().shows("weaker  Landlock", "fix:")
}

func TestNetwork(t *testing.T) {
	onEachKernel(t, func(w *world) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.OK(w.t, err)
		defer listener.Close()
		dial := "probe dial tcp " + listener.Addr().String()
		w.sh(dial).ok().prints("ECONNREFUSED\n")
		w.sh(dial, "--net", "host").ok().prints("ok\n")
		w.sh("grep -c . /proc/net/route || true").ok().lacks("2", "3")
		w.sh("echo 'curl: (6) Could not resolve host: example.com' >&2; exit 6").exits(6).says("a guess", "--allow HOST")
	})
}

func TestWhereNamespacesAreForbiddenNothingRuns(t *testing.T) {
	w := newWorld(t)
	w.need("unshare")
	// The setting belongs to the new user namespace, and ends with it.
	const without = "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; exec \"$@\"' - "
	w.host(without+"redoubt run -- touch ran").refused("user namespaces are turned off", "sysctl")
	w.wantAbsent("ran")
	w.host(without+"redoubt doctor").exits(1).shows("failed", "fix: sudo sysctl")
	w.sh("redoubt run -- touch ran", "--no-checkpoint").refused("do not nest")
	// Here the namespaces are made, and it is the guest that fails.
	for _, flags := range []string{"", "--no-checkpoint", "--no-checkpoint --allow example.test --publish 8000"} {
		w.host("unshare -Urm sh -c 'mount --bind /dev/null /proc/version && exec redoubt run " + flags + " -- touch ran'").refused("cannot mount a /proc")
	}
	w.wantAbsent("ran")
}

// A scratch mount namespace stands in for other people's machines.
func TestOtherLayouts(t *testing.T) {
	w := newWorld(t)
	w.need("unshare", "mount")
	w.write(w.beyond+"/etc/passwd", "")
	w.write(w.beyond+"/resolve/stub.conf", "nameserver 127.0.0.53\n")
	w.write(w.beyond+"/resolve/other", secret)
	expect.OK(t, os.Symlink(w.beyond+"/resolve/stub.conf", w.beyond+"/etc/resolv.conf"))
	w.write("layout.sh", `mount --bind `+w.beyond+`/etc /etc
		mkdir data; mount -t tmpfs none data; echo mounted > data/f
		redoubt run -- sh -ec 'cat /etc/resolv.conf data/f; ls `+w.beyond+`/resolve; rm data/f'
		redoubt undo; cat data/f
		! redoubt run --protect . -- touch data/g`)
	w.host("unshare -Urm sh -e layout.sh").ok().prints("nameserver 127.0.0.53\nmounted\nstub.conf\nmounted\n")
}

func TestGPU(t *testing.T) {
	w := newWorld(t)
	w.need("unshare", "mount")
	w.write(w.beyond+"/driver/libcuda.so.1", "library")
	// A /dev of our own, in which /dev/zero plays the GPU.
	w.write("gpu.sh", `d=`+w.beyond+`/dev; mkdir $d; touch $d/null $d/urandom $d/gpu
		mount --bind /dev/null $d/null; mount --bind /dev/urandom $d/urandom; mount --bind /dev/zero $d/gpu; mount --rbind $d /dev
		redoubt run --gpu -- true || echo refused $?
		touch /dev/nvidia0; mount --bind /dev/gpu /dev/nvidia0
		export LD_LIBRARY_PATH=`+w.beyond+`/driver
		redoubt run -- test ! -e /dev/nvidia0
		redoubt run --gpu -- sh -ec 'echo x > /dev/nvidia0; head -c3 /dev/nvidia0 | wc -c; cat $LD_LIBRARY_PATH/libcuda.so.1'`)
	w.host("unshare -Urm sh -e gpu.sh").ok().prints("refused 125\n3\nlibrary").says("no GPU device")
}

// Having no handler is not enough, but the race that shows it is seldom won.
func TestTheGuestIgnoresSignals(t *testing.T) {
	w := newWorld(t)
	p := w.start(script("touch a; until test -e b; do sleep 0.01; done", nil)...)
	w.awaitFile("a")
	const allButKillChldStopURG = "ffffffffffbafeff"
	w.host(fmt.Sprintf("cat $(grep -ls '^PPid:.%d$' /proc/[0-9]*/status); touch b", p.Process.Pid)).ok().shows("SigIgn:\t" + allButKillChldStopURG)
	p.wait().ok()
}
