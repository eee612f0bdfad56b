package patch

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

const (
	regular    = 0o100644
	executable = 0o100755
	symlink    = 0o120000
)

func text(s string) Side { return Side{Mode: regular, Data: []byte(s)} }

func TestWrite(t *testing.T) {
	for _, tc := range []struct {
		name           string
		file           File
		options        Options
		want           string
		added, removed int
	}{
		{name: "unchanged", file: File{"f", text("a\x00"), text("a\x00")}},
		{name: "absent", file: File{Path: "f", Old: Side{Data: []byte("a")}}},
		{
			name: "final newline", file: File{"a b", text("a\n"), text("a")}, added: 1, removed: 1,
			want: "diff --git a/a b b/a b\nindex 7898192..2e65efe 100644\n--- a/a b\t\n+++ b/a b\t\n" +
				"@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n",
		},
		{
			name: "new empty file", file: File{Path: "f", New: text("")},
			want: "diff --git a/f b/f\nnew file mode 100644\nindex 0000000..e69de29\n",
		},
		{
			name: "mode of a binary file", file: File{"f", text("\x00"), Side{Mode: executable, Data: []byte{0}}},
			want: "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n",
		},
		{
			name: "binary note", file: File{"f", text("\x00"), Side{Mode: symlink, Data: []byte("a")}},
			want: "# Binary files a/f and b/f differ\n",
		},
		{
			name: "colour", file: File{Path: "f", Old: text("a\n")}, options: Options{Color: true}, removed: 1,
			want: "\x1b[1mdiff --git a/f b/f\x1b[m\n\x1b[1mdeleted file mode 100644\x1b[m\n\x1b[1mindex 7898192..0000000\x1b[m\n" +
				"\x1b[1m--- a/f\x1b[m\n\x1b[1m+++ /dev/null\x1b[m\n\x1b[36m@@ -1 +0,0 @@\x1b[m\n\x1b[31m-a\x1b[m\n",
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out strings.Builder
			if err := Write(&out, tc.file, tc.options); err != nil || out.String() != tc.want {
				t.Errorf("got %q, %v\nwant %q", &out, err, tc.want)
			}
			if added, removed := Count(tc.file); added != tc.added || removed != tc.removed {
				t.Errorf("Count = %d, %d, want %d, %d", added, removed, tc.added, tc.removed)
			}
		})
	}
}

func TestEscape(t *testing.T) {
	var out strings.Builder
	err := errors.Join(
		Write(&out, File{Path: "f", New: text("\t\x1b[2J\u202e\xff\r\n")}, Options{Escape: true}),
		Note(&out, "a\ndiff --git \x1b", Options{}))
	if want := "+\t\\x1b[2J\\u202e\\xff\\r\n# a\\ndiff --git \\x1b\n"; err != nil || !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, %v, want it to end in %q", &out, err, want)
	}
}

func TestQuote(t *testing.T) {
	for path, want := range map[string]string{
		"a b/é": "a b/é", `a"\`: `"a\"\\"`, "\t\n\x1b\x7f": `"\t\n\033\177"`, "é\xff": `"é\377"`, "\u202e": `"\342\200\256"`,
	} {
		if got := Quote(path); got != want {
			t.Errorf("%q: got %s, want %s", path, got, want)
		}
	}
}

func TestWriteReportsWriteErrors(t *testing.T) {
	r, w := io.Pipe()
	_ = r.Close()
	if err := Write(w, File{Path: "f", New: text("a\n")}, Options{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestScatteredEditsStaySmall(t *testing.T) {
	var before, after []byte
	for i := range 5000 {
		before = fmt.Appendf(before, "line %d\n}\n", i)
		if i%10 == 0 {
			after = append(after, "changed "...)
		}
		after = fmt.Appendf(after, "line %d\n}\n", i)
	}
	if added, removed := Count(File{"f", Side{Mode: regular, Data: before}, Side{Mode: regular, Data: after}}); added != 500 || removed != 500 {
		t.Errorf("Count = %d, %d, want 500, 500", added, removed)
	}
}

func TestLargeUnrelatedTexts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, distinctLines := range []int{2, 1 << 20, 1 << 30} {
		var sides [2]Side
		for i := range sides {
			for sides[i].Mode = regular; len(sides[i].Data) < 8<<20; {
				sides[i].Data = fmt.Appendf(sides[i].Data, "%d\n", random.IntN(distinctLines))
			}
		}
		start := time.Now()
		if err := Write(io.Discard, File{"f", sides[0], sides[1]}, Options{}); err != nil {
			t.Fatal(err)
		}
		// A quadratic search would take hours; the rest is room for a slow machine.
		took := time.Since(start)
		t.Logf("%d distinct lines: %v", distinctLines, took)
		if took > time.Minute {
			t.Error("too slow")
		}
	}
}
