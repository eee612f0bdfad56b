package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

const (
	blobSize     = 500 * megabyte
	blobEdit     = 1000
	blobEdits    = 3 // of each kind, since the growth depends on the chunk that is hit
	growthTarget = 10 * megabyte
)

// blob is a workspace of one large file.
type blob struct {
	*shell
	path   string
	data   []byte
	latest string // checkpoint
}

// chunk measures how much the store grows for a small edit of a large file.
func (l *lab) chunk() error {
	b := blob{shell: l.user.in(filepath.Join(l.user.home, "blob"), "chunk")}
	b.path = filepath.Join(b.workspace, "data.bin")
	if err := b.plant(b.workspace, map[string]string{"data.bin": ""}); err != nil {
		return err
	}
	noise := rand.NewChaCha8([32]byte{})
	b.data = make([]byte, blobSize, blobSize+blobEdits*blobEdit)
	_, _ = noise.Read(b.data) // never fails
	if _, err := b.save(); err != nil {
		return err
	}

	for _, kind := range []struct {
		name     string
		replaces int
	}{{"overwritten", blobEdit}, {"inserted", 0}} {
		var most int64
		for range blobEdits {
			at, edit := rand.New(noise).IntN(blobSize-blobEdit), make([]byte, blobEdit)
			_, _ = noise.Read(edit)
			b.data = slices.Replace(b.data, at, at+kind.replaces, edit...)
			growth, err := b.save()
			if err != nil {
				return err
			}
			most = max(most, growth)
		}
		l.report.bound("Store growth for 1 KB "+kind.name+" in a 500 MB file", most, growthTarget)
	}
	l.report.note("Store growth: of the whole state folder, the most for %d edits at random places in incompressible data.", blobEdits)
	return b.checkRestore()
}

// save writes the file and checkpoints it, and returns by how much the state folder grew.
func (b *blob) save() (growth int64, err error) {
	before, err := sizeOf(b.state)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	// Truncating the file first would make ext4 flush it.
	f, err := os.OpenFile(b.path, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	_, err = f.Write(b.data)
	if err = cmp.Or(err, f.Close()); err != nil {
		return 0, err
	}
	if b.latest, _, err = b.checkpoint(1, int64(len(b.data))); err != nil {
		return 0, err
	}
	after, err := sizeOf(b.state)
	return after - before, err
}

// checkRestore checks that the little that was stored is enough to bring the file back.
func (b *blob) checkRestore() error {
	if err := os.Remove(b.path); err != nil {
		return err
	}
	if _, _, err := b.run("redoubt", "restore", b.latest); err != nil {
		return err
	}
	restored, err := os.ReadFile(b.path)
	if err == nil && !bytes.Equal(restored, b.data) {
		err = errors.New("the restored file is not the one that was saved")
	}
	return err
}

func sizeOf(dir string) (size int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := e.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}
