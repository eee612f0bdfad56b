package verify

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// PipeName names the pipe that pytest writes its reports to. pytest expands the variable only
// if it was started by another's test, so such a one writes to a file beside the pipe, and is not counted.
const PipeName = "report$PYTEST_CURRENT_TEST"

// maxLine is how much of each line of output is looked at.
const maxLine = 16 << 10

// Watcher counts the tests of pytest and go test, wherever in a command they are started.
type Watcher struct {
	pipe    string
	verbose bool // the command itself asks go test for that

	partial [2][]byte // the unfinished line of stdout and of stderr
	gotest  goTests
	pytest  pytestLines
}

// NewWatcher returns one for a command, and the path of a pipe that is named PipeName.
func NewWatcher(command, pipe string) *Watcher {
	verbose := slices.ContainsFunc(strings.Fields(command), func(word string) bool { return word == "-v" || word == "-v=true" || word == "-test.v" })
	return &Watcher{pipe: pipe, verbose: verbose}
}

// Options returns what must be put at the start of some variables.
// Unlike -v and -json, -test.v means nothing to go's other commands.
func (w *Watcher) Options() map[string]string {
	return map[string]string{"PYTEST_ADDOPTS": "--junitxml=" + w.pipe, "GOFLAGS": "-test.v=true"}
}

// Watch takes the next piece of stdout or stderr.
func (w *Watcher) Watch(stderr bool, data []byte) {
	partial := &w.partial[0]
	if stderr {
		partial = &w.partial[1]
	}
	for piece := range bytes.Lines(data) {
		*partial = append(*partial, piece[:min(len(piece), maxLine-len(*partial))]...)
		if piece[len(piece)-1] == '\n' {
			line := plain(string(*partial))
			*partial = (*partial)[:0]
			w.gotest.read(line)
			w.pytest.read(line)
		}
	}
}

// plain takes a line's end and its colours off.
func plain(line string) string {
	var kept strings.Builder
	for line = strings.TrimRight(line, "\r\n"); ; {
		before, after, found := strings.Cut(line, "\x1b[")
		if kept.WriteString(before); !found {
			return kept.String()
		}
		line = strings.TrimPrefix(strings.TrimLeft(after, "0123456789;"), "m")
	}
}

// Tally counts all that was watched, and the reports that came through the pipe.
func (w *Watcher) Tally(piped *Reports) Tally {
	w.Watch(false, []byte("\n"))
	w.Watch(true, []byte("\n"))
	tally := w.pytest.tally(piped)
	tally.add(w.gotest.tally())
	return tally
}

// Tidy takes from some output the lines that only Options caused. What passing Go tests log stays.
func (w *Watcher) Tidy(output string) string {
	var kept strings.Builder
	quieten := w.gotest.sawRun && !w.verbose
	for line := range strings.Lines(output) {
		ours := strings.Contains(line, "generated xml file: "+path.Dir(w.pipe))
		if !ours && (!quieten || !isGoChatter(line)) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
