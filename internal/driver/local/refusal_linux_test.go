package local

import (
	"strings"
	"testing"
)

func TestObstacle(t *testing.T) {
	const release, apparmor = "/proc/sys/kernel/osrelease", "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	for name, c := range map[string]struct {
		files      map[string]string
		cause, fix string
	}{
		"Ubuntu 24.04":           {map[string]string{release: "6.8.0-45-generic", apparmor: "1"}, "AppArmor", `"/opt/my tools/redoubt{,d}" flags=(unconfined) { userns, }`},
		"Docker on Ubuntu 24.04": {map[string]string{apparmor: "1", "/proc/self/status": "Seccomp:\t2"}, "container", "--security-opt seccomp=unconfined"},
		"masked /proc":           {map[string]string{"/proc/self/mountinfo": "9 8 0:5 /sys /proc/sys ro"}, "container", "systempaths=unconfined"},
		"WSL 1":                  {map[string]string{release: "4.4.0-19041-Microsoft"}, "WSL 1", "--set-version"},
		"WSL 2":                  {map[string]string{release: "5.15.153.1-microsoft-standard-WSL2"}, "not one that", "kernel's log"},
		"old kernel":             {map[string]string{release: "5.10.0-32-amd64"}, "too old", "5.15"},
		"Debian's switch":        {map[string]string{"/proc/sys/kernel/unprivileged_userns_clone": "0"}, "root only", "unprivileged_userns_clone=1"},
	} {
		cause, fix := machine(func(path string) string { return c.files[path] }).obstacle("/opt/my tools/redoubt")
		if !strings.Contains(cause, c.cause) || !strings.Contains(fix, c.fix) {
			t.Errorf("%s: got %q and %q", name, cause, fix)
		}
	}
}
