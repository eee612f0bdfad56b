package gitfile

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// withoutChecksum returns the index as index.skipHash would have written it.
func withoutChecksum(index []byte, size int) []byte {
	return slices.Concat(index[:len(index)-size], make([]byte, size))
}

func TestReadIndexMatchesGit(t *testing.T) {
	for format, size := range map[string]int{"sha1": 20, "sha256": 32} {
		s := newScratch(t)
		for _, name := range []string{"a", "ab", "d/é \xff\n", "d/" + strings.Repeat("long", 60), "e"} {
			s.write(name, "content of "+name)
		}
		s.git("init --object-format="+format, "add .", "commit -m a")
		for i, change := range []string{"status", "update-index --skip-worktree e", "update-index --index-version 4"} {
			want := s.git(change, "ls-files -z --stage")
			index := s.read(".git/index")
			if int(index[7]) != i+2 {
				t.Fatalf("git wrote version %d, want %d", index[7], i+2)
			}
			for _, data := range [][]byte{index, withoutChecksum(index, size)} {
				entries, err := ReadIndex(data)
				got := ""
				for _, e := range entries {
					got += fmt.Sprintf("100644 %x 0\t%s\x00", e.Hash, e.Path)
					if !bytes.Equal(e.Hash, BlobHash(s.read(e.Path), size)) {
						t.Errorf("%s: BlobHash of %q differs from git's", format, e.Path)
					}
				}
				if err != nil || got != want {
					t.Errorf("%s, version %d: got %q, %v, want %q", format, i+2, got, err, want)
				}
			}
		}
	}
}

func TestSparseAndSplitIndexes(t *testing.T) {
	s := newScratch(t)
	s.write("in/a", "a")
	s.write("out/b", "b")
	s.git("init", "add .", "commit -m a", "sparse-checkout set --cone --sparse-index in")
	if entries, err := ReadIndex(s.read(".git/index")); err != nil || len(entries) != 1 || entries[0].Path != "in/a" {
		t.Errorf("sparse: got %q, %v", entries, err)
	}
	s.git("sparse-checkout disable", "update-index --split-index")
	if _, err := ReadIndex(s.read(".git/index")); err == nil || !strings.Contains(err.Error(), "split") {
		t.Errorf("split: got %v", err)
	}
}

func TestReadIndexRefusesDamage(t *testing.T) {
	s := newScratch(t)
	s.write("xx/file", "a")
	s.git("init", "add .")
	index := s.read(".git/index")
	unchecked := withoutChecksum(index, 20)
	cases := map[string][]byte{
		"checksum":    bytes.Replace(index, []byte("xx/"), []byte("yy/"), 1),
		"parent path": bytes.Replace(unchecked, []byte("xx/"), []byte("../"), 1),
		"rooted path": bytes.Replace(unchecked, []byte("xx/"), []byte("/x/"), 1),
		"version":     slices.Concat(unchecked[:7], []byte{5}, unchecked[8:]),
		"count":       slices.Concat(unchecked[:8], []byte{0xff}, unchecked[9:]),
	}
	for n := range index {
		cases[fmt.Sprint("cut at ", n)] = unchecked[:n]
	}
	for name, data := range cases {
		if entries, err := ReadIndex(data); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s: got %q, %v", name, entries, err)
		}
	}
}

func FuzzReadIndex(f *testing.F) {
	stat := strings.Repeat("s", statSize+20)
	f.Add([]byte("DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + stat + "\x00\x01a\x00"))
	f.Add([]byte("DIRC\x00\x00\x00\x04\x00\x00\x00\x02" + stat + "\x00\x02\x00ab\x00" + stat + "\x00\x02\x01c\x00"))
	f.Fuzz(func(t *testing.T, body []byte) {
		entries, _ := ReadIndex(slices.Concat(body, make([]byte, 20)))
		for _, e := range entries {
			if strings.Contains("/"+e.Path+"/", "/../") || strings.HasPrefix(e.Path, "/") {
				t.Errorf("path %q leaves the work tree", e.Path)
			}
		}
	})
}
