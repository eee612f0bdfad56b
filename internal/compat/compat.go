// Package compat makes the redoubt program behave as the commands of the tools that it replaces.
package compat

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/compat/bubbleproc"
	"github.com/redoubt-sandbox/redoubt/internal/compat/replbox"
	"github.com/redoubt-sandbox/redoubt/internal/compat/srt"
)

// Command returns the command that the program was started as, by the name of a
// link to it or by --as=NAME, which a script can give. By default it is Redoubt's own.
func Command() func(args []string) (status int) {
	commands := map[string]func([]string) int{
		"srt":             srt.Main,
		"bubbleproc":      bubbleproc.Main,
		"repl-box":        replbox.Server,
		"repl-box-client": replbox.Client,
		"pb":              func([]string) int { return cli.BecomeLarge() },
	}
	if len(os.Args) > 1 {
		if name, ok := strings.CutPrefix(os.Args[1], "--as="); ok && commands[name] != nil {
			os.Args = append([]string{name}, os.Args[2:]...)
		}
	}
	if command := commands[filepath.Base(os.Args[0])]; command != nil {
		return command
	}
	return cli.Main
}
