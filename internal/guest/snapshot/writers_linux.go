package snapshot

import (
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// writers follows the files that the sandbox could write through a mapping, or by
// a name that has gone, of which inotify says nothing.
type writers struct {
	*Workspace
	held    map[string]stamp
	volumes volumes
	// As in procfs.Writing; nameless holds for any look since the last scan began.
	nameless, opaque bool
}

// collect marks those files that their stamps do not vouch for. Listing them takes
// a look at every process, and is needed only once some file has been opened.
func (ws *writers) collect(j *journal, relist, renew bool) {
	var current map[string]bool
	unplaced := ws.nameless
	if (relist || ws.opaque) && ws.Processes != nil {
		now := procfs.Writers(ws.Processes(), ws.dir)
		current, unplaced = now.Mappable, unplaced || now.Nameless
		ws.nameless, ws.opaque = now.Nameless || unplaced && !renew, now.Opaque
	}
	if unplaced {
		j.marks.lose(wire.FullLinks)
	}
	for path := range current {
		if _, ok := ws.held[path]; !ok && !j.filter.omits(path) {
			ws.held[path] = stamp{}
		}
	}
	if len(ws.held) == 0 {
		return
	}
	root, err := ws.open()
	if err != nil {
		j.marks.add(".", false) // the scan will meet the error too
		return
	}
	defer release(root)
	for path, was := range ws.held {
		// A file that has gone raised an event.
		if st, err := statAt(root, path); err == nil && !was.vouchesFor(&st) {
			if j.marks.changed(path, &st); renew && current[path] {
				ws.held[path] = ws.volumes.seal(root, path)
			}
		}
		if renew && !current[path] {
			delete(ws.held, path)
		}
	}
}
