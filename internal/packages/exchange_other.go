//go:build !linux

package packages

import "errors"

func exchange(_, _ string) error { return errors.ErrUnsupported }
