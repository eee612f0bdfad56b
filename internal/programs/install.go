package programs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Install copies both programs to a folder, or the small one if it is alone.
func Install(dir string) error {
	small, err := Find(Small)
	if err != nil {
		return err
	}
	if large, err := Find(Large); err == nil {
		if err := copyProgram(large, filepath.Join(dir, Large)); err != nil {
			return err
		}
	}
	return copyProgram(small, filepath.Join(dir, Small))
}

func copyProgram(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
