//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// fill writes a version of a tree that is large enough for work on it to be cut off.
func (w *world) fill(version byte) {
	w.t.Helper()
	w.host("chmod -R u+w .; rm -rf ./*").ok()
	for i := range 120 {
		w.write(fmt.Sprintf("d%d/f%d", (i+int(version))%7, i%100), fmt.Sprintln(version, i))
	}
	w.write("big", noise(version, 1<<20))
	w.host(fmt.Sprintf("ln d0/$(ls d0 | head -1) twin; ln -s d%d link; chmod 555 d%[1]d; mkdir k%d; echo > k%d", version%7, version%2, 1-version%2)).ok()
}

// timed returns how long work takes here and now, so that kills can be spread over that time.
func timed(work func()) time.Duration {
	started := time.Now()
	work()
	return time.Since(started)
}

func (p *process) killWithin(random *rand.Rand, span time.Duration) *result {
	time.Sleep(time.Duration(random.Float64() * float64(span)))
	return p.kill()
}

func TestKilledCheckpoints(t *testing.T) {
	eachSeed(t, 1, func(w *world, random *rand.Rand) {
		w.fill(0)
		span := timed(func() { w.checkpoint() })
		expect.OK(w.t, os.RemoveAll(w.state)) // so that making the state folder is cut off too
		saved := map[string]picture{}
		for round := range byte(12) {
			w.write("big", noise(round, 1<<20))
			label := fmt.Sprint("round ", round)
			saved[label] = w.picture()
			id := w.start("checkpoint", "--label", label).killWithin(random, span).line()
			w.wantPicture(saved[label])
			if id != "" && !slices.ContainsFunc(w.checkpoints(), func(cp listedCheckpoint) bool { return cp.ID == id }) {
				w.t.Fatalf("checkpoint %s was acknowledged and is gone", id)
			}
			if round%3 == 2 {
				w.start("gc").killWithin(random, span/4)
			}
		}
		w.wantSoundStore()
		for _, cp := range w.checkpoints() {
			w.redoubt("restore", cp.ID).ok()
			w.wantPicture(saved[cp.Label])
		}
	})
}

func TestKilledRuns(t *testing.T) {
	eachSeed(t, 1, func(w *world, random *rand.Rand) {
		w.fill(0)
		before := w.picture()
		const work = "rm big; for f in d[1-6]/*; do echo run > $f; done; rm -r d3"
		w.checkpoint()
		span := timed(func() { w.sh(work).ok() })
		w.redoubt("undo").ok()
		for range 10 {
			w.start(script(work, nil)...).killWithin(random, span)
			if r := w.redoubt("undo", "--yes"); r.status != 0 {
				r.refused("left to undo") // it had not got to its first change
			}
			w.wantPicture(before)
		}
		w.wantSoundStore()
	})
}

func TestKilledRestores(t *testing.T) {
	eachSeed(t, 1, func(w *world, random *rand.Rand) {
		var ids [2]string
		var versions [2]picture
		for i := range versions {
			w.fill(byte(i))
			ids[i], versions[i] = w.checkpoint(), w.picture()
		}
		at := 0
		span := timed(func() { w.redoubt("restore", ids[at]).ok() })
		for round := range 12 {
			p := w.start("restore", ids[1-at])
			if round%2 == 0 { // half of the kills are aimed at the time when files change
				expect.Eventually(w.t, "the restore has begun", func() bool { return w.kindOf("k0") != versions[at]["k0"][0] })
				p.killWithin(random, span/4)
			} else {
				p.killWithin(random, span)
			}
			if round%3 == 0 {
				w.start("checkpoint").killWithin(random, span)
			}
			w.redoubt(pick(random, [][]string{{"checkpoint"}, {"checkpoints"}, {"run", "true"}, {"diff", ids[0]}})...).ok().lacks("left alone")
			if w.picture().differences(versions[at]) != "" {
				at = 1 - at
			}
			w.wantPicture(versions[at])
		}
		w.wantSoundStore()
	})
}

// kindOf returns the letter that a picture gives a path's kind, or 0 if it does not exist.
func (w *world) kindOf(name string) byte {
	if info, err := os.Lstat(w.path(name)); err == nil {
		return info.Mode().String()[0]
	}
	return 0
}

func TestEightProcessesCheckpointWhileGCRuns(t *testing.T) {
	w := newWorld(t)
	const writers, rounds = 8, 4
	// They share chunks, which gc frees as fast as they turn to garbage.
	for round := range byte(rounds) {
		w.write(fmt.Sprint(w.beyond, "/shared", round), noise(round, 300<<10))
	}
	var processes []*process
	for i := range writers {
		w.write(fmt.Sprint("w", i, "/own"), "")
		processes = append(processes, w.launch(w.in(fmt.Sprint("w", i)).command("/bin/sh", "-ec", fmt.Sprintf(`
			for round in $(seq 0 %d); do
				cp %s/shared$(((round + %d) %% %d)) shared
				redoubt run -- sh -c 'tac shared > reversed'
				rm reversed; echo $round > own; echo $(redoubt checkpoint) $(cat shared own | cksum)
			done`, rounds-1, w.beyond, i, rounds))))
	}
	collector := w.launch(w.command("/bin/sh", "-ec", "until [ -e stop ]; do redoubt gc --all --keep 0; redoubt fsck; done"))
	var acknowledged []string
	for _, p := range processes {
		acknowledged = append(acknowledged, p.wait().ok().line())
	}
	w.write("stop", "")
	collector.wait().ok()
	w.wantSoundStore()
	for i, lines := range acknowledged {
		for line := range strings.SplitSeq(lines, "\n") {
			id, sum, _ := strings.Cut(line, " ")
			w.in(fmt.Sprint("w", i)).host("redoubt restore " + id + " > /dev/null; cat shared own | cksum").ok().prints(sum + "\n")
		}
	}
}

// damage flips a bit of the stored copy of some bytes.
func (w *world) damage(content string) {
	w.t.Helper()
	names, _ := w.packs()
	for _, name := range names {
		data, err := os.ReadFile(name)
		expect.OK(w.t, err)
		if i := strings.Index(string(data), content); i >= 0 {
			data[i] ^= 1
			expect.OK(w.t, os.Chmod(name, 0o600))
			expect.OK(w.t, os.WriteFile(name, data, 0o600))
			return
		}
	}
	w.t.Fatal("the store has no such bytes")
}

func TestADamagedObjectIsNeverRestored(t *testing.T) {
	w := newWorld(t)
	precious := noise(1, 2000)
	w.write("precious", precious)
	w.write("other", "0\n")
	id := w.checkpoint()
	w.sh("rm precious; echo 1 > other").ok()
	w.damage(precious)
	present := w.picture()
	w.redoubt("diff", "--binary").refused("precious", "fsck")
	w.redoubt("undo").refused(`"precious" is damaged`, "fsck")
	w.redoubt("restore", id).refused(`"precious" is damaged`)
	w.wantPicture(present)
	w.redoubt("fsck").exits(1).shows(id, "precious", "gc --all --drop")
	w.redoubt("checkpoints").ok().shows("(damaged)")
	w.redoubt("restore", id, "--exclude", "precious").ok()
	w.wantFile("other", "0\n")

	w.write("from a backup", precious)
	w.checkpoint()
	w.wantSoundStore()
	w.redoubt("checkpoints").ok().lacks("(damaged)")
	w.redoubt("restore", id).ok()
	w.wantFile("precious", precious)
}

func TestAFileIsNotOverwrittenWhileItsCopyIsDamaged(t *testing.T) {
	w := newWorld(t)
	empty := w.checkpoint()
	precious := noise(1, 2000)
	w.write("precious", precious)
	w.checkpoint()
	w.damage(precious)
	w.redoubt("restore", empty).refused(`"precious" is damaged`, "try again")
	w.wantFile("precious", precious)
	w.redoubt("restore", empty).ok()
	w.redoubt("redo").ok()
	w.wantFile("precious", precious)
	w.wantSoundStore()
}

func TestWorkGoesOnAfterThePacksAreLost(t *testing.T) {
	w := newWorld(t)
	w.write("src/a", "0\n")
	w.checkpoint()
	run, _ := w.hold("echo 1 > src/a")
	run.kill()
	names, _ := w.packs()
	for _, name := range names {
		expect.OK(t, os.Remove(name))
	}
	w.sh("echo 2 > src/a").ok().says("cannot be undone")
	w.redoubt("undo").ok()
	w.wantFile("src/a", "1\n")
	var report struct{ Problems []struct{ Checkpoint string } }
	w.redoubt("fsck", "--json").exits(1).decode(&report)
	drop := []string{"gc", "--all"}
	for _, problem := range report.Problems {
		drop = append(drop, "--drop", problem.Checkpoint)
	}
	w.redoubt(drop...).ok()
	w.wantSoundStore()
}
