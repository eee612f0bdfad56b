package main

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// files maps each path to a digest of its content.
type files map[string]string

// The digest of a file that is not there, and one that stands for whatever a broken command left.
const absent, anything = "", "*"

// noise is the file that jobs write when they like, and so is not compared.
const noise = "noise"

func digest(content []byte) string {
	return fmt.Sprintf("%d bytes, %.6x", len(content), sha256.Sum256(content))
}

// model is what a workspace must hold.
type model struct {
	files files
	// doubts has what else a path may hold, after work that failed. The next look settles it.
	doubts map[string][]string
}

func newModel() model { return model{files{}, map[string][]string{}} }

func (m *model) set(name, digest string) {
	if delete(m.doubts, name); digest == absent {
		delete(m.files, name)
	} else {
		m.files[name] = digest
	}
}

func (m *model) doubt(name, digest string) { m.doubts[name] = append(m.doubts[name], digest) }

// doubtAll lets each path be as it is in other, too.
func (m *model) doubtAll(other files) {
	for _, name := range union(m.files, other) {
		m.doubt(name, other[name])
	}
}

func (m *model) reset(to files) { m.files, m.doubts = maps.Clone(to), map[string][]string{} }

// settle takes what was found for the truth, and says how that differs from what was allowed.
func (m *model) settle(found files) error {
	var wrong []string
	for _, name := range union(m.files, found) {
		if got := found[name]; got != m.files[name] && !slices.Contains(m.doubts[name], got) && !slices.Contains(m.doubts[name], anything) {
			wrong = append(wrong, fmt.Sprintf("%s is %q, and not %q", name, got, append(m.doubts[name], m.files[name])))
		}
	}
	if m.reset(found); len(wrong) > 0 {
		return errors.New(strings.Join(wrong, "; "))
	}
	return nil
}

func union(a, b files) []string {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return slices.Sorted(maps.Keys(both))
}

func readTar(archive io.Reader) (files, error) {
	found := files{}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(r)
		if err != nil {
			return nil, err
		} else if name := path.Clean(header.Name); header.Typeflag != tar.TypeDir && name != noise {
			found[name] = digest(content)
		}
	}
}

func somePath(r *rand.Rand) string {
	return []string{"", "src/", "src/deep/"}[r.IntN(3)] + string(rune('a'+r.IntN(4)))
}

// someContent does not compress. Most is small enough for the database, and some takes several chunks.
func someContent(r *rand.Rand) []byte {
	size := r.IntN(4 << 10)
	if kind := r.IntN(50); kind == 0 {
		size = r.IntN(2 << 20)
	} else if kind < 10 {
		size = r.IntN(200 << 10)
	}
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], r.Uint64())
	content := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(content) // never fails
	return content
}

// someCommand returns a line of shell that has the mark in it, and the file that it writes.
func someCommand(r *rand.Rand, mark string) (line, name, sum string) {
	name, size := somePath(r), r.IntN(40<<10)
	content := strings.Repeat(mark+"\n", size/len(mark)+1)[:size]
	return fmt.Sprintf("mkdir -p %s && yes %s | head -c %d > %s", path.Dir(name), mark, size, name), name, digest([]byte(content))
}
