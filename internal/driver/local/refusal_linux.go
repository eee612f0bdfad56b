package local

import (
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// machine reads a setting of the kernel, or returns "".
type machine func(path string) string

func thisMachine(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// explainRefusal adds the likely cause and the narrowest fix to the kernel's
// refusal to build a sandbox.
func explainRefusal(err *fault.Error) error {
	if err.Hint != "" {
		return err
	}
	program, _ := os.Executable()
	cause, fix := machine(thisMachine).obstacle(program)
	return fault.New(fault.Unsupported, "%w: %s", err, cause).WithHint("%s", fix)
}

// obstacle returns what on this machine keeps user namespaces from working.
func (read machine) obstacle(program string) (cause, fix string) {
	release := read("/proc/sys/kernel/osrelease")
	status := read("/proc/self/status")
	switch {
	case strings.Contains(release, "Microsoft"): // WSL 2 spells it in lower case
		return "WSL 1 has no user namespaces", "convert the distribution: wsl --set-version NAME 2"
	case tooOld(release):
		return "Linux " + release + " is too old", "use Linux 5.15 or later"
	case strings.Contains(read("/proc/self/mountinfo"), " /.redoubt/") || strings.Contains(read("/.redoubt/gitconfig"), "[include]"):
		return "this is already a Redoubt sandbox, and they do not nest", "run it from outside the sandbox"
	case read("/proc/sys/user/max_user_namespaces") == "0":
		return "user namespaces are turned off", "sudo sysctl -w user.max_user_namespaces=15000"
	case read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are for root only", "sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case strings.Contains(status, "Seccomp:\t2") || strings.Contains(read("/proc/self/mountinfo"), " /proc/sys "):
		return "this looks like a container that forbids nested namespaces",
			"start the container with: --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined (--privileged is not needed)"
	case read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces", fmt.Sprintf(
			"allow them for Redoubt alone: save\n  abi <abi/4.0>,\n  profile redoubt %q flags=(unconfined) { userns, }\n"+
				"as /etc/apparmor.d/redoubt, and run: sudo apparmor_parser -r /etc/apparmor.d/redoubt", bothPrograms(program))
	}
	return "the cause is not one that Redoubt knows",
		"check that this is not a chroot, that the limits in /proc/sys/user are not used up, and the kernel's log for a security module's denial"
}

// bothPrograms is AppArmor's pattern for redoubt and redoubtd, given either. Each makes namespaces, and they share one profile.
func bothPrograms(program string) string {
	if dir, name := path.Split(program); name == "redoubt" || name == "redoubtd" {
		return dir + "redoubt{,d}"
	}
	return program
}

func tooOld(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major < 5 || major == 5 && minor < 15)
}
