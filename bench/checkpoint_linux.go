package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	checkpointTarget = 0.5 // times git's
	memoryTarget     = 200 * megabyte
	editRounds       = 21
	firstRounds      = 3
)

// checkpoint saves the workspace, and checks that all of it was saved.
func (s *shell) checkpoint(files int, bytes int64) (id string, took time.Duration, err error) {
	var c struct {
		ID    string
		Files int
		Bytes int64
	}
	took, err = s.runJSON(&c, "redoubt", "checkpoint", "--json")
	if err == nil && (c.Files != files || c.Bytes != bytes) {
		err = fmt.Errorf("the checkpoint has %d files of %d bytes, not %d of %d", c.Files, c.Bytes, files, bytes)
	}
	return c.ID, took, err
}

func git(folder string, args ...string) []string {
	return append([]string{"git", "--git-dir", folder, "--work-tree", "."}, args...)
}

// git returns a command on the git folder that stands beside the state folder.
func (s *shell) git(args ...string) []string { return git(s.state+".git", args...) }

// commit is the peer of a checkpoint. Being quiet spares git a diff.
func (s *shell) commit() (time.Duration, error) {
	return s.runAll(s.git("add", "-A"), s.git("commit", "-qm", "Checkpoint"))
}

// firstCommit times the first commit into a new git folder, and checks that it is whole.
func (s *shell) firstCommit(files int) (time.Duration, error) {
	if _, err := s.runAll(s.git("init", "-q")); err != nil {
		return 0, err
	}
	took, err := s.commit()
	if err != nil {
		return 0, err
	}
	names, _, err := s.run(s.git("ls-tree", "-r", "--name-only", "HEAD")...)
	if n := len(strings.Fields(names)); err == nil && n != files {
		err = fmt.Errorf("the commit has %d of %d files", n, files)
	}
	return took, err
}

// edit times a checkpoint of the large tree after one of its files has changed.
func (l *lab) edit() error {
	tree, err := l.largeTree()
	if err != nil {
		return err
	}
	s := l.user.in(tree.dir, "edit")
	previous, _, err := s.checkpoint(len(tree.files), tree.bytes)
	if err != nil {
		return err
	}
	if _, err := s.firstCommit(len(tree.files)); err != nil {
		return err
	}
	// Left to itself git would now pack its objects, and be the quicker for it.
	// No commit reads a blob, so the long search for deltas is left out.
	if _, err := s.runAll(s.git("repack", "-adq", "--window=0")); err != nil {
		return err
	}
	if err := l.flush(); err != nil {
		return err
	}

	var edited string
	prepare := func() (err error) { edited, err = tree.editOne(); return err }
	ours := func() (time.Duration, error) {
		id, took, err := s.checkpoint(len(tree.files), tree.bytes)
		if err != nil {
			return 0, err
		}
		patch, _, err := s.run("redoubt", "diff", previous, id)
		previous = id
		return took, cmp.Or(err, onlyChanges(patch, edited))
	}
	theirs := func() (time.Duration, error) {
		took, err := s.commit()
		if err != nil {
			return 0, err
		}
		patch, _, err := s.run(s.git("diff", "HEAD~", "HEAD")...)
		return took, cmp.Or(err, onlyChanges(patch, edited))
	}
	times, err := race{warmUps: 3, rounds: editRounds, pause: teardown, prepare: prepare}.run(ours, theirs)
	if err != nil {
		return err
	}
	l.report.compare("`checkpoint` after one edit in 50,000 files", times[0], "git", times[1], checkpointTarget)
	l.report.note("After one edit: %d samples each, with git's objects packed.", editRounds)
	return nil
}

func onlyChanges(patch, name string) error {
	if strings.Count(patch, "diff --git ") != 1 || !strings.Contains(patch, "+++ b/"+name+"\n") {
		return fmt.Errorf("%s alone was edited, but the difference is:\n%.1000s", name, patch)
	}
	return nil
}

// first times a checkpoint of the large tree into an empty store.
func (l *lab) first() error {
	tree, err := l.largeTree()
	if err != nil {
		return err
	}
	var s *shell
	var most peaks
	round := 0
	prepare := func() error {
		// Old stores are kept, since deleting them would keep the disk busy.
		round++
		s = l.user.in(tree.dir, fmt.Sprint("first-", round))
		return nil
	}
	ours := func() (time.Duration, error) {
		var memory peaks
		watched := *s
		watched.watch = memory.watch
		_, took, err := watched.checkpoint(len(tree.files), tree.bytes)
		if err == nil && (memory.host == 0 || memory.guest == 0) {
			err = errors.New("could not read the memory of both the host and the guest from /proc")
		}
		if memory.total() > most.total() {
			most = memory
		}
		return took, cmp.Or(err, l.flush())
	}
	theirs := func() (time.Duration, error) {
		took, err := s.firstCommit(len(tree.files))
		return took, cmp.Or(err, l.flush())
	}
	// Writing the tree has warmed the page cache, and each round starts from nothing else.
	times, err := race{rounds: firstRounds, pause: teardown, prepare: prepare}.run(ours, theirs)
	if err != nil {
		return err
	}
	if _, _, err := s.run("redoubt", "fsck"); err != nil {
		return err
	}
	l.report.compare("First `checkpoint` of 50,000 files", times[0], "git", times[1], checkpointTarget)
	l.report.bound("Its peak memory, host plus guest", most.total(), memoryTarget)
	l.report.note("First checkpoint: %d samples each, with the files in the page cache. The highest peak was %s in the host and %s in the guest.",
		firstRounds, megabytes(most.host), megabytes(most.guest))
	return nil
}
