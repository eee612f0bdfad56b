//go:build linux

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// picture describes every path of a folder. It shares no code with Redoubt, so
// that the two cannot agree on a mistake.
type picture map[string]string

func (w *world) picture() picture {
	w.t.Helper()
	p, firstName := picture{}, map[uint64]string{}
	var visit func(rel string)
	visit = func(rel string) {
		name := filepath.Join(w.dir, rel)
		info, err := os.Lstat(name)
		expect.OK(w.t, err)
		p[rel] = fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano())
		switch info.Mode().Type() {
		case fs.ModeDir:
			entries, err := os.ReadDir(name)
			expect.OK(w.t, err)
			for _, e := range entries {
				visit(filepath.Join(rel, e.Name()))
			}
		case fs.ModeSymlink:
			target, err := os.Readlink(name)
			expect.OK(w.t, err)
			p[rel] += " -> " + target
		case 0:
			data, err := os.ReadFile(name)
			expect.OK(w.t, err)
			inode := info.Sys().(*syscall.Stat_t).Ino
			if firstName[inode] == "" {
				firstName[inode] = rel
			}
			p[rel] += fmt.Sprintf(" %d bytes %.6x, first called %q", len(data), sha256.Sum256(data), firstName[inode])
		}
	}
	visit(".")
	return p
}

// differences lists the first few paths that p and other disagree on.
func (p picture) differences(other picture) string {
	all := maps.Clone(p)
	maps.Copy(all, other)
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if p[name] != other[name] && len(lines) < 10 {
			lines = append(lines, fmt.Sprintf("%q: got %q, want %q", name, p[name], other[name]))
		}
	}
	return strings.Join(lines, "\n")
}

func (w *world) wantPicture(want picture) {
	w.t.Helper()
	if differences := w.picture().differences(want); differences != "" {
		w.t.Fatalf("the workspace differs:\n%s", differences)
	}
}

// checkpoint saves the workspace and returns the id.
func (w *world) checkpoint(flags ...string) string {
	w.t.Helper()
	return w.redoubt(append([]string{"checkpoint"}, flags...)...).ok().line()
}

// listedCheckpoint is a row of redoubt checkpoints.
type listedCheckpoint struct {
	ID, Label, Workspace string
	Auto, Damaged        bool
}

func (w *world) checkpoints(flags ...string) (list []listedCheckpoint) {
	w.t.Helper()
	w.redoubt(append([]string{"checkpoints", "--json"}, flags...)...).ok().decode(&list)
	return list
}

func (w *world) wantSoundStore() {
	w.t.Helper()
	w.redoubt("fsck").ok().shows("all is well")
}

// checkpointPolicy sets the members of "checkpoints" in the user's policy file.
func (w *world) checkpointPolicy(members string) {
	w.t.Helper()
	w.write("~/.config/redoubt/policy.json", `{"checkpoints": {`+members+`}}`)
}

// noise returns bytes that do not compress, so that the store holds them as they are.
func noise(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// stateHolds reports whether any file of the state folder has these bytes.
func (w *world) stateHolds(text string) (found bool) {
	w.t.Helper()
	expect.OK(w.t, filepath.WalkDir(w.state, func(name string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(name)
		found = found || bytes.Contains(data, []byte(text))
		return err
	}))
	return found
}

// packs returns the store's data files, and their size together.
func (w *world) packs() (names []string, size int64) {
	names, _ = filepath.Glob(w.state + "/store/packs/*")
	for _, name := range names {
		if info, err := os.Stat(name); err == nil {
			size += info.Size()
		}
	}
	return names, size
}

// hold starts a run that does its work and then stays until finish is called.
func (w *world) hold(work string, flags ...string) (p *process, finish func() *result) {
	w.t.Helper()
	cmd := w.command("redoubt", script(work+"; echo holding; cat", flags)...)
	stdin, err := cmd.StdinPipe()
	expect.OK(w.t, err)
	p = w.launch(cmd)
	expect.Eventually(w.t, "the run has done its work", func() bool { return strings.Contains(p.stdout.String(), "holding") })
	return p, func() *result {
		_ = stdin.Close()
		return p.wait()
	}
}

// kill ends a process as kill -9 does, unless it has ended already.
func (p *process) kill() *result {
	_ = p.Process.Kill()
	return p.wait()
}
