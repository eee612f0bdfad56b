package seccomp

import (
	"encoding/binary"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
)

func TestNumbersAreTheKernels(t *testing.T) {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		t.Fatal(err)
	}
	for column, arch := range []string{"amd64", "386", "arm64", "arm"} {
		source, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/zsysnum_linux_" + arch + ".go")
		if err != nil {
			t.Fatal(err)
		}
		for call, row := range numbers() {
			want := none
			if match := regexp.MustCompile(`SYS_` + strings.ToUpper(call) + `\s+= (\d+)`).FindSubmatch(source); match != nil {
				want, _ = strconv.Atoi(string(match[1]))
			}
			if row[column] != want {
				t.Errorf("%s on %s is %d, want %d", call, arch, row[column], want)
			}
		}
	}
}

// verdict runs the filter as the kernel would.
func verdict(t *testing.T, goarch string, o Options, arch uint32, number int, args ...uint32) uint32 {
	t.Helper()
	raw, err := Compile(goarch, o)
	if err != nil {
		t.Fatal(err)
	}
	program, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, 64) // this machine reads words big-endian
	binary.BigEndian.PutUint32(data, uint32(number))
	binary.BigEndian.PutUint32(data[4:], arch)
	for i, a := range args {
		binary.BigEndian.PutUint32(data[16+8*i:], a)
		binary.BigEndian.PutUint32(data[20+8*i:], 0xdead) // which must count for pointers alone
	}
	action, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(action)
}

func TestEveryABIGetsTheSameRules(t *testing.T) {
	const datagram, raw, cloexec = 2, 3, 0x80000
	const newUTS, newPID, newNet = 0x4000000, 0x20000000, 0x40000000
	trap := Options{TrapConnect: true, NoUnixDatagrams: true}
	tether := Options{TrapTCP: true, OnlyTCP: true}
	cases := []struct {
		call string
		o    Options
		args []uint32
		want uint32
	}{
		{"clone", Options{}, []uint32{17}, allow},
		{"clone", Options{}, []uint32{cloneNewUser | 17}, notPermitted},
		{"unshare", Options{}, []uint32{cloneNewUser}, notPermitted},
		{"clone", Options{}, []uint32{newPID | 17}, notPermitted},
		{"unshare", Options{}, []uint32{newNet}, notPermitted},
		{"unshare", Options{}, []uint32{cloneNewTime}, notPermitted},
		{"unshare", Options{}, []uint32{newUTS}, allow},
		{"listen", trap, nil, allow},
		{"listen", Options{TrapListen: true}, nil, notify},
		{"socket", Options{TrapConnect: true}, []uint32{afUnix, datagram}, allow},
		{"ioctl", Options{}, []uint32{0, 0x5401}, allow},
		{"ioctl", Options{}, []uint32{0, tiocSTI}, notPermitted},
		{"socket", Options{}, []uint32{afUnix, datagram}, allow},
		{"socket", trap, []uint32{afUnix, sockStream | cloexec}, allow},
		{"socket", trap, []uint32{afUnix, datagram | cloexec}, denied},
		{"socketpair", trap, []uint32{afUnix, raw}, denied},
		{"socket", trap, []uint32{afInet, datagram}, allow},
		{"socket", Options{}, []uint32{afNetlink, raw, 12}, noProtocol},
		{"socket", Options{}, []uint32{40, sockStream}, noFamily},
		{"socket", tether, []uint32{afInet, sockStream | cloexec, 0}, notify},
		{"socket", tether, []uint32{afInet, datagram, 0}, noProtocol},
		{"socket", tether, []uint32{afInet6, sockStream, 0}, noFamily},
		{"socket", Options{TrapTCP: true}, []uint32{afInet6, sockStream, 0}, notify},
		{"setsockopt", tether, []uint32{3, levelIP, joinGroup}, notPermitted},
		{"setsockopt", tether, []uint32{3, protocolTCP, joinGroup}, allow},
		{"socketcall", Options{}, nil, notImplemented},
		{"connect", Options{}, nil, allow},
		{"connect", trap, nil, notify},
		{"prlimit64", Options{}, []uint32{0}, allow},
		{"prlimit64", Options{}, []uint32{1}, allow},
		{"prlimit64", Options{}, []uint32{1, 0, 0}, notPermitted},
		{"sched_setaffinity", Options{}, nil, allow},
		{"sched_setaffinity", Options{FixCPUs: true}, nil, notPermitted},
		{"symlinkat", Options{}, nil, allow},
		{"symlinkat", Options{NoLinks: true}, nil, notPermitted},
		{"symlink", Options{NoLinks: true}, nil, notPermitted},
		{"mount", Options{}, nil, notPermitted},
		{"open_tree_attr", Options{}, nil, notPermitted},
		{"reboot", Options{}, nil, notPermitted},
	}
	for _, goarch := range []string{"amd64", "arm64"} {
		for _, abi := range abis(goarch) {
			for _, c := range cases {
				if number := numbers()[c.call][abi.column]; number != none {
					if got := verdict(t, goarch, c.o, abi.arch, number, c.args...); got != c.want {
						t.Errorf("ABI %#x: %s%v with %+v: got %#x, want %#x", abi.arch, c.call, c.args, c.o, got, c.want)
					}
				}
			}
		}
	}
}

func TestUnknownCallsAndABIs(t *testing.T) {
	const x32, armSetTLS = 0x40000000, 0xf0005
	amd64, arm := abis("amd64")[0].arch, abis("arm64")[1].arch
	for _, c := range []struct {
		goarch string
		arch   uint32
		number int
		want   uint32
	}{
		{"amd64", amd64, 0, allow},
		{"amd64", amd64, x32 | 39, notImplemented},
		{"amd64", amd64, lastKnown + 1, notImplemented},
		{"amd64", arm, 0, kill},
		{"arm64", arm, armSetTLS, allow},
	} {
		if got := verdict(t, c.goarch, Options{}, c.arch, c.number); got != c.want {
			t.Errorf("%+v: got %#x", c, got)
		}
	}
	if _, err := Compile("riscv64", Options{}); err == nil {
		t.Error("an architecture without a table got a filter")
	}
}
