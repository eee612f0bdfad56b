package wholefile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestTheFirstCreatesAndTheLastReplaces(t *testing.T) {
	name := filepath.Join(t.TempDir(), "folder", "file")
	for _, step := range []struct {
		write      func(string, []byte) error
		data, want string
	}{{Create, "one", "one"}, {Create, "two", "one"}, {Replace, "3", "3"}, {ReplaceUnsynced, "four", "four"}} {
		expect.OK(t, step.write(name, []byte(step.data)))
		expect.Equal(t, string(expect.Value(os.ReadFile(name))), step.want)
		expect.Equal(t, expect.Value(os.Stat(name)).Mode(), 0o600)
		expect.Equal(t, len(expect.Value(os.ReadDir(filepath.Dir(name)))), 1)
	}
}
