// Package seccomp compiles the sandbox's system call filter.
//
//	program, err := seccomp.Compile(runtime.GOARCH, seccomp.Options{})
//
// The filter denies by list: commands are arbitrary programs, and hold no
// capability. It gives 32-bit programs the same rules as 64-bit ones. It is put
// together here because the libraries that would do so cover a single ABI, and
// build tables at every start of the program.
package seccomp

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/bpf"
)

// Options are the rules that depend on the sandbox.
type Options struct {
	// TrapConnect and TrapListen hand those calls to a listener.
	TrapConnect, TrapListen bool
	// NoUnixDatagrams forbids the sockets that can reach a path without connect.
	NoUnixDatagrams bool
	// FixCPUs forbids changing which CPUs a process runs on.
	FixCPUs bool
	// NoLinks forbids making symbolic links.
	NoLinks bool
	// KeepDumpable ignores a process's wish not to be traced. One that had moved to a fork would
	// vanish from that guest's /proc, as its memory still belongs to the parent's user namespace.
	KeepDumpable bool
	// KeepTag ignores changes to RLIMIT_RSS, which limits nothing, and in a container marks a command's processes.
	KeepTag bool
	// TrapTCP hands the making of TCP sockets to a listener, and TrapBind the call bind.
	TrapTCP, TrapBind bool
	// OnlyTCP forbids all that would get past the binding of a socket to the loopback: the internet's other sockets, IPv6,
	// where a bind to a link-local address replaces that binding, multicast, and the use of an address that is not the sandbox's.
	OnlyTCP bool
}

// Linux's values, which are the same on every ABI here.
const (
	allow  = 0x7fff0000
	notify = 0x7fc00000
	kill   = 0x80000000
	errno  = 0x00050000

	ignored        = errno      // with 0, which is success
	notPermitted   = errno | 1  // EPERM
	denied         = errno | 13 // EACCES
	notImplemented = errno | 38 // ENOSYS, which makes libraries fall back
	noProtocol     = errno | 93 // EPROTONOSUPPORT
	noFamily       = errno | 97 // EAFNOSUPPORT

	cloneNewUser, cloneNewTime                 = 0x10000000, 0x80
	cloneNewOthers                             = 0x20000 | 0x2000000 | 0x8000000 | 0x20000000 | 0x40000000 // mounts, cgroup, IPC, PID, network
	tiocSTI, tiocLinux                         = 0x5412, 0x541c
	afUnix, afInet, afInet6, afNetlink         = 1, 2, 10, 16
	sockStream, sockSeqPacket                  = 1, 5
	limitRSS, protocolTCP                      = 5, 6
	levelIP, freeBind                          = 0, 15
	addGroup, addSource, joinGroup, joinSource = 35, 39, 42, 46
	setDumpable                                = 4
	sockTypeMask                               = 0xf
	nlRoute, nlSockDiag, nlUevent              = 0, 4, 15
)

// code is a piece of filter that falls through at its end unless it returned.
type code = []bpf.Instruction

func ret(action uint32) code { return code{bpf.RetConstant{Val: action}} }

func load(offset uint32) code { return code{bpf.LoadAbsolute{Off: offset, Size: 4}} }

// arg loads the low half of an argument, which is all that the kernel reads of those tested here.
func arg(i uint32) code { return load(16 + 8*i) }

// highHalf loads the rest of a pointer.
func highHalf(i uint32) code { return load(20 + 8*i) }

// when runs body if the loaded value passes the test.
func when(test bpf.JumpTest, value uint32, body ...code) code {
	joined := slices.Concat(body...)
	if len(joined) > 255 {
		return slices.Concat(code{bpf.JumpIf{Cond: test, Val: value, SkipTrue: 1}, bpf.Jump{Skip: uint32(len(joined))}}, joined)
	}
	return slices.Concat(code{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(joined))}}, joined)
}

// oneOf returns action if the loaded value is among values.
func oneOf(action uint32, values ...uint32) (c code) {
	for _, value := range values {
		c = append(c, when(bpf.JumpEqual, value, ret(action))...)
	}
	return c
}

// rule is what happens to some calls. Its code always returns.
type rule struct {
	calls string
	code  code
}

func rules(o Options) []rule {
	unix := ret(allow)
	if o.NoUnixDatagrams {
		unix = slices.Concat(arg(1), code{bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: sockTypeMask}},
			oneOf(allow, sockStream, sockSeqPacket), ret(denied))
	}
	inet, otherInet := ret(allow), ret(allow)
	if o.OnlyTCP {
		otherInet = ret(noProtocol)
	}
	if o.TrapTCP {
		inet = slices.Concat(arg(1), code{bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: sockTypeMask}},
			when(bpf.JumpEqual, sockStream, arg(2), oneOf(notify, 0, protocolTCP)), otherInet)
	}
	inet6 := inet
	if o.OnlyTCP {
		inet6 = ret(noFamily) // as from a kernel without it, so programs fall back
	}
	otherFamilies := slices.Concat(when(bpf.JumpEqual, afUnix, unix),
		when(bpf.JumpEqual, afNetlink, arg(2), oneOf(allow, nlRoute, nlSockDiag, nlUevent), ret(noProtocol)), ret(noFamily))
	// The guest runs as the same user, who may lower its limits. Others' may only be read.
	limits := slices.Concat(arg(2), when(bpf.JumpEqual, 0, highHalf(2), oneOf(allow, 0)))
	if o.KeepTag {
		limits = slices.Concat(limits, arg(1), oneOf(ignored, limitRSS))
	}
	list := []rule{
		// A new user namespace would bring capabilities back, and in the others a process
		// that kept some could hide. The guest tags commands with UTS namespaces.
		{"clone", slices.Concat(arg(0), when(bpf.JumpBitsSet, cloneNewUser|cloneNewOthers, ret(notPermitted)), ret(allow))},
		{"unshare", slices.Concat(arg(0), when(bpf.JumpBitsSet, cloneNewUser|cloneNewOthers|cloneNewTime, ret(notPermitted)), ret(allow))},
		// These pass their arguments in memory, where a filter cannot look.
		{"clone3 socketcall io_uring_setup io_uring_enter io_uring_register", ret(notImplemented)},
		{"ioctl", slices.Concat(arg(1), oneOf(notPermitted, tiocSTI, tiocLinux), ret(allow))},
		// Other families reach past a network namespace (vsock), or are little but a way to load kernel code.
		{"socket", slices.Concat(arg(0), when(bpf.JumpEqual, afInet, inet), when(bpf.JumpEqual, afInet6, inet6), otherFamilies)},
		{"socketpair", slices.Concat(arg(0), oneOf(allow, afInet, afInet6), otherFamilies)},
		{"prlimit64", slices.Concat(limits, arg(0), oneOf(allow, 0), ret(notPermitted))},
		{`mount umount umount2 pivot_root chroot open_tree open_tree_attr move_mount mount_setattr
		  fsopen fsconfig fsmount fspick open_by_handle_at add_key request_key keyctl
		  bpf perf_event_open userfaultfd init_module finit_module delete_module
		  kexec_load kexec_file_load syslog acct quotactl quotactl_fd swapon swapoff reboot`, ret(notPermitted)},
	}
	if o.TrapConnect {
		list = append(list, rule{"connect", ret(notify)})
	}
	if o.TrapListen {
		list = append(list, rule{"listen", ret(notify)})
	}
	if o.TrapBind {
		list = append(list, rule{"bind", ret(notify)})
	}
	if o.OnlyTCP {
		// The kernel would send its answers to such an address, and announce a group on any interface.
		list = append(list, rule{"setsockopt", slices.Concat(arg(1),
			when(bpf.JumpEqual, levelIP, arg(2), oneOf(notPermitted, freeBind, addGroup, addSource, joinGroup, joinSource)), ret(allow))})
	}
	if o.KeepTag {
		list = append(list, rule{"setrlimit", slices.Concat(arg(0), oneOf(ignored, limitRSS), ret(allow))})
	}
	if o.KeepDumpable {
		// Without an error, on which ssh-agent and others would exit.
		list = append(list, rule{"prctl", slices.Concat(arg(0), oneOf(ignored, setDumpable), ret(allow))})
	}
	if o.NoLinks {
		list = append(list, rule{"symlink symlinkat", ret(notPermitted)})
	}
	if o.FixCPUs {
		list = append(list, rule{"sched_setaffinity", ret(notPermitted)})
	}
	return list
}

// Compile returns the filter for a kernel of that architecture.
func Compile(goarch string, o Options) ([]bpf.RawInstruction, error) {
	if len(abis(goarch)) == 0 {
		return nil, fmt.Errorf("no system call filter for %s: use amd64 or arm64", goarch)
	}
	program, table, list := load(4), numbers(), rules(o)
	for _, abi := range abis(goarch) {
		block := load(0)
		if abi.private != 0 {
			block = append(block, when(bpf.JumpGreaterOrEqual, abi.private, ret(allow))...)
		}
		block = append(block, when(bpf.JumpGreaterThan, lastKnown, ret(notImplemented))...)
		for _, r := range list {
			var matches []uint32
			for call := range strings.FieldsSeq(r.calls) {
				if row, ok := table[call]; !ok {
					return nil, fmt.Errorf("no number for system call %s", call)
				} else if row[abi.column] != none {
					matches = append(matches, uint32(row[abi.column]))
				}
			}
			for i, number := range matches[1:] {
				block = append(block, bpf.JumpIf{Cond: bpf.JumpEqual, Val: number, SkipTrue: uint8(len(matches) - 1 - i)})
			}
			block = append(block, when(bpf.JumpEqual, matches[0], r.code)...)
		}
		program = append(program, when(bpf.JumpEqual, abi.arch, block, ret(allow))...)
	}
	return bpf.Assemble(append(program, ret(kill)...))
}
