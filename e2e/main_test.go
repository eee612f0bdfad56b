//go:build linux

// Package e2e tests the redoubt program as people use it: built, and run in real
// namespaces on scratch folders. Started by root, it also runs all of itself
// again as an ordinary user.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

// binVariable names a folder that already holds the programs under test.
const binVariable = "REDOUBT_TEST_BIN"

// ordinaryID is a user and group that own nothing on the machine.
const ordinaryID = 61234

// bin holds redoubt, probe, and probe32, which is probe for the 32-bit ABI.
var bin string

func TestMain(m *testing.M) {
	flag.Parse()
	syscall.Umask(0o022)
	status, err := runAll(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func runAll(m *testing.M) (status int, err error) {
	if bin = os.Getenv(binVariable); bin != "" {
		bin, err = filepath.Abs(bin)
		return m.Run(), err
	}
	if bin, err = os.MkdirTemp("", "redoubt-bin-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(bin)
	if err := build(); err != nil {
		return 0, err
	}
	if status = m.Run(); os.Geteuid() == 0 {
		fmt.Println("=== again, as an ordinary user")
		err = runAsOrdinaryUser()
	}
	return status, err
}

func build() error {
	foreign := map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH]
	for _, program := range [][3]string{
		{"redoubt", "../cmd/redoubt", runtime.GOARCH},
		{"probe", "./testdata/probe", runtime.GOARCH},
		{"probe32", "./testdata/probe", foreign},
	} {
		cmd := exec.Command("go", "build", "-o", filepath.Join(bin, program[0]), program[1])
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+program[2])
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", program[0], err, out)
		}
	}
	return os.Chmod(bin, 0o755)
}

func runAsOrdinaryUser() error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	copied := filepath.Join(bin, "e2e.test")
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
