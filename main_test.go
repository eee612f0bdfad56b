//go:build linux

package redoubt_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// gateway is set in the second pass, and then runs the sandboxes. A test of the child itself calls redoubt.Open.
var gateway *server

func TestMain(m *testing.M) {
	if flag.Parse(); flag.Lookup("test.fuzz").Value.String() != "" {
		os.Exit(m.Run()) // it needs no program, and Go can fuzz only once
	}
	testmain.Run(func(bin string) int {
		home, err := os.MkdirTemp("", "redoubt-test-")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(home)
		env := []string{"HOME=" + home, "PATH=" + bin + ":/usr/bin:/bin", "LANG=C.UTF-8", "CI=" + os.Getenv("CI")}
		os.Clearenv()
		for _, pair := range env {
			name, value, _ := strings.Cut(pair, "=")
			_ = os.Setenv(name, value) // these names are valid
		}
		embedded := m.Run()
		fmt.Println("=== again, through a gateway")
		gateway = new(server)
		if err := gateway.start("127.0.0.1:0"); err != nil {
			panic(err)
		}
		defer func() { _ = gateway.End(syscall.SIGTERM) }()
		return max(embedded, m.Run())
	}, testmain.Redoubt, testmain.Redoubtd)
}

func wantError(t *testing.T, err, want error, phrases ...string) {
	t.Helper()
	if _, ours := errors.AsType[*redoubt.Error](err); !ours || !errors.Is(err, want) {
		t.Fatalf("got the error %#v, want %v", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not mention %q", err, phrase)
		}
	}
}

func tryOpen(t *testing.T, o redoubt.Options) (*redoubt.Sandbox, error) {
	t.Helper()
	if gateway == nil {
		return redoubt.Open(t.Context(), o)
	}
	return connect(t, "", nil).Create(t.Context(), redoubt.CreateOptions{Options: o})
}

func open(t *testing.T, o redoubt.Options) *redoubt.Sandbox {
	t.Helper()
	if o.Workspace == "" {
		o.Workspace = t.TempDir()
	}
	sb, err := tryOpen(t, o)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, sb.Close()) })
	return sb
}

// sh runs a line that must succeed, and returns its output.
func sh(t *testing.T, sb *redoubt.Sandbox, line string) string {
	t.Helper()
	r, err := sb.Run(t.Context(), redoubt.Shell(line))
	if expect.OK(t, err); r.ExitCode != 0 {
		t.Fatalf("%s: status %d: %s", line, r.ExitCode, r.Stderr)
	}
	return r.Stdout
}

func wantFile(t *testing.T, dir, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
		t.Errorf("%s holds %.100q (%v), want %.100q", name, got, err, want)
	}
}

// writerFunc and readerFunc let a test act in the middle of a call.
type (
	writerFunc func([]byte) error
	readerFunc func([]byte) (int, error)
)

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(data) }
func (f readerFunc) Read(buf []byte) (int, error)   { return f(buf) }
