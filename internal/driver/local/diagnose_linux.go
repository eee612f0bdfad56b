package local

import (
	"context"
	"fmt"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Diagnose says what this machine can enforce, by starting a sandbox with every
// kind of limit and running a command in it.
func (d Driver) Diagnose(ctx context.Context, spec driver.Spec) []Check {
	checks := []Check{{Name: "kernel", Status: OK, Detail: "Linux " + thisMachine("/proc/sys/kernel/osrelease")}}
	if tooOld(strings.TrimPrefix(checks[0].Detail, "Linux ")) {
		checks[0].Status, checks[0].Fix = Failed, "use Linux 5.15 or later"
	}
	spec.Policy.Limits = policy.Limits{Memory: 1 << 30, CPUs: 1, Pids: policy.DefaultPids}
	enforced, err := d.try(ctx, spec)
	if err != nil {
		return append(checks, Check{"sandbox", Failed, err.Error(), fault.From(err).Hint})
	}
	checks = append(checks,
		Check{Name: "namespaces", Status: OK, Detail: strings.Join(enforced.Namespaces, ", ")},
		Check{Name: "seccomp", Status: OK, Detail: "filters 64-bit and 32-bit system calls"},
		landlockCheck(enforced), socketsCheck(enforced))
	const getCgroup = "log in through systemd on cgroup v2; for CPUs, it must delegate them: Delegate=cpu memory pids in a drop-in for user@.service"
	for i, m := range []driver.Mechanism{enforced.Memory, enforced.CPUs, enforced.Pids} {
		check := Check{Name: []string{"memory limit", "CPU limit", "process limit"}[i], Status: OK, Detail: "by " + m.By}
		if m.Weakness != "" {
			check.Status, check.Fix = Weaker, fmt.Sprintf("no cgroup (%s): %s", enforced.NoCgroup, getCgroup)
			check.Detail += ": " + m.Weakness
		}
		checks = append(checks, check)
	}
	return checks
}

func (d Driver) try(ctx context.Context, spec driver.Spec) (driver.Enforced, error) {
	g, err := d.Start(ctx, spec)
	if err != nil {
		return driver.Enforced{}, err
	}
	defer g.Close()
	call, err := wire.Exec.Start(ctx, g.Conn(), wire.ExecParams{Argv: wire.Texts{"/bin/sh", "-c", "exit 7"}, Dir: "/"})
	if err != nil {
		return driver.Enforced{}, g.Explain(err)
	}
	defer call.Close()
	result, err := call.Wait(func(wire.Kind, []byte) error { return nil })
	if err == nil && result.ExitCode != 7 {
		err = fmt.Errorf("a shell in the sandbox ended with status %d", result.ExitCode)
	}
	return g.Enforced(), g.Explain(err)
}

func landlockCheck(enforced driver.Enforced) Check {
	if enforced.Landlock == 0 {
		return Check{"Landlock", Weaker, "not in use: mounts and seccomp still enforce the whole policy, without this second layer",
			"use Linux 5.19 or later, with landlock in the lsm= boot parameter"}
	}
	return Check{Name: "Landlock", Status: OK, Detail: fmt.Sprintf("version %d", enforced.Landlock)}
}

func socketsCheck(enforced driver.Enforced) Check {
	check := Check{Name: "host's sockets", Status: OK, Detail: "guarded by " + enforced.Sockets}
	if enforced.Sockets == "Landlock" {
		return check
	}
	check.Detail += "; commands cannot make Unix datagram sockets"
	if err := confine.CanListSockets(); err != nil {
		check.Status, check.Fix = Weaker, "sudo modprobe unix_diag"
		check.Detail += ", nor connect to their own sockets by path"
	} else if scope := thisMachine("/proc/sys/kernel/yama/ptrace_scope"); scope == "3" {
		check.Status, check.Fix = Weaker, "boot with kernel.yama.ptrace_scope below 3"
		check.Detail += ", nor connect to anything, as Yama forbids the guest to do it for them"
	}
	return check
}
