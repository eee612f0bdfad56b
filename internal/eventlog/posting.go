package eventlog

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// A posting tells other processes how something stands now, which is worth no event. It lies among
// its sandbox's attachments, so one that a killed process has left expires and is purged with those.
// The name of a run's begins with its number and a hyphen.
const postingPrefix = "now."

func (db *DB) posting(sandbox, name string) string {
	return filepath.Join(db.attachmentsOf(sandbox), postingPrefix+filepath.Base(name))
}

// Post replaces a posting of the sandbox that the DB is For. It is not synced.
func (db *DB) Post(name string, data []byte) error {
	path := db.posting(db.sandbox, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}

// Unpost removes one, if it is there.
func (db *DB) Unpost(name string) { _ = os.Remove(db.posting(db.sandbox, name)) }

// Posted returns what was last posted, or nil.
func (db *DB) Posted(sandbox, name string) []byte {
	data, _ := os.ReadFile(db.posting(sandbox, name))
	return data
}

// PostedWithin reports whether a posting is there, and no older than that.
func (db *DB) PostedWithin(sandbox, name string, age time.Duration) bool {
	info, err := os.Stat(db.posting(sandbox, name))
	return err == nil && time.Since(info.ModTime()).Abs() <= age
}
