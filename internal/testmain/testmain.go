// Package testmain is the TestMain of the suites that test the built program, and starts their gateways.
// Started by root, it runs a suite a second time as an ordinary user.
package testmain

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// binVariable names a folder that already holds the programs under test.
const binVariable = "REDOUBT_TEST_BIN"

// ordinaryID is a user and group that own nothing on the machine.
const ordinaryID = 61234

// Program is something to build.
type Program struct {
	Name, Package string
	Arch          string // if it is not this machine's
}

// The two programs that are Redoubt.
var (
	Redoubt  = Program{Name: "redoubt", Package: "github.com/redoubt-sandbox/redoubt/cmd/redoubt"}
	Redoubtd = Program{Name: "redoubtd", Package: "github.com/redoubt-sandbox/redoubt/cmd/redoubtd"}
)

// Run builds the programs into a folder, calls suite with it, and exits.
func Run(suite func(bin string) (status int), programs ...Program) {
	flag.Parse()
	syscall.Umask(0o022)
	status, err := runAll(suite, programs)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// Again reports whether this is the second run, as an ordinary user.
func Again() bool { return os.Geteuid() == ordinaryID }

// Missing fails a test in CI for want of something, and elsewhere skips it.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(what)
	}
	t.Skip(what)
}

func runAll(suite func(bin string) int, programs []Program) (status int, err error) {
	bin := os.Getenv(binVariable)
	if bin != "" {
		if bin, err = filepath.Abs(bin); err != nil {
			return 0, err
		}
		return suite(bin), nil
	}
	if bin, err = os.MkdirTemp("", "redoubt-bin-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(bin)
	if err := build(bin, programs); err != nil {
		return 0, err
	}
	if status = suite(bin); os.Geteuid() == 0 {
		fmt.Println("=== again, as an ordinary user")
		err = runAsOrdinaryUser(bin)
	}
	return status, err
}

func build(bin string, programs []Program) error {
	for _, program := range programs {
		// Unlike go build, this keeps the linked program in Go's cache for the next suite.
		cmd := exec.Command("go", "run", "-exec", "cp", program.Package, filepath.Join(bin, program.Name))
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+program.Arch)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", program.Name, err, out)
		}
	}
	return os.Chmod(bin, 0o755)
}

func runAsOrdinaryUser(bin string) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	copied := filepath.Join(bin, "suite.test")
	if err := os.WriteFile(copied, self, 0o755); err != nil {
		return err
	}
	cmd := exec.Command(copied)
	for _, name := range []string{"test.run", "test.skip", "test.v", "test.count", "test.timeout", "test.parallel"} {
		cmd.Args = append(cmd.Args, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = bin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), binVariable+"="+bin)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ordinaryID, Gid: ordinaryID}}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the tests failed for an ordinary user: %w", err)
	}
	return nil
}
