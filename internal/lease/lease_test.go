package lease

import (
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestAChildThatIsStartingKeepsNoReleasedFolder(t *testing.T) {
	folder := expect.Value(New(t.TempDir()))
	inherited := expect.Value(syscall.Dup(int(folder.lock.Fd())))
	defer syscall.Close(inherited)
	if _, err := Claim(folder.Path, 0); err == nil {
		t.Error("a folder that is held was claimed")
	}
	folder.Release()
	folder.Release()
	again, err := Claim(folder.Path, 0)
	expect.OK(t, err)
	again.Release()
}
