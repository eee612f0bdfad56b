package srt

import (
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const usage = `Usage: srt [options] [--] COMMAND...

Run a command in a Redoubt sandbox, under the settings of srt. One word is shell
code, and several are an argument list. The options are taken from anywhere before --.

Options:
  -s, --settings FILE  the settings (default: ~/.srt-settings.json); also --sandbox-config
  -c STRING            run this shell code
  --control-fd FD      read new settings from FD, a line each; their domain lists apply at once
  -d, --debug          say on stderr what is done, and what was refused
  -V, --version        print the version
  -h, --help           print this
`

type flags struct {
	help, version, debug bool
	settings, script     string
	controlFD            int
	words                []string
}

// parseFlags leaves what it does not know in the command, as no flag library would.
func parseFlags(args []string) (f flags, err error) {
	var fd string
	switches := map[string]*bool{"-h": &f.help, "--help": &f.help, "-V": &f.version, "--version": &f.version, "-d": &f.debug, "--debug": &f.debug}
	values := map[string]*string{"-s": &f.settings, "--settings": &f.settings, "--sandbox-config": &f.settings, "-c": &f.script, "--control-fd": &fd}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, value, joined := strings.Cut(arg, "=")
		switch into := values[name]; {
		case arg == "--":
			f.words, i = append(f.words, args[i+1:]...), len(args)
		case switches[arg] != nil:
			*switches[arg] = true
		case into == nil || joined && !strings.HasPrefix(name, "--"):
			f.words = append(f.words, arg)
		default:
			if !joined && i+1 < len(args) {
				i, value = i+1, args[i+1]
			}
			if *into = value; value == "" && name != "-c" {
				return f, fault.New(fault.Invalid, "option %s needs a value", name).WithHint("see srt --help")
			}
		}
	}
	if fd != "" {
		if f.controlFD, err = strconv.Atoi(fd); err != nil || f.controlFD < 3 {
			return f, fault.New(fault.Invalid, "--control-fd %.20q is not a descriptor from 3 up", fd).WithHint("0 to 2 are the command's own")
		}
	}
	return f, nil
}
