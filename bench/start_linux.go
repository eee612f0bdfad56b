package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	startTarget = 1.5 // times bubblewrap's
	// teardown is ample for the kernel to take a sandbox's namespaces apart, which
	// it does after Redoubt has returned. The next sample must not pay for that.
	teardown    = 60 * time.Millisecond
	startRounds = 51
	srtRounds   = 11
	burst       = 50 // runs in a row
	burstRounds = 5
)

var (
	unsaved = []string{"redoubt", "run", "--no-checkpoint", "--"}
	saved   = []string{"redoubt", "run", "--"}
)

// probe prints "confined" if the workspace is writable, its secret hidden and
// git's configuration protected.
const probe = `touch probe && rm probe && ! grep -qs SECRET .env && ! touch .git/config && echo confined`

// start times `true` in a sandbox.
func (l *lab) start() error {
	p, err := newProject(l.user, "")
	if err != nil {
		return err
	}
	for _, measure := range []func() error{p.apart, p.backToBack, p.againstSrt, p.checkLog} {
		if err := measure(); err != nil {
			return err
		}
	}
	if l.user.as != nil {
		if err := l.startAsRoot(); err != nil {
			return err
		}
	}
	l.report.note("Starts: %d samples each (%d against srt), %v apart; back to back, %d samples of %d runs.",
		startRounds, srtRounds, teardown, burstRounds, burst)
	return l.startWithCheckpoints(p)
}

func (l *lab) startAsRoot() error {
	root, err := l.newAccount("root", nil)
	if err != nil {
		return err
	}
	p, err := newProject(root, ", as root")
	if err != nil {
		return err
	}
	return cmp.Or(p.apart(), p.checkLog())
}

func (l *lab) startWithCheckpoints(p *project) error {
	tree, err := l.largeTree()
	if err != nil {
		return err
	}
	large := &project{shell: l.user.in(tree.dir, "start-large")}
	times, err := race{warmUps: 2, rounds: 15, pause: teardown}.run(p.starts(saved, 1), large.starts(unsaved, 1), large.starts(saved, 1))
	if err != nil {
		return err
	}
	l.report.inform("`run -- true`, with its two checkpoints", times[0])
	l.report.inform("`run --no-checkpoint -- true` in 50,000 files", times[1])
	l.report.inform("`run -- true` in 50,000 files", times[2])
	return cmp.Or(p.checkLog(), large.checkLog())
}

// project is a workspace in which sandboxes are started.
type project struct {
	*shell
	suffix string   // of its rows
	bwrap  []string // less the command
	runs   int      // by Redoubt
}

// newProject makes a small git project, and checks that Redoubt and bubblewrap confine it.
func newProject(a *account, suffix string) (*project, error) {
	files, author := map[string]string{".gitignore": ".env\n", ".env": "SECRET=1\n"}, newAuthor()
	for i := range 40 {
		files[fmt.Sprintf("src/part%d/file%d.go", i/8, i)] = string(author.appendSource(nil, medianSize))
	}
	p := &project{shell: a.in(filepath.Join(a.home, "small"), "start"), suffix: suffix}
	err := a.plant(p.workspace, files)
	if err != nil {
		return nil, err
	}
	if _, err := p.runAll(git(".git", "init", "-q"), git(".git", "add", "-A"), git(".git", "commit", "-qm", "Begin")); err != nil {
		return nil, err
	}
	// Redoubt goes first, since it makes the private home.
	ours, err := p.inspect(unsaved)
	if err != nil {
		return nil, err
	}
	if p.bwrap, err = p.bubblewrap(); err != nil {
		return nil, err
	}
	theirs, err := p.inspect(p.bwrap)
	a.lab.report.note("Mounts inside%s: Redoubt %d, bubblewrap %d.", suffix, ours, theirs)
	return p, cmp.Or(err, a.lab.flush())
}

func (p *project) confine(sandbox []string, command ...string) (string, time.Duration, error) {
	if sandbox[0] == "redoubt" {
		p.runs++
	}
	return p.run(slices.Concat(sandbox, command)...)
}

// inspect checks that a sandbox does its job, and counts its mounts.
func (p *project) inspect(sandbox []string) (mounts int, err error) {
	out, _, err := p.confine(sandbox, "sh", "-c", probe+"; cat /proc/self/mountinfo")
	if err == nil && !strings.HasPrefix(out, "confined\n") {
		err = fmt.Errorf("%s does not confine the project: this fails inside: %s", sandbox[0], probe)
	}
	return strings.Count(out, "\n"), err
}

// starts returns a contender whose sample is the mean of n starts in a row.
func (p *project) starts(sandbox []string, n int) contender {
	return func() (total time.Duration, _ error) {
		for range n {
			_, took, err := p.confine(sandbox, "true")
			if err != nil {
				return 0, err
			}
			total += took
		}
		return total / time.Duration(n), nil
	}
}

func (p *project) apart() error {
	times, err := race{warmUps: 5, rounds: startRounds, pause: teardown}.run(p.starts(unsaved, 1), p.starts(p.bwrap, 1))
	if err == nil {
		p.lab.report.compare("`run --no-checkpoint -- true`"+p.suffix, times[0], "bubblewrap", times[1], startTarget)
	}
	return err
}

// backToBack shows what the pauses hide: here each start meets the last one's teardown.
func (p *project) backToBack() error {
	times, err := race{warmUps: 1, rounds: burstRounds, pause: 5 * teardown}.run(p.starts(unsaved, burst), p.starts(p.bwrap, burst))
	if err == nil {
		p.lab.report.compare("`run --no-checkpoint -- true`, back to back", times[0], "bubblewrap", times[1], noTarget)
	}
	return err
}

// againstSrt is a race of its own, since srt is too slow for as many rounds.
func (p *project) againstSrt() error {
	settings := filepath.Join(p.home, "srt")
	if err := p.plant(settings, map[string]string{"settings.json": `{
		"network": {"allowedDomains": [], "deniedDomains": []},
		"filesystem": {"denyRead": [".env"], "allowWrite": ["."], "denyWrite": []}
	}`}); err != nil {
		return err
	}
	srt := []string{"srt", "--settings", filepath.Join(settings, "settings.json"), "--"}
	if _, err := p.inspect(srt); err != nil {
		return err
	}
	times, err := race{warmUps: 1, rounds: srtRounds, pause: teardown}.run(p.starts(unsaved, 1), p.starts(srt, 1))
	if err == nil {
		p.lab.report.compare("`run --no-checkpoint -- true`", times[0], "srt", times[1], noTarget)
	}
	return err
}

// checkLog checks that every one of Redoubt's runs was logged.
func (p *project) checkLog() error {
	out, _, err := p.run("redoubt", "log", "--json")
	if logged := strings.Count(out, `"type":"run.finished"`); err == nil && logged != p.runs {
		err = fmt.Errorf("the log has %d of %d runs", logged, p.runs)
	}
	return err
}
