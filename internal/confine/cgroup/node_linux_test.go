package cgroup

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestSweepTakesOnlyWhatADeadOwnerLeft(t *testing.T) {
	const dead = math.MaxInt32 // above the kernel's largest PID
	for _, tt := range []struct {
		name, dir, child string
		locked, swept    bool
	}{
		{name: "dead owner", dir: newName(dead), swept: true},
		{name: "with its work child", dir: newName(dead), child: workName, swept: true},
		{name: "with another child", dir: newName(dead), child: "other"},
		{name: "owner in another PID namespace", dir: newName(dead), locked: true},
		{name: "live owner", dir: newName(os.Getpid())},
		{name: "systemd's scope", dir: newName(dead) + ".scope"},
		{name: "no owner", dir: newName(0)},
		{name: "similar name", dir: "redoubt-server"},
		{name: "no prefix", dir: "2147483647-0000abcd"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			parent := t.TempDir()
			dir := filepath.Join(parent, tt.dir)
			expect.OK(t, os.MkdirAll(filepath.Join(dir, tt.child), 0o755))
			if tt.locked {
				held, err := lock(dir)
				expect.OK(t, err)
				defer func() { _ = held.Close() }()
			}
			sweep(parent)
			if swept := !exists(dir); swept != tt.swept {
				t.Errorf("swept = %v, want %v", swept, tt.swept)
			}
		})
	}
}
