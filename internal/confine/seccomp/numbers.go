package seccomp

import (
	"runtime"
	"sync"
)

// abi is one way of making system calls: a column of the table of numbers.
type abi struct {
	arch   uint32 // as in the kernel's audit.h
	column int
	// private is where calls that are not the kernel's common ones begin, or 0.
	private uint32
}

// abis returns every ABI that a kernel of this architecture may run. On amd64,
// x32 shares the native column and is refused by its high numbers.
func abis(goarch string) []abi {
	switch goarch {
	case "amd64":
		return []abi{{arch: 0xc000003e, column: 0}, {arch: 0x40000003, column: 1}}
	case "arm64":
		return []abi{{arch: 0xc00000b7, column: 2}, {arch: 0x40000028, column: 3, private: 0xf0000}}
	}
	return nil
}

// lastKnown is the newest system call that the rules were written with in mind.
const lastKnown = 469

const none = -1

// numbers returns each filtered call's number on amd64, 386, arm64 and arm.
func numbers() map[string][4]int {
	return map[string][4]int{
		"acct":              {163, 51, 89, 51},
		"add_key":           {248, 286, 217, 309},
		"bind":              {49, 361, 200, 282},
		"bpf":               {321, 357, 280, 386},
		"chroot":            {161, 61, 51, 61},
		"clone":             {56, 120, 220, 120},
		"clone3":            {435, 435, 435, 435},
		"connect":           {42, 362, 203, 283},
		"delete_module":     {176, 129, 106, 129},
		"finit_module":      {313, 350, 273, 379},
		"fsconfig":          {431, 431, 431, 431},
		"fsmount":           {432, 432, 432, 432},
		"fsopen":            {430, 430, 430, 430},
		"fspick":            {433, 433, 433, 433},
		"init_module":       {175, 128, 105, 128},
		"io_uring_enter":    {426, 426, 426, 426},
		"io_uring_register": {427, 427, 427, 427},
		"io_uring_setup":    {425, 425, 425, 425},
		"ioctl":             {16, 54, 29, 54},
		"kexec_file_load":   {320, none, 294, 401},
		"kexec_load":        {246, 283, 104, 347},
		"keyctl":            {250, 288, 219, 311},
		"listen":            {50, 363, 201, 284},
		"mount":             {165, 21, 40, 21},
		"mount_setattr":     {442, 442, 442, 442},
		"move_mount":        {429, 429, 429, 429},
		"open_by_handle_at": {304, 342, 265, 371},
		"open_tree":         {428, 428, 428, 428},
		"open_tree_attr":    {467, 467, 467, 467},
		"perf_event_open":   {298, 336, 241, 364},
		"pivot_root":        {155, 217, 41, 218},
		"prctl":             {157, 172, 167, 172},
		"prlimit64":         {302, 340, 261, 369},
		"quotactl":          {179, 131, 60, 131},
		"quotactl_fd":       {443, 443, 443, 443},
		"reboot":            {169, 88, 142, 88},
		"request_key":       {249, 287, 218, 310},
		"sched_setaffinity": {203, 241, 122, 241},
		"setrlimit":         {160, 75, 164, 75},
		"setsockopt":        {54, 366, 208, 294},
		"socket":            {41, 359, 198, 281},
		"socketcall":        {none, 102, none, none},
		"socketpair":        {53, 360, 199, 288},
		"swapoff":           {168, 115, 225, 115},
		"swapon":            {167, 87, 224, 87},
		"symlink":           {88, 83, none, 83},
		"symlinkat":         {266, 304, 36, 331},
		"syslog":            {103, 103, 116, 103},
		"umount":            {none, 22, none, none},
		"umount2":           {166, 52, 39, 52},
		"unshare":           {272, 310, 97, 337},
		"userfaultfd":       {323, 374, 282, 388},
	}
}

// Trapped names a call that was handed to a listener.
func Trapped(arch, number uint32) string { return trapped()[[2]uint32{arch, number}] }

var trapped = sync.OnceValue(func() map[[2]uint32]string {
	names, table := map[[2]uint32]string{}, numbers()
	for _, abi := range abis(runtime.GOARCH) {
		for _, call := range []string{"bind", "connect", "listen", "socket"} {
			names[[2]uint32{abi.arch, uint32(table[call][abi.column])}] = call
		}
	}
	return names
})
