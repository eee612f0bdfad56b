package programs

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// Build tells builds apart by the start of the file, where Go puts a hash of the whole.
func Build(program string) string {
	sum := sha256.New()
	if f, err := os.Open(program); err == nil { // if not, it will not start either
		_, _ = io.CopyN(sum, f, 32<<10)
		_ = f.Close()
	}
	return string(sum.Sum(nil))
}

// Install copies both programs to a folder, or the small one if it is alone. It first makes that folder, and any others.
func Install(dir string, others ...string) error {
	for _, folder := range append(others, dir) {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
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
