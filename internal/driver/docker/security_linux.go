package docker

import (
	"encoding/json"

	"github.com/moby/profiles/seccomp"
)

// securityOptions has Docker's own seccomp profile, and one call more: with pidfd_getfd the guest's
// trap takes a command's socket. It needs the right to trace, which that profile leaves as it is.
func securityOptions() []string {
	profile, borrow := seccomp.DefaultProfile(), new(seccomp.Syscall)
	borrow.Names, borrow.Action = []string{"pidfd_getfd"}, "SCMP_ACT_ALLOW"
	profile.Syscalls = append(profile.Syscalls, borrow)
	encoded, _ := json.Marshal(profile) // it holds only strings and numbers
	return []string{"no-new-privileges", "seccomp=" + string(encoded)}
}
