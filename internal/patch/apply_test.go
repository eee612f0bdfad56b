package patch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) line() string {
	if g.IntN(3) == 0 {
		return fmt.Sprintln(g.IntN(2000))
	}
	return g.pick("a\n", "b\n", "\n", "crlf\r\n", "\r", " \t\n", "\xff\xfe\n", "open", "-- a/x\n", "++ b/x\n",
		"@@ -1 +1 @@\n", "\\ No newline at end of file\n", "diff --git a/x b/x\n")
}

func (g generator) side() Side {
	s := Side{Mode: []uint32{regular, executable}[g.IntN(2)]}
	switch g.IntN(8) {
	case 0:
		return Side{}
	case 1:
		return Side{Mode: symlink, Data: []byte(g.pick("target", "../a b", "two\nlines", "\xff\n"))}
	case 2:
		s.Data = []byte{0}
		for range g.IntN(200) {
			s.Data = append(s.Data, byte(g.Uint32()))
		}
	default:
		for range g.IntN([]int{2, 20, 600}[g.IntN(3)]) {
			s.Data = append(s.Data, g.line()...)
		}
	}
	return s
}

// edited returns s with another mode, or some lines dropped and added.
func (g generator) edited(s Side) Side {
	if s.Mode != regular || g.IntN(5) == 0 {
		return Side{Mode: executable, Data: s.Data}
	}
	var data []byte
	rarity := 2 + g.IntN(20)
	for line := range bytes.Lines(s.Data) {
		if g.IntN(rarity) == 0 {
			data = append(data, g.line()...)
		}
		if g.IntN(rarity) != 0 {
			data = append(data, line...)
		}
	}
	return Side{Mode: regular, Data: data}
}

func (g generator) files(n int) []File {
	files := make([]File, n)
	for i := range files {
		f := &files[i]
		f.Path = fmt.Sprint(g.pick("", "", "d/", "a b/", " ", "-", "\"", "é\n/"), i,
			g.pick("", "", " ", " b", "\t", "\\", "\r", "\x1b", "\xff", "\u202e", " 2020-01-01 00:00:00", " \"q\""))
		f.Old, f.New = g.side(), g.side()
		if g.IntN(2) == 0 {
			f.New = g.edited(f.Old)
		}
	}
	return files
}

func create(path string, s Side) error {
	if s.Mode == 0 {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if s.Mode == symlink {
		return os.Symlink(string(s.Data), path)
	}
	return os.WriteFile(path, s.Data, fs.FileMode(s.Mode).Perm())
}

func load(path string) (Side, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Side{}, nil
	case err != nil:
		return Side{}, err
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		return Side{Mode: symlink, Data: []byte(target)}, err
	}
	data, err := os.ReadFile(path)
	if info.Mode()&0o100 != 0 {
		return Side{Mode: executable, Data: data}, err
	}
	return Side{Mode: regular, Data: data}, err
}

func gitApply(t *testing.T, dir string, patch []byte) {
	t.Helper()
	cmd := exec.Command("git", "apply")
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(patch)
	cmd.Env = []string{"HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git apply: %v\n%s", err, out)
	}
}

func TestGitAppliesRandomChanges(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			dir, options := t.TempDir(), Options{Binary: seed%2 == 0}
			files := generator{rand.New(rand.NewPCG(seed, 0))}.files(50)
			var patch bytes.Buffer
			for _, f := range files {
				err := create(filepath.Join(dir, f.Path), f.Old)
				if side := []*Side{&f.Old, &f.New}[len(f.Path)%2]; seed%4 == 0 && side.Mode == regular {
					whole := *side
					side.Data, side.Large = nil, &Large{whole.size(), whole.writeTo}
				}
				err = errors.Join(err, Write(&patch, f, options))
				if len(f.Path)%3 == 0 {
					err = errors.Join(err, Note(&patch, "a note\n--- a/x", options))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			gitApply(t, dir, patch.Bytes())
			for _, f := range files {
				want := f.New
				if f.binary() && !options.Binary {
					want = f.Old
				}
				got, err := load(filepath.Join(dir, f.Path))
				if err != nil || got.Mode != want.Mode || !bytes.Equal(got.Data, want.Data) {
					t.Errorf("%q: got %o %q, %v\nwant %o %q", f.Path, got.Mode, got.Data, err, want.Mode, want.Data)
				}
			}
		})
	}
}

// Few distinct lines and many changes take the search past its limit, where it
// has to join two partial results.
func TestEditsRebuildTheNewText(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for round := range 3000 {
		var sides [2][]string
		for i := range sides {
			for range g.IntN(300) {
				sides[i] = append(sides[i], fmt.Sprintln(g.IntN(2+round%40)))
			}
		}
		var rebuilt []string
		next := 0
		for _, e := range diffLines(sides[0], sides[1]) {
			rebuilt = slices.Concat(rebuilt, sides[0][next:e.Start], sides[1][e.ReplStart:e.ReplEnd])
			next = e.End
		}
		if got, want := strings.Join(append(rebuilt, sides[0][next:]...), ""), strings.Join(sides[1], ""); got != want {
			t.Fatalf("round %d: got %q, want %q", round, got, want)
		}
	}
}
