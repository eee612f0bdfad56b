package main

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"strings"
	"time"
)

// outcome is how a redoubt command ended.
type outcome struct {
	stdout, stderr string
	ok, killed     bool
	took           time.Duration
}

// redoubt runs the program in a folder, and kills it after limit.
func (s *soak) redoubt(dir string, limit time.Duration, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	began := time.Now()
	cmd := exec.Command(s.program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return outcome{stderr: err.Error()}
	}
	defer time.AfterFunc(limit, func() { _ = cmd.Process.Kill() }).Stop()
	err := cmd.Wait()
	return outcome{stdout.String(), stderr.String(), err == nil, cmd.ProcessState.ExitCode() < 0, time.Since(began)}
}

// runner works in a folder with the command line, and kills some of its own commands.
type runner struct {
	*slot
	model
	saved []checkpoint
	took  time.Duration // by the last command that succeeded
}

func (r *runner) work(working context.Context) {
	for pause(working, r.rand, time.Duration(float64(20*time.Second)/r.rate)) {
		switch n := r.rand.IntN(10); {
		case n < 6:
			r.run()
		case n < 9 && len(r.saved) == maxSaved:
			r.spend()
		case n < 9:
			r.checkpoint()
		case len(r.saved) > 0:
			r.restore(r.saved[r.rand.IntN(len(r.saved))])
		}
	}
	for len(r.saved) > 0 {
		r.spend()
	}
}

func (r *runner) try(args ...string) (stdout string, done, excused bool) {
	began, limit := time.Now(), patience
	if doomed, when := r.rand.IntN(6) == 0, r.rand.Float64(); doomed {
		limit = time.Duration(when * float64(r.took))
	}
	r.busy.Store(true)
	o := r.redoubt(r.folder(), limit, args...)
	r.busy.Store(false)
	switch {
	case o.ok:
		r.took = o.took
		return o.stdout, true, false
	case o.killed && limit < patience:
		r.report.count("command lines killed")
		r.awaitQuiet()
	case saysFull(o.stderr) && r.disk.full.since(began), r.guestKilled.since(began) && strings.Contains(o.stderr, "sandbox"):
		r.report.count("errors: of the command line")
		r.report.trace("%s: redoubt %s: %s", r.name, args[0], o.stderr)
	default:
		r.report.fail("%s: redoubt %s: no fault explains this (hung: %v): %s", r.name, args[0], o.killed, o.stderr)
		return "", false, false
	}
	return "", false, true
}

// awaitQuiet waits for the sandbox of a killed command to follow it.
func (r *runner) awaitQuiet() {
	r.persist(r.name+": a sandbox outlives its owner", func() (gone, excused bool) {
		for _, p := range ours() {
			if strings.Contains(p.read("mountinfo"), r.folder()) {
				return false, true
			}
		}
		return true, true
	})
}

func (r *runner) look(when string) {
	found, folder := files{}, os.DirFS(r.folder())
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(folder, name)
		found[name] = digest(content)
		return err
	})
	if r.report.count("workspaces compared"); err == nil {
		err = r.settle(found)
	}
	if err != nil {
		r.report.fail("%s has the wrong files %s: %v", r.name, when, err)
	}
}

func (r *runner) run() {
	mark := r.mark()
	line, name, sum := someCommand(r.rand, mark)
	if _, done, _ := r.try("run", "--ro", r.badge(), "--", "sh", "-c", line); done {
		r.set(name, sum)
		r.ledger.expect("run.finished", mark)
		r.report.count("plain runs")
	} else {
		r.doubt(name, anything)
	}
	r.look("after a run")
}

func (r *runner) checkpoint() {
	if stdout, done, _ := r.try("checkpoint", "--label", r.mark()); done {
		id := strings.TrimSpace(stdout)
		r.saved = append(r.saved, checkpoint{id: id, files: maps.Clone(r.files)})
		r.ledger.expect("checkpoint.saved", id)
		r.report.count("checkpoints acknowledged")
	}
}

func (r *runner) restore(cp checkpoint) {
	r.persist(r.name+": restore "+cp.id, func() (done, excused bool) {
		_, done, excused = r.try("restore", cp.id)
		return done, excused
	})
	r.report.count("restores")
	r.reset(cp.files)
	r.look("after the restore of " + cp.id)
}

func (r *runner) spend() {
	r.restore(r.saved[0])
	r.ledger.spend(r.saved[0].id)
	r.report.count("checkpoints restored at the end of their life")
	r.saved = r.saved[1:]
}
