package gitfile

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// scratch is a folder in which real git runs, with a home of its own.
type scratch struct {
	t         *testing.T
	dir, home string
}

func newScratch(t *testing.T) scratch {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	return scratch{t, t.TempDir(), t.TempDir()}
}

func (s scratch) try(args ...string) (string, error) {
	cmd := exec.Command("git", append([]string{
		"-c", "protocol.file.allow=always", "-c", "user.name=a", "-c", "user.email=a@example.com",
		"-c", "init.defaultBranch=main",
	}, args...)...)
	cmd.Dir = s.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// git runs each command, split at spaces, and returns the output of the last.
func (s scratch) git(commands ...string) (out string) {
	s.t.Helper()
	for _, command := range commands {
		var err error
		if out, err = s.try(strings.Fields(command)...); err != nil {
			s.t.Fatalf("git %s: %v\n%s", command, err, out)
		}
	}
	return out
}

func (s scratch) write(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func (s scratch) read(name string) []byte {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	if err != nil {
		s.t.Fatal(err)
	}
	return data
}
