// Package wholefile writes private files of which nobody sees a half, whenever the writer is killed.
package wholefile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Create makes a file and its folders, unless it is there: of several processes, the first wins.
func Create(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	if err := write(name, data, os.Link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Replace leaves the old content or the new, also after a loss of power.
func Replace(name string, data []byte) error { return write(name, data, os.Rename) }

// ReplaceUnsynced is Replace for a file that need not outlast the machine. One writer at a time may call it.
func ReplaceUnsynced(name string, data []byte) error {
	if err := os.WriteFile(name+".new", data, 0o600); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return os.Rename(name+".new", name)
}

func write(name string, data []byte, place func(from, to string) error) error {
	aside, err := os.CreateTemp(filepath.Dir(name), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(aside.Name())
	_, err = aside.Write(data)
	if err = cmp.Or(err, aside.Sync(), aside.Close()); err != nil {
		return err
	}
	return place(aside.Name(), name)
}
