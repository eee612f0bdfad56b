package rewind

import (
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// isProduct guesses whether a tool built a file. Times cannot tell: a source that
// was edited since a build and a product that was built since an edit look alike.
func isProduct(name string, e *tree.Entry) bool {
	switch path.Ext(name) {
	case ".py", ".c", ".cc", ".cpp", ".h", ".hpp", ".rs", ".go", ".java":
		return false // projects keep sources in folders called build and target too
	case "":
		if e.Mode&0o100 != 0 {
			return true
		}
	case ".o", ".obj", ".lo", ".a", ".la", ".lib", ".so", ".dylib", ".dll", ".exe", ".ko", ".elf", ".out", ".gch", ".pch",
		".pyc", ".class", ".jar", ".beam", ".hi", ".rlib", ".rmeta", ".wasm", ".tsbuildinfo", ".stamp":
		return true
	}
	return inFolder(name, "build", "_build", "dist", "obj", "out", "target")
}

// inFolder reports whether a folder above a path has one of the names.
func inFolder(name string, folders ...string) bool {
	for element := range strings.SplitSeq(path.Dir(name), "/") {
		if slices.Contains(folders, element) {
			return true
		}
	}
	return false
}
