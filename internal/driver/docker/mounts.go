package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/mount"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/container"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// Each container has a folder of the host's, with its masks and any workspace that is apart.
// That is locked until the container exists, whose label then keeps it from being swept.
const (
	folderLabel   = "redoubt.folder"
	sweepInterval = time.Minute
	scratch       = "rw,exec,nosuid,nodev,mode=1777"
)

// foldersOf returns where an engine's are. Another engine could not tell whether they are in use.
func foldersOf(spec driver.Spec, engine string) string {
	sum := sha256.Sum256([]byte(engine))
	return filepath.Join(spec.StateDir, "containers", hex.EncodeToString(sum[:8]))
}

// sweepFolders removes those whose containers have gone without their owners.
func (b *backend) sweepFolders(ctx context.Context, parent string) {
	b.mu.Lock()
	due := time.Since(b.swept) > sweepInterval
	if due {
		b.swept = time.Now()
	}
	if b.mu.Unlock(); !due {
		return
	}
	// Only one that was unlocked before the engine was asked is sure to be among the answers, if it is in use.
	var unlocked []string
	for folder := range lease.Expired(parent) {
		unlocked = append(unlocked, folder.Path)
	}
	if len(unlocked) == 0 {
		return
	}
	labels, err := b.labels(ctx, folderLabel, folderLabel)
	used := slices.Sorted(maps.Values(labels))
	for _, dir := range unlocked {
		if _, inUse := slices.BinarySearch(used, filepath.Base(dir)); err == nil && !inUse && time.Since(modified(dir)) > sweepInterval {
			_ = lease.RemoveAll(dir) // the next sweep tries again
		}
	}
}

// modified keeps a sweep from a folder that has been made and is about to be locked.
func modified(dir string) time.Time {
	if info, err := os.Stat(dir); err == nil {
		return info.ModTime()
	}
	return time.Now()
}

// layout is a container's mounts. The engine makes each before those below it.
type layout struct {
	folder string
	binds  []mount.Mount
	tmpfs  map[string]string
	errs   []error
}

func layOut(order container.Order, folder, program string) (*layout, error) {
	l := &layout{folder: folder, tmpfs: map[string]string{container.OwnDir: scratch}}
	// The folder is a mount too, or a command could rename it and put another door in its place.
	l.bind(l.make("programs", true), container.ProgramDir, false)
	for name, source := range map[string]string{programs.Small: program, programs.Large: filepath.Join(filepath.Dir(program), programs.Large)} {
		if _, err := os.Stat(source); err == nil || name == programs.Small {
			l.make("programs/"+name, false)
			l.bind(source, container.ProgramDir+"/"+name, false)
		}
	}
	if order.Spec.Apart != "" && order.Spec.Policy.Container.Workdir == "" && policy.Within(container.OwnDir, order.Plan.Home) {
		l.bind(l.make("home", true), order.Plan.Home, true) // or its caches would count as memory
	}
	l.mask(order.Plan)
	for _, m := range order.Plan.Mounts {
		switch {
		case m.Kind == view.Scratch:
			l.tmpfs[m.Path] = scratch
		case m.Kind == view.Protect:
			l.bind(m.Path, m.Path, false)
		case m.Kind == view.Bind && m.Source != "":
			l.bind(m.Source, m.Path, m.Writable)
		case m.Kind == view.Bind && order.Spec.Policy.Container.Workdir == "":
			l.bind(l.make("workspace", true), m.Path, true)
		}
		for _, pin := range m.Pins {
			if m.Source == "" {
				l.tmpfs[filepath.Join(m.Path, pin)] = scratch
			} else if info, err := os.Lstat(filepath.Join(m.Source, pin)); err == nil && info.IsDir() { // the engine would follow a link
				l.bind(filepath.Join(m.Source, pin), filepath.Join(m.Path, pin), true)
			}
		}
	}
	return l, errors.Join(l.errs...)
}

// mask gives each hidden path an empty file or folder of its own, by which the guest tells that it was opened.
func (l *layout) mask(plan view.Plan) {
	l.bind(l.make("masks", true), view.MasksDir, false)
	for i, m := range plan.Covers() {
		if m.Kind != view.Mask {
			continue
		}
		name, folder := "masks/"+strconv.Itoa(i), isFolder(m.Path)
		if folder {
			name += ".d"
		}
		l.bind(l.make(name, folder), m.Path, false)
		for _, inner := range plan.Mounts {
			if rel, below := policy.Below(m.Path, inner.Path); below && inner.Make {
				l.make(filepath.Join(name, rel), inner.Source == "" || isFolder(inner.Source))
			}
		}
	}
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

// make returns the path of a new file or folder in the container's own. The image's user may be anyone, whatever our umask.
func (l *layout) make(name string, folder bool) string {
	name = filepath.Join(l.folder, name)
	if folder {
		l.errs = append(l.errs, cmp.Or(os.MkdirAll(name, 0o755), os.Chmod(name, 0o755)))
	} else {
		l.errs = append(l.errs, cmp.Or(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, nil, 0o644)))
	}
	return name
}

func (l *layout) bind(source, target string, writable bool) {
	// Before Docker 25, what is mounted below a read-only folder would stay writable.
	l.binds = append(l.binds, mount.Mount{
		Type: mount.TypeBind, Source: source, Target: target, ReadOnly: !writable, BindOptions: &mount.BindOptions{NonRecursive: !writable},
	})
}
