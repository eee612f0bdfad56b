package gateway

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wholefile"
)

const (
	tokenVariable      = "REDOUBT_TOKEN"
	minToken, maxToken = 16, 1024
)

// TokenPath is the file with the token that a state folder's gateways have, unless they are given one.
func TokenPath(stateDir string) string { return filepath.Join(stateDir, "gateway", "token") }

// ownersToken also says where it came from.
func ownersToken(o Options) (token, source string, err error) {
	if token, source = o.Engine.Host.Env[tokenVariable], "$"+tokenVariable; o.TokenFile != "" || token == "" {
		if source = cmp.Or(o.TokenFile, TokenPath(o.Engine.StateDir)); o.TokenFile == "" {
			err = ensureToken(source)
		}
		if err == nil {
			token, err = readStart(source)
		}
		if err != nil {
			return "", "", fault.New(fault.Invalid, "cannot read the token: %w", err).WithHint("check the path, and that this user can read it")
		}
	}
	token = strings.TrimSpace(strings.TrimPrefix(token, "\ufeff"))
	if len(token) < minToken || len(token) > maxToken || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return "", "", fault.New(fault.Invalid, "the token in %s is not one word of %d to %d ASCII characters", source, minToken, maxToken).
			WithHint("make one with openssl rand -hex 32; without any, the gateway makes its own")
	}
	return token, source, nil
}

// ensureToken makes the state folder's token unless there is one, and keeps it private.
func ensureToken(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = wholefile.Create(path, []byte(newToken()+"\n"))
	} else if err == nil && info.Mode()&0o077 != 0 {
		err = os.Chmod(path, 0o600)
	}
	return err
}

func readStart(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 2*maxToken))
	return string(data), err
}
