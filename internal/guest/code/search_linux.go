package code

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	defaultResults = 50
	maxResults     = 10_000
	maxContext     = 10
	// maxResultLines keeps matches and their context within a frame.
	maxResultLines = 20_000
	maxSkipped     = 100
	maxWorkers     = 8
)

// search is one call. Workers take entries off a stack, so they go in about the
// order of the result, and can drop whatever comes after enough matches.
type search struct {
	*Code
	wire.SearchParams
	ctx     context.Context
	pattern *pattern
	top     int    // the open folder or file
	topPath string // resolved; a folder's has a slash at its end

	mu      sync.Mutex // guards the rest
	changed sync.Cond
	stack   []entry
	busy    int
	found   []wire.Match // with resolved paths
	skipped []wire.Skipped
	// horizon, once there are more matches than were asked for, is the last path that can matter.
	horizon string
}

// Search serves code.search.
func (c *Code) Search(in wire.SearchParams, stream *wire.Stream) (out wire.SearchResult, err error) {
	s := &search{Code: c, SearchParams: in, ctx: stream.Context()}
	s.changed.L = &s.mu
	if err := s.prepare(); err != nil {
		return out, err
	}
	var top io.Closer
	if err := c.AsCommand(func() (err error) {
		top, err = s.begin()
		return err
	}); err != nil {
		return out, err
	}
	defer top.Close()

	errs := make([]error, min(runtime.GOMAXPROCS(0), maxWorkers))
	var workers sync.WaitGroup
	for i := range errs {
		workers.Go(func() { errs[i] = c.AsCommand(s.work) })
	}
	workers.Wait()
	return s.result(), cmp.Or(context.Cause(s.ctx), cmp.Or(errs...))
}

func (s *search) prepare() (err error) {
	switch s.MaxResults = cmp.Or(s.MaxResults, defaultResults); {
	case s.MaxResults < 0 || s.MaxResults > maxResults:
		return fault.New(fault.Invalid, "max_results must be from 1 to %d", maxResults).WithHint("for more, search one folder at a time")
	case s.Context < 0 || s.Context > maxContext:
		return fault.New(fault.Invalid, "context must be from 0 to %d lines", maxContext).WithHint("for more, read the file")
	}
	s.MaxResults = min(s.MaxResults, maxResultLines/(2*s.Context+1))
	s.pattern, err = compile(s.Query, s.Regex, s.CaseSensitive)
	return cmp.Or(err, checkGlobs(s.Globs))
}

func (s *search) begin() (io.Closer, error) {
	s.Gate.Enter()
	defer s.Gate.Leave()
	s.Path = cmp.Or(s.Path, ".")
	if err := s.Files.KeepWithin(s.Within, s.Path); err != nil {
		return nil, err
	}
	top, isDir, err := s.Files.OpenToSearch(s.Path)
	if err != nil {
		return nil, err
	}
	s.top, s.topPath = int(top.Fd()), top.Name()
	first := entry{path: s.topPath}
	if isDir {
		s.topPath = strings.TrimSuffix(s.topPath, "/") + "/"
		first = entry{path: s.topPath, ignores: s.inherited()}
	}
	s.stack = []entry{first}
	return top, nil
}

func (s *search) work() error {
	lines := newLineSearch(s.pattern, s.Context, s.MaxResults+1, func() error {
		s.Gate.Leave()
		s.Gate.Enter()
		return context.Cause(s.ctx)
	})
	listing := make([]byte, 32<<10)
	for {
		e, ok := s.take()
		if !ok {
			return nil
		}
		var below []entry
		var found []wire.Match
		var err error
		if s.Gate.Enter(); e.isDir() {
			below, err = s.list(e, listing)
		} else {
			found, err = s.read(e, lines)
		}
		s.Gate.Leave()
		s.finish(e, below, found, err)
	}
}

// take waits for an entry, for as long as another worker may find one.
func (s *search) take() (e entry, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ctx.Err() == nil && (len(s.stack) > 0 || s.busy > 0) {
		if len(s.stack) == 0 {
			s.changed.Wait()
			continue
		}
		if e, s.stack = s.stack[len(s.stack)-1], s.stack[:len(s.stack)-1]; !s.beyond(e.path) {
			s.busy++
			return e, true
		}
	}
	return e, false
}

func (s *search) beyond(path string) bool {
	return s.horizon != "" && view.ComparePaths(path, s.horizon) > 0
}

func (s *search) finish(e entry, below []entry, found []wire.Match, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, next := range slices.Backward(below) {
		s.stack = append(s.stack, next)
	}
	if s.busy--; len(below) > 0 || s.busy == 0 {
		s.changed.Broadcast()
	}
	if err != nil && !errors.Is(err, unix.ENOENT) { // which has gone since its folder was read
		at, _ := slices.BinarySearchFunc(s.skipped, e.path, func(k wire.Skipped, path string) int { return view.ComparePaths(string(k.Path), path) })
		s.skipped = slices.Insert(s.skipped, at, wire.Skipped{Path: wire.Text(e.path), Why: err.Error()})
		s.skipped = s.skipped[:min(len(s.skipped), maxSkipped)]
	}
	if len(found) == 0 {
		return
	}
	for i := range found {
		found[i].File = wire.Text(e.path)
	}
	at, _ := slices.BinarySearchFunc(s.found, e.path, func(m wire.Match, path string) int { return view.ComparePaths(string(m.File), path) })
	if s.found = slices.Insert(s.found, at, found...); len(s.found) > s.MaxResults {
		s.found = slices.Delete(s.found, s.MaxResults+1, len(s.found))
		s.horizon = string(s.found[s.MaxResults].File)
	}
}

func (s *search) result() wire.SearchResult {
	out := wire.SearchResult{Matches: []wire.Match{}, Total: min(len(s.found), s.MaxResults), Truncated: len(s.found) > s.MaxResults}
	for _, m := range s.found[:out.Total] {
		m.File = s.Files.Short(string(m.File))
		out.Matches = append(out.Matches, m)
	}
	for _, k := range s.skipped {
		if !s.beyond(string(k.Path)) { // how far the workers got is a matter of chance
			out.Skipped = append(out.Skipped, wire.Skipped{Path: s.Files.Short(strings.TrimSuffix(string(k.Path), "/")), Why: k.Why})
		}
	}
	return out
}

func (s *search) read(e entry, lines *lineSearch) (found []wire.Match, err error) {
	fd := s.top
	if e.path != s.topPath {
		if fd, err = s.open(e, 0); err != nil {
			return nil, err
		}
		defer closeQuietly(fd)
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, err
	}
	// Going by the size saves a read, ends on a file that grows, and takes nothing from one in /proc.
	if found, err = lines.search(io.LimitReader(descriptor(fd), st.Size), files.IsUTF16); !errors.Is(err, errUTF16) {
		return found, err
	}
	text, err := s.Files.ReadText(wire.Text(e.path))
	if err != nil {
		return nil, err
	}
	return lines.search(strings.NewReader(text), func([]byte) bool { return false })
}

// descriptor reads without the cost of an os.File.
type descriptor int

func (fd descriptor) Read(buf []byte) (int, error) {
	n, err := unix.Read(int(fd), buf)
	if errors.Is(err, unix.EINTR) {
		return 0, nil
	} else if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func closeQuietly(fd int) { _ = unix.Close(fd) } // it was only read
