package confine

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
)

// A running guest has let go of the host's files. To grant it one more, the host sends it
// a detached mount of just that, and a socket on which to answer.

const (
	grantPatience = 30 * time.Second
	granted       = "granted"
	// kinGrant starts the message. One that introduces a fork is a zero.
	kinGrant = 1
)

// Grant is the host's side, on its Kin to a guest.
func (k *Kin) Grant(a view.Addition) error {
	ours, theirs, err := NewKin()
	if err != nil {
		return err
	}
	defer ours.Close()
	_ = ours.file.SetDeadline(time.Now().Add(grantPatience)) // cannot fail on a new socket
	fds := []int{theirs}
	if a.Mount.Path != "" {
		if err = sendTree(a.Mount.Source, theirs); err == nil {
			var tree []int
			_, tree, err = ours.Receive()
			fds, err = append(fds, tree...), cmp.Or(err, checkKind(tree, a.Folder))
		}
	}
	if err == nil {
		err = k.Send(append([]byte{kinGrant}, flat.Encode(&a)...), fds...)
	}
	if CloseAll(fds); err != nil {
		return err
	}
	answer, stray, err := ours.Receive()
	if CloseAll(stray); err == nil && string(answer) != granted {
		return fmt.Errorf("%.500s", answer)
	}
	return err
}

// checkKind refuses a tree that is not the folder, or the plain file, that was judged.
func checkKind(tree []int, folder bool) error {
	if len(tree) != 1 {
		return errors.New("no mount was made")
	}
	id, err := identify(tree[0])
	if err == nil && (folder && id.mode != unix.S_IFDIR || !folder && id.mode != unix.S_IFREG) {
		return errors.New("it has just been replaced")
	}
	return err
}

// sendTree sends a detached mount of a path. That takes a child with namespaces of its own, where it may mount.
func sendTree(name string, socket int) error {
	const opened, tree = 0, 1 // the numbers that these get, as the lowest that are free
	sc, here, rights := new(script), unix.AT_FDCWD, unix.UnixRights(tree)
	how := &unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_SYMLINKS}
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0]}
	message.SetControllen(len(rights))
	sc.add("make namespaces", unix.SYS_UNSHARE, unix.CLONE_NEWUSER|unix.CLONE_NEWNS)
	sc.add("close stdin", unix.SYS_CLOSE, opened)
	sc.add("close stdout", unix.SYS_CLOSE, tree)
	sc.add("open it", unix.SYS_OPENAT2, uintptr(here), sc.text(name), pointer(sc, how), unix.SizeofOpenHow)
	sc.add("mount it", unix.SYS_OPEN_TREE, opened, sc.text(""), unix.OPEN_TREE_CLONE|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	sc.add("send it", unix.SYS_SENDMSG, uintptr(socket), pointer(sc, message), unix.MSG_NOSIGNAL)
	sc.add("exit", unix.SYS_EXIT_GROUP, 0)

	runtime.LockOSThread() // for its signal mask
	defer runtime.UnlockOSThread()
	p, err := sc.run(false)
	if p != nil && p.PID > 0 {
		go func() { _, _ = unix.Wait4(p.PID, nil, 0, nil) }()
	}
	return err
}

// takeGrant is the guest's side.
func (s *Sandbox) takeGrant(data []byte, fds []int) {
	host := asKin(fds[0])
	defer host.Close()
	defer CloseAll(fds[1:])
	s.granting.Lock()
	defer s.granting.Unlock()
	var a view.Addition
	err := cmp.Or(s.detached(), flat.Decode(data, &a))
	for _, link := range a.Links {
		if err == nil {
			err = s.inOwnFolder(link.Path, func(dir int, rest string) error {
				return (&rootBuilder{root: dir}).link(view.Link{Path: rest, Target: link.Target})
			})
		}
	}
	if err == nil && len(fds) > 1 {
		err = s.graft(fds[1], a.Mount)
	}
	answer := granted
	if err != nil {
		answer = err.Error()
	}
	_ = host.Send([]byte(answer)) // or else it has gone
}

// graft mounts a tree, in place of an earlier grant's at that path: the host may have replaced the file.
func (s *Sandbox) graft(tree int, m view.Mount) error {
	attr := &unix.MountAttr{Attr_set: inert, Propagation: unix.MS_PRIVATE}
	if !m.Writable {
		attr.Attr_set |= readOnly
	}
	id, err := identify(tree)
	if err = cmp.Or(err, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, attr)); err != nil {
		return err
	}
	if old, err := openPath(s.covers.root, inside(m.Path)); err == nil {
		defer closeFD(old)
		if was, err := identify(old); err == nil && was.root && s.grafts[m.Path] == was.mount {
			_ = unix.Unmount("/proc/self/fd/"+strconv.Itoa(old), unix.MNT_DETACH) // or else it is mounted over
		}
	}
	if m.Make {
		if err := s.inOwnFolder(m.Path, func(dir int, rest string) error {
			made, err := makePath(dir, rest, id.mode == unix.S_IFDIR)
			if err == nil {
				closeFD(made)
			}
			return err
		}); err != nil {
			return err
		}
	}
	if s.grafts == nil {
		s.grafts = map[string]uint64{}
	}
	s.grafts[m.Path] = id.mount
	return place(s.covers.root, tree, m.Path, false)
}

// inOwnFolder has work make a name, of which it gets the nearest folder that exists, and the rest.
// If that is sealed and in memory, as the root and the masks are, it gets a writable copy.
func (s *Sandbox) inOwnFolder(name string, work func(dir int, rest string) error) error {
	above := path.Dir(name)
	dir, err := openFolder(s.covers.root, above)
	for gone(err) && above != "/" {
		above = path.Dir(above)
		dir, err = openFolder(s.covers.root, above)
	}
	if err != nil {
		return err
	}
	defer closeFD(dir)
	rest := path.Join("/", strings.TrimPrefix(name, above))
	var fs unix.Statfs_t
	if err := work(dir, rest); !errors.Is(err, unix.EROFS) || unix.Fstatfs(dir, &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		return err
	}
	unsealed, err := unix.OpenTree(dir, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer closeFD(unsealed)
	if err := unix.MountSetattr(unsealed, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: readOnly}); err != nil {
		return err
	}
	return work(unsealed, rest)
}

func openFolder(root int, name string) (int, error) { return openPath(root, inside(name)+"/.") }
