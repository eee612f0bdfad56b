package redoubt

import (
	"archive/tar"
	"bufio"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestUnpackingTrustsNothing(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o6755} }
	dir := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o3000} }
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	for name, c := range map[string]struct {
		entries []tar.Header
		left    string
		refused bool
	}{
		"an honest archive":         {[]tar.Header{dir("d"), file("d/f"), link("d/up", "../d/f")}, "d d/f d/up>../d/f", false},
		"a name that goes up":       {[]tar.Header{file("../f")}, "", true},
		"an absolute name":          {[]tar.Header{file("ROOT/f")}, "", true},
		"links that leave":          {[]tar.Header{link("a", ".."), link("b", "ROOT"), link("c", "x/../..")}, "", false},
		"a file through a link":     {[]tar.Header{link("a", ".."), file("a/f")}, "", true},
		"a link through a link":     {[]tar.Header{link("a", "."), link("a/b", "..")}, "a>.", true},
		"a target through a link":   {[]tar.Header{link("a", "."), link("b", "a/..")}, "a>. b>.", false},
		"a folder over a link":      {[]tar.Header{link("a", "."), dir("a")}, "a>.", true},
		"a file over a link":        {[]tar.Header{link("a", "b"), file("a")}, "a>b", true},
		"devices, pipes, hard link": {[]tar.Header{{Typeflag: tar.TypeChar, Name: "c"}, {Typeflag: tar.TypeFifo, Name: "p"}, {Typeflag: tar.TypeLink, Name: "h", Linkname: "../x"}}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			var archive bytes.Buffer
			w := tar.NewWriter(&archive)
			for _, h := range c.entries {
				h.Name, h.Linkname = strings.Replace(h.Name, "ROOT", root, 1), strings.Replace(h.Linkname, "ROOT", root, 1)
				if err := w.WriteHeader(&h); err != nil {
					t.Fatal(err)
				}
			}
			if _, err := unpackInto(root+"/into", 0o777, bufio.NewReader(&archive)); (err != nil) != c.refused {
				t.Errorf("got the error %v", err)
			}
			var left []string
			err := filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
				if err != nil || name == root || name == root+"/into" {
					return err
				}
				if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeSticky) != 0 {
					t.Errorf("%s has the mode %v", name, info.Mode())
				}
				if target, err := os.Readlink(name); err == nil {
					name += ">" + target
				}
				left = append(left, strings.TrimPrefix(name, root+"/into/"))
				return nil
			})
			if got := strings.Join(left, " "); err != nil || got != c.left {
				t.Errorf("left %q (%v), want %q", got, err, c.left)
			}
		})
	}
}

// Each line of a script is an entry: its type, its name, and after a space a link's target.
func FuzzUnpack(f *testing.F) {
	f.Add("5d\n0d/f\n2d/up ..\n2a d/up/..\n2d/up/b ..\n0../c")
	f.Fuzz(func(t *testing.T, script string) {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for line := range strings.Lines(script) {
			name, target, _ := strings.Cut(strings.TrimSuffix(line[1:], "\n"), " ")
			// Should the check fail, what is written stays in the test's own folder.
			if strings.HasPrefix(name, "/") || strings.HasPrefix(target, "/") || strings.Count(script, "..") > 6 {
				return
			}
			_ = w.WriteHeader(&tar.Header{Typeflag: line[0], Name: name, Linkname: target, Mode: 0o7777}) // what it refuses is left out
		}
		root := expect.Value(filepath.EvalSymlinks(t.TempDir()))
		into := root + "/1/2/3/4/5/6/into"
		expect.OK(t, os.MkdirAll(into, 0o700))
		opened := expect.Value(os.OpenRoot(into))
		defer opened.Close()
		_, _ = unpack(opened, &archive) // it may well refuse
		expect.OK(t, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if target, broken := filepath.EvalSymlinks(name); broken == nil && !strings.HasPrefix(target+"/", into+"/") && (target != name || !strings.HasPrefix(into, name+"/")) {
				t.Errorf("%s is %s", name, target)
			}
			return err
		}))
	})
}
