package internal

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// The programs are checked from source, since compiling all their libraries again would take minutes.
func TestTheProgramsHaveNoTypeErrorOnOtherPlatforms(t *testing.T) {
	for _, goos := range []string{"darwin", "linux"} {
		t.Run(goos, func(t *testing.T) { checkTypes(t, goos, "arm64") })
	}
}

func checkTypes(t *testing.T, goos, goarch string) {
	list := exec.Command("go", "list", "-deps", "-json=ImportPath,ImportMap,Dir,GoFiles,Module", "../cmd/...")
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch), os.Stderr
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	positions, checked, ours := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}, 0
	for packages := json.NewDecoder(bytes.NewReader(listed)); packages.More(); { // each after those that it imports
		var p struct {
			ImportPath, Dir string
			ImportMap       map[string]string
			GoFiles         []string
			Module          struct{ Main bool }
		}
		if err := packages.Decode(&p); err != nil {
			t.Fatal(err)
		} else if p.ImportPath == "unsafe" {
			continue
		}
		files := make([]*ast.File, len(p.GoFiles))
		for i, name := range p.GoFiles {
			if files[i], err = parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution); err != nil {
				t.Fatal(err)
			}
		}
		config := types.Config{
			IgnoreFuncBodies: !p.Module.Main, Sizes: types.SizesFor("gc", goarch),
			Importer: importerFunc(func(path string) (*types.Package, error) {
				if vendored, ok := p.ImportMap[path]; ok {
					path = vendored
				}
				return checked[path], nil
			}),
		}
		if checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil); err != nil {
			t.Fatal(err)
		} else if p.Module.Main {
			ours++
		}
	}
	if ours == 0 {
		t.Error("none of our packages was checked")
	}
}
