//go:build !linux

package cli

import (
	"errors"
	"io/fs"
)

func peek(int, fs.FileMode, []byte) (int, error) { return 0, errors.ErrUnsupported }

func waiting(int) (int, bool) { return 0, false }
