package packages

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// setFile is in each tree of a folder that is kept, and says which set that is. So
// the one exchange that changes the packages also changes what is known of them.
const setFile = ".redoubt-set"

// Keep opens the folder at dir, or makes an empty one. It stays when it is closed. Only one may be open at a time.
func Keep(state, dir string) (*Folder, error) {
	f := &Folder{state: state, dir: dir, kept: true, turn: make(chan struct{}, 1)}
	err := f.furnish()
	if err == nil {
		f.current, err = readSet(f.tree())
	}
	if err == nil {
		err = f.mend()
	}
	if err != nil {
		return nil, fmt.Errorf("open the sandbox's package folder: %w", err)
	}
	return f, nil
}

// mend clears up after an owner that was killed during an install, or between the two steps of replace.
func (f *Folder) mend() error {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		dir := filepath.Join(f.dir, entry.Name())
		if dir == f.Path() || err != nil {
			continue
		}
		set, readErr := readSet(dir)
		switch shelved := strings.HasPrefix(entry.Name(), shelfPrefix); {
		case !shelved || readErr != nil:
			err = lease.RemoveAll(dir)
		case dir != f.shelf(set):
			err = os.Rename(dir, f.shelf(set))
		}
	}
	return err
}

func readSet(tree string) (set wire.PackageSet, err error) {
	data, err := os.ReadFile(filepath.Join(tree, setFile))
	if errors.Is(err, fs.ErrNotExist) {
		return set, nil
	} else if err == nil {
		err = json.Unmarshal(data, &set)
	}
	return set, err
}

// label writes a tree's setFile, if the folder is kept. The caller holds mu.
func (f *Folder) label(tree string, set wire.PackageSet) error {
	if !f.kept {
		return nil
	}
	data, _ := json.Marshal(set) // it holds only strings
	file, err := os.Create(filepath.Join(f.dir, setFile))
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(tree, setFile))
}
