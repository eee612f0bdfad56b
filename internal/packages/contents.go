package packages

import (
	"bytes"
	"encoding/csv"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const maxMetadata = 64 << 20

// contents is what is installed in a prefix. A package wrote it, so it is only
// ever reached by a walk that follows no link.
type contents struct {
	files map[string]string // from a name in the package tree to where it is now
	dists map[string]*dist
}

// dist is one installed distribution.
type dist struct {
	wire.Package
	info     string // its .dist-info folder
	requires []string
	files    []string
	fromURL  bool
}

func readContents(prefix string) (*contents, error) {
	c := &contents{map[string]string{}, map[string]*dist{}}
	site := regexp.MustCompile(`^lib(64)?/python[^/]*/site-packages/`)
	err := filepath.WalkDir(prefix, func(name string, e fs.DirEntry, err error) error {
		if rel := strings.TrimPrefix(name, prefix+"/"); err == nil && e.Type().IsRegular() && rel != ".lock" && rel != setFile {
			c.files[site.ReplaceAllLiteralString(rel, view.PackageSite+"/")] = name
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		info := path.Dir(name)
		switch {
		case path.Dir(info) != view.PackageSite || path.Ext(info) != ".dist-info":
		case c.files[info+"/"+stubMark] != "" && path.Base(name) != stubMark:
			delete(c.files, name)
		case path.Base(name) == "METADATA":
			if err := c.readDist(info); err != nil {
				return nil, err
			}
		}
	}
	maps.DeleteFunc(c.files, func(name, _ string) bool { return path.Base(name) == stubMark })
	return c, nil
}

func (c *contents) readDist(info string) error {
	d := &dist{info: info, fromURL: c.files[info+"/direct_url.json"] != ""}
	metadata, err := readFile(c.files[info+"/METADATA"], maxMetadata)
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(metadata)) {
		if strings.TrimRight(line, "\r\n") == "" {
			break
		}
		switch key, value, _ := strings.Cut(line, ":"); strings.ToLower(key) {
		case "name":
			d.Name = normalise(value)
		case "version":
			d.Version = strings.TrimSpace(value)
		case "requires-dist":
			d.requires = append(d.requires, strings.TrimSpace(value))
		}
	}
	record, err := readFile(c.files[info+"/RECORD"], maxMetadata)
	reader := csv.NewReader(bytes.NewReader(record))
	reader.FieldsPerRecord, reader.LazyQuotes = -1, true
	rows, csvErr := reader.ReadAll()
	if g := grammar(); err != nil || csvErr != nil || len(d.Name) > maxName || len(d.Version) > maxVersion ||
		!g.name.MatchString(d.Name) || !g.version.MatchString(d.Version) {
		return fault.New(fault.Damaged, "%.200q lacks a valid name, version or list of files", path.Base(info)).
			WithHint("install another version of that package")
	}
	for _, row := range rows {
		d.files = append(d.files, path.Join(view.PackageSite, row[0]))
	}
	c.dists[d.Name] = d
	return nil
}

// drop leaves out the distributions that match, and each file that no other lists.
func (c *contents) drop(match func(*dist) bool) {
	gone := map[string]bool{}
	for name, d := range c.dists {
		if match(d) {
			delete(c.dists, name)
			gone[d.info] = true
			for _, file := range d.files {
				gone[file] = true
			}
		}
	}
	for _, d := range c.dists {
		for _, file := range d.files {
			delete(gone, file)
		}
	}
	maps.DeleteFunc(c.files, func(name, _ string) bool {
		return gone[name] || gone[path.Dir(name)] && path.Ext(path.Dir(name)) == ".dist-info" || gone[source(name)]
	})
}

// source returns the file that name is the bytecode of, or "". uv lists none in a RECORD.
func source(name string) string {
	dir, file := path.Split(name)
	if path.Base(dir) != "__pycache__" {
		return ""
	}
	module, _, _ := strings.Cut(file, ".cpython-")
	return path.Join(dir, "..", module+".py")
}

func (c *contents) packages() []wire.Package {
	list := []wire.Package{}
	for _, name := range slices.Sorted(maps.Keys(c.dists)) {
		list = append(list, c.dists[name].Package)
	}
	return list
}

// spare leaves out the modules that the standard library in that folder has too.
// Old backports such as enum34 are harmless in a virtual environment, which comes
// after the standard library; the package folder comes before it.
func (c *contents) spare(library string) {
	standard := map[string]bool{}
	for _, dir := range []string{library, library + "/lib-dynload"} {
		entries, _ := os.ReadDir(dir) // an interpreter need not have both
		for _, e := range entries {
			module, _, _ := strings.Cut(e.Name(), ".")
			standard[module] = true
		}
	}
	delete(standard, "__pycache__")
	maps.DeleteFunc(c.files, func(name, _ string) bool {
		rel, inSite := strings.CutPrefix(name, view.PackageSite+"/")
		top, _, _ := strings.Cut(rel, "/")
		return inSite && standard[strings.TrimSuffix(top, ".py")]
	})
}
