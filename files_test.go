//go:build linux

package redoubt_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestFiles(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	files := sb.Files()
	data := make([]byte, 3<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	sum, err := files.Upload(ctx, "a/\xff.bin", bytes.NewReader(data), 0o750)
	expect.OK(t, err)
	back, err := files.Read(ctx, "a/\xff.bin")
	if expect.OK(t, err); !bytes.Equal(back, data) || sum.Bytes != int64(len(data)) {
		t.Errorf("%d bytes came back of %+v", len(back), sum)
	}
	expect.OK(t, errors.Join(files.Write(ctx, "t", []byte("1\n2\n")), files.Append(ctx, "t", "3\n")))
	if lines, err := files.ReadLines(ctx, "t", 2, 3); err != nil || lines != (redoubt.Lines{Text: "2\n3\n", Total: 4, Encoding: "utf-8"}) {
		t.Errorf("%+v, %v", lines, err)
	}
	expect.OK(t, errors.Join(files.Mkdir(ctx, "b"), files.MkdirAll(ctx, "b/c/d"), files.Move(ctx, "a/\xff.bin", "b/x")))
	wantError(t, files.Move(ctx, "t", "b/x"), redoubt.ErrConflict)
	sh(t, sb, "ln -s b/x link")
	if e, err := files.Stat(ctx, "link"); err != nil || e.Mode != 0o750 || e.Size != sum.Bytes {
		t.Errorf("%+v, %v", e, err)
	}
	if e, err := files.Lstat(ctx, "link"); err != nil || e.Mode.Type() != fs.ModeSymlink || e.Target != "b/x" {
		t.Errorf("%+v, %v", e, err)
	}
	expect.OK(t, files.MoveOver(ctx, "t", "b/x"))
	wantError(t, files.Remove(ctx, "b"), redoubt.ErrConflict)
	expect.OK(t, errors.Join(files.RemoveAll(ctx, "b"), files.Remove(ctx, "a")))
	_, err = files.Read(ctx, "link")
	wantError(t, err, fs.ErrNotExist)
}

func TestAListingGoesOnPastOnePage(t *testing.T) {
	sb := open(t, redoubt.Options{})
	sh(t, sb, "mkdir /tmp/many && cd /tmp/many && seq -w 10050 | xargs touch")
	var names []string
	for e, err := range sb.Files().List(t.Context(), "/tmp/many", nil) {
		expect.OK(t, err)
		names = append(names, e.Name)
	}
	if !slices.IsSorted(names) || len(names) != 10050 || len(slices.Compact(names)) != 10050 {
		t.Errorf("got %d names", len(names))
	}
}

func TestFilesHaveACommandsRightsAndNoMore(t *testing.T) {
	ws := t.TempDir()
	expect.OK(t, errors.Join(os.WriteFile(ws+"/.env", []byte("KEY=dummy"), 0o644), os.WriteFile(ws+"/locked", nil, 0)))
	sb, ctx := open(t, redoubt.Options{Workspace: ws}), t.Context()
	sh(t, sb, "ln -s .env alias; ln -s /proc/1/environ guest; echo open > plain")
	for name, phrase := range map[string]string{".env": "--unhide .env", "alias": "--unhide .env", "locked": "chmod", "guest": "Redoubt's own"} {
		_, err := sb.Files().Read(ctx, name)
		wantError(t, err, fs.ErrPermission, name, phrase)
		wantError(t, sb.Files().Write(ctx, name, nil), redoubt.ErrDenied, name)
	}
	if data, err := sb.Files().Read(ctx, "plain"); err != nil || string(data) != "open\n" {
		t.Errorf("%q, %v", data, err)
	}
	wantFile(t, ws, ".env", "KEY=dummy")
}

func TestABrokenTransferChangesNothing(t *testing.T) {
	sb := open(t, redoubt.Options{})
	files, broken := sb.Files(), errors.New("the disk fell off")
	expect.OK(t, files.Write(t.Context(), "kept", []byte("old")))
	for _, name := range []string{"kept", "new/file"} {
		_, err := files.Upload(t.Context(), name, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken)), 0)
		wantError(t, err, broken)

		ctx, cancel := context.WithCancel(t.Context())
		pieces := 0
		_, err = files.Upload(ctx, name, readerFunc(func(buf []byte) (int, error) {
			if pieces++; pieces == 20 {
				cancel()
			}
			return len(buf), nil
		}), 0)
		cancel()
		wantError(t, err, context.Canceled)
	}
	sh(t, sb, "truncate -s 1T /tmp/endless")
	_, err := files.Download(t.Context(), "/tmp/endless", writerFunc(func([]byte) error { return broken }))
	wantError(t, err, broken)
	if left := sh(t, sb, "ls -A; cat kept"); left != "kept\nold" {
		t.Errorf("left behind: %q", left)
	}
}

func TestFoldersGoInAndComeOut(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	_, err := sb.Files().UploadDir(ctx, "in/here", fstest.MapFS{
		"bin/run": {Data: []byte("#!/bin/sh\necho ran"), Mode: 0o755},
		"empty":   {Mode: fs.ModeDir | 0o755},
		"link":    {Data: []byte("bin/run"), Mode: fs.ModeSymlink},
	})
	if expect.OK(t, err); sh(t, sb, "cd in/here; ./link; mkfifo pipe; ln -s /usr outside") != "ran\n" {
		t.Error("the program did not run")
	}
	dir := filepath.Join(t.TempDir(), "copy")
	_, err = sb.Files().DownloadDir(ctx, "absent", dir)
	if wantError(t, err, redoubt.ErrNotFound); os.Remove(dir) == nil {
		t.Error("a refusal left a folder")
	}
	sum, err := sb.Files().DownloadDir(ctx, "in/here", dir)
	if expect.OK(t, err); len(sum.Skipped) != 2 || sum.Skipped[0].Path != "pipe" || sum.Skipped[1].Path != "outside" {
		t.Errorf("%+v", sum)
	}
	wantFile(t, dir, "link", "#!/bin/sh\necho ran")
	expect.OK(t, errors.Join(os.Remove(dir+"/empty"), os.WriteFile(dir+"/bin/run", []byte("mine"), 0)))
	_, err = sb.Files().DownloadDir(ctx, "in/here", dir)
	wantError(t, err, redoubt.ErrConflict, "bin/run")
	wantFile(t, dir, "bin/run", "mine")
}

func TestDownloadDirFollowsNoLinkOfTheSandbox(t *testing.T) {
	ctx, workspace, outside := t.Context(), t.TempDir(), t.TempDir()
	sb := open(t, redoubt.Options{Workspace: workspace})
	sh(t, sb, "mkdir -m 700 /tmp/o; echo theirs >/tmp/o/a; ln -s "+outside+" results")
	alias := filepath.Join(t.TempDir(), "alias")
	expect.OK(t, os.Symlink(workspace, alias))
	for _, dir := range []string{workspace + "/results", workspace + "/results/new", alias + "/results"} {
		_, err := sb.Files().DownloadDir(ctx, "/tmp/o", dir)
		wantError(t, err, redoubt.ErrDenied, "is a link")
	}
	if left, err := os.ReadDir(outside); err != nil || len(left) > 0 {
		t.Errorf("outside there is %v (%v)", left, err)
	}
	_, err := sb.Files().DownloadDir(ctx, ".", alias+"/backup")
	wantError(t, err, redoubt.ErrInvalid, "into itself")

	_, err = sb.Files().DownloadDir(ctx, "/tmp/o", alias+"/new/copy")
	expect.OK(t, err)
	wantFile(t, workspace, "new/copy/a", "theirs\n")
	if mode := sh(t, sb, "stat -c %a new/copy"); mode != "700\n" {
		t.Errorf("the copy has the mode %s", mode)
	}
}
