package eventlog

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// An attachment is what is too large for an event, and unlike one does not stay for ever. It is a
// file, named by its SHA-256, in a folder for each sandbox: deleting rows would leave copies that Forget misses.
const (
	// MaxAttachment bounds one, in bytes.
	MaxAttachment = 4 << 20

	attachmentsRoom = 256 << 20
	attachmentsAge  = 30 * 24 * time.Hour
	// leastAttachment is what a smaller one counts as, which bounds their number.
	leastAttachment = 16 << 10
	// trimEvery is how much is attached between two trims, on average and by all processes.
	trimEvery = 16 << 20
)

func (db *connection) attachments() string {
	return filepath.Join(filepath.Dir(db.path), "attachments")
}

func (db *connection) attachmentsOf(sandbox string) string {
	return filepath.Join(db.attachments(), "of-"+url.PathEscape(sandbox))
}

func attachmentName(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Attach keeps data for the sandbox that the DB is For, and returns its name. It is not synced.
func (db *DB) Attach(data []byte) (string, error) {
	if len(data) > MaxAttachment {
		return "", fmt.Errorf("an attachment has %d bytes, and may have %d", len(data), MaxAttachment)
	}
	if rand.N(trimEvery) < max(len(data), leastAttachment) {
		_ = db.TrimAttachments() // the next does what this leaves
	}
	dir, name := db.attachmentsOf(db.sandbox), attachmentName(data)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	// Not truncated: whoever else writes or reads it has the same bytes.
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return name, nil
}

// Attachment returns what Attach kept, if that is still there and whole.
func (db *DB) Attachment(sandbox, name string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(db.attachmentsOf(sandbox), filepath.Base(name)))
	if err == nil && attachmentName(data) != name {
		return nil, fmt.Errorf("attachment %s is damaged", name)
	}
	return data, err
}

// TrimAttachments removes the oldest, past their room or their age.
func (db *DB) TrimAttachments() error { return db.trimAttachments(attachmentsRoom) }

func (db *DB) trimAttachments(room int64) (err error) {
	type file struct {
		path string
		fs.FileInfo
	}
	var files []file
	folders, _ := os.ReadDir(db.attachments()) // there may be none, and another process may remove any of this
	for _, folder := range folders {
		dir := filepath.Join(db.attachments(), folder.Name())
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				files = append(files, file{filepath.Join(dir, entry.Name()), info})
			}
		}
		if info, err := folder.Info(); err == nil && len(entries) == 0 && time.Since(info.ModTime()) > time.Hour {
			_ = os.Remove(dir)
		}
	}
	slices.SortFunc(files, func(a, b file) int { return b.ModTime().Compare(a.ModTime()) })
	for _, f := range files {
		if room -= max(f.Size(), leastAttachment); room < 0 || time.Since(f.ModTime()) > attachmentsAge {
			err = cmp.Or(err, os.RemoveAll(f.path))
		}
	}
	return err
}
