package procfs

import (
	"os"
	"strings"
	"syscall"
)

// Writing is what some processes could write below a folder, unheard by inotify.
type Writing struct {
	// Mappable has the files, by their paths from the folder, that they can write through a shared
	// mapping: one that they have, or could make from a descriptor. A deleted file's path ends in " (deleted)".
	Mappable map[string]bool
	// Nameless is set if they can write a file that has lost the name that it was opened by, and has another.
	Nameless bool
	// Opaque is set if one has made itself undumpable, so that only its mappings are known.
	Opaque bool
}

// Writers looks at what the processes have open or mapped below dir.
func Writers(pids []int, dir string) Writing {
	w := Writing{Mappable: map[string]bool{}}
	prefix := strings.TrimSuffix(dir, "/") + "/"
	// The mode of such a link is that with which its file was opened.
	follow := func(link string) (refused bool) {
		target, err := os.Readlink(link)
		path, below := strings.CutPrefix(target, prefix)
		if !below || w.Mappable[path] {
			return os.IsPermission(err)
		}
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o200 != 0 {
			var st syscall.Stat_t
			w.Nameless = w.Nameless || strings.HasSuffix(path, " (deleted)") && syscall.Stat(link, &st) == nil && st.Nlink > 0
			if info.Mode()&0o400 != 0 {
				w.Mappable[path] = true
			}
		}
		return false
	}
	for _, pid := range pids {
		// Descriptors come first, so that a file is not missed as it is mapped and closed.
		fds := names(file(pid, "fd"))
		for _, fd := range fds {
			follow(file(pid, "fd/"+fd))
		}
		maps, _ := os.ReadFile(file(pid, "maps"))
		w.Opaque = w.Opaque || len(fds) == 0 && len(maps) > 0
		for line := range strings.Lines(string(maps)) {
			span, rest, _ := strings.Cut(line, " ")
			if len(rest) <= 3 || rest[3] != 's' {
				continue
			}
			from, to, _ := strings.Cut(span, "-")
			if follow(file(pid, "map_files/"+strings.TrimLeft(from, "0")+"-"+strings.TrimLeft(to, "0"))) {
				if _, path, below := strings.Cut(strings.TrimSuffix(rest, "\n"), " "+prefix); below {
					w.Mappable[strings.ReplaceAll(path, `\012`, "\n")] = true
				}
			}
		}
	}
	return w
}
