package procfs

import (
	"bytes"
	"os"
	"strings"
)

// Mappable returns the files below dir, by their paths from it, that some
// processes can write through a shared mapping: one that they have, or one that
// they could make from a descriptor. A deleted file's path ends in " (deleted)".
func Mappable(pids []int, dir string) map[string]bool {
	found := map[string]bool{}
	prefix := strings.TrimSuffix(dir, "/") + "/"
	// The mode of such a link is that with which its file was opened.
	follow := func(link string) {
		target, _ := os.Readlink(link)
		if path, ok := strings.CutPrefix(target, prefix); ok && !found[path] {
			if info, err := os.Lstat(link); err == nil && info.Mode()&0o600 == 0o600 {
				found[path] = true
			}
		}
	}
	for _, pid := range pids {
		// Descriptors come first, so that a file is not missed as it is mapped and closed.
		for _, fd := range names(file(pid, "fd")) {
			follow(file(pid, "fd/"+fd))
		}
		maps, _ := os.ReadFile(file(pid, "maps"))
		for line := range bytes.Lines(maps) {
			span, rest, _ := bytes.Cut(line, []byte(" "))
			if len(rest) > 3 && rest[3] == 's' {
				from, to, _ := strings.Cut(string(span), "-")
				follow(file(pid, "map_files/"+strings.TrimLeft(from, "0")+"-"+strings.TrimLeft(to, "0")))
			}
		}
	}
	return found
}
