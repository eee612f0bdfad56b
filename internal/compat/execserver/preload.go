package execserver

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

const (
	maxPreloads = 64     // in one session
	maxShared   = 10_000 // paths
)

// preloads are a session's files. Each sandbox reads its own frames: a shared one would join two sessions.
type preloads struct {
	files   []preload // oldest first
	last    string
	version int // of the latest change
}

type preload struct {
	Path    string `json:"path"`
	Version int    `json:"version"`
	// Refusal says why the sandbox cannot have the file.
	Refusal string `json:"refusal"`
	seen    os.FileInfo
}

type preloading struct {
	Status   string `json:"status"`
	CacheKey string `json:"cache_key,omitempty"`
	FilePath string `json:"file_path,omitempty"`
	Warning  string `json:"warning,omitempty"`
}

func (s *server) preload(id, name string, shared bool) (preloading, error) {
	one, expired, err := s.enter(id)
	if err != nil {
		return preloading{}, err
	}
	r, err := s.record(one, within(s.root, name), shared)
	r.Warning = expired
	s.chores.Go(func() {
		defer s.leave(one)
		if release, err := take(one.life, one.turn); err == nil {
			defer release()
			// Any other failure is for the next execution to meet again, and to report.
			if had := one.box != nil; s.ready(one.life, one) != nil && had && one.box == nil {
				one.lost = true
			}
		}
	})
	return r, err
}

// record notes a preload. A file that has changed is loaded again.
func (s *server) record(one *session, path string, shared bool) (preloading, error) {
	now, _ := os.Stat(path) // the session is told if there is none
	s.mu.Lock()
	defer s.mu.Unlock()
	r := preloading{Status: "loading", CacheKey: one.id + "::" + path}
	i := slices.IndexFunc(one.files, func(p preload) bool { return p.Path == path })
	if i < 0 && len(one.files) >= maxPreloads || shared && !s.shared[path] && len(s.shared) >= maxShared {
		return r, fault.New(fault.TooLarge, "a session preloads at most %d files, and a server shares %d", maxPreloads, maxShared).WithHint("reset the session")
	} else if i < 0 {
		i, one.files = len(one.files), append(one.files, preload{Path: path})
	}
	s.versions++
	if file := &one.files[i]; unchanged(file.seen, now) {
		r.Status = "already_cached"
	} else {
		file.Version, file.seen = s.versions, now
	}
	if s.shared[path] && now != nil {
		r = preloading{Status: "already_cached_shared", FilePath: path}
	} else if shared {
		s.shared[path] = true
	}
	one.last, one.version = path, s.versions
	return r, nil
}

func unchanged(a, b os.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// sendPreloads grants the files that the sandbox has not had, and starts their loads. The caller has the turn.
func (s *server) sendPreloads(one *session) error {
	s.mu.Lock()
	files, last, version, shared := slices.Clone(one.files), one.last, one.version, s.shared[one.last]
	s.mu.Unlock()
	if version == one.box.sent {
		return nil
	}
	for i, file := range files {
		if file.Version <= one.box.sent {
			continue
		}
		if err := s.grantFile(one.life, one, file); err != nil {
			files[i].Refusal = fault.From(err).Message
			s.log.Warn("cannot preload a file", "session", one.id, "error", err.Error())
		}
	}
	_, err := s.manage(one.life, one.box, invocation("preload", files, last, shared))
	if err == nil {
		one.box.sent = version
	}
	return err
}

func (s *server) grantFile(ctx context.Context, one *session, file preload) error {
	if policy.Within(s.path("sessions", one.id), file.Path) {
		return nil // it has that, and must follow its own links itself
	}
	return s.fleet.Grant(ctx, one.box.id, view.Grant{Path: file.Path, OnlyFile: true})
}

// countPreloads leaves out those that are shared. The caller holds mu.
func (s *server) countPreloads() (count int) {
	for _, one := range s.sessions {
		for _, file := range one.files {
			if !s.shared[file.Path] && file.seen != nil {
				count++
			}
		}
	}
	return count
}

func (s *server) shareDefaultFile() {
	var config struct {
		Path string `json:"default_file_path"`
	}
	name := filepath.Join(s.root, "data", "default_config.json")
	if data, err := os.ReadFile(name); err == nil {
		if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &config); err != nil {
			s.log.Warn("cannot read the app's settings", "file", name, "error", err.Error())
		}
	}
	for _, name := range []string{config.Path, "data/source.csv"} {
		if path := within(s.root, name); name != "" && exists(path) {
			s.shared[path] = true
			return
		}
	}
}
