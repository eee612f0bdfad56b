//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// seedsVariable asks for a longer search than the usual few seeds.
const seedsVariable = "REDOUBT_TEST_SEEDS"

func eachSeed(t *testing.T, usual int, test func(w *world, random *rand.Rand)) {
	t.Parallel()
	if n, err := strconv.Atoi(os.Getenv(seedsVariable)); err == nil {
		usual = n
	}
	for seed := range uint64(usual) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(newWorld(t), rand.New(rand.NewPCG(seed, 0))) })
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// randomEdits returns a script of edits to a tree. Names are few, so that they
// collide and change kind; an edit that makes no sense by its turn just fails.
func randomEdits(random *rand.Rand, tree picture, count int) string {
	names := []string{"a", "b", "c.o", "with space", "-dash", "é", "\xff\xfe", "new\nline", "[*]", ".dot"}
	paths, folders := slices.Sorted(maps.Keys(tree))[1:], []string{"."}
	for _, name := range paths {
		if tree[name][0] == 'd' {
			folders = append(folders, name)
		}
	}
	paths = slices.DeleteFunc(append(paths, "a"), func(name string) bool { return name == "." })
	lines := []string{"set +e; exec 2> /dev/null", `plain() { [ ! -L "$1" ] && [ ! -p "$1" ]; }`}
	for range count {
		old, fresh := pick(random, paths), path.Join(pick(random, folders), pick(random, names))
		edit := pick(random, []string{
			`plain "$new" && echo $n > "$new"`, `plain "$new" && seq $n > "$new"`, `plain "$new" && true > "$new"`,
			`mkdir "$new"`, `mkdir "$new"`, `mkdir -p "$new/a" && echo $n > "$new/a/f$n"`,
			`ln -sT "missing$n" "$new"`, `mkfifo "$new"`, `plain "$old" && ln -T "$old" "$new"`,
			`plain "$old" && echo $n >> "$old"`, `plain "$old" && printf %s $n 1<> "$old"`, `plain "$old" && truncate -s $((n*9)) "$old"`,
			`rm -rf "$old"`, `mv -fT "$old" "$new"`, `rm -rf "$old"; mkdir "$old"`, `rm -rf "$old" && echo $n > "$old"`,
			`touch -chd @$((n*1000)).$n "$old"`, `chmod ` + pick(random, []string{"500", "555", "700", "755", "1777", "2750"}) + ` "$old"`,
		})
		lines = append(lines, fmt.Sprintf("old='./%s' new='./%s' n=%d; %s", old, fresh, random.IntN(50_000), edit))
		if paths = append(paths, fresh); strings.HasPrefix(edit, "mkdir") {
			folders = append(folders, fresh)
		}
	}
	// One sure change, so that every run is one that undo stops at.
	return strings.Join(append(lines, fmt.Sprintf("chmod -R u+w sure; rm -rf sure; echo %d > sure", random.Int()), "exit 0"), "\n")
}

func TestRandomHistoriesComeBackExactly(t *testing.T) {
	eachSeed(t, 4, func(w *world, random *rand.Rand) {
		saved := map[string]picture{}
		var ids []string
		save := func(id string, p picture) { saved[id], ids = p, append(ids, id) }
		for range 4 {
			w.host(randomEdits(random, w.picture(), 25)).ok()
			save(w.checkpoint(), w.picture())

			states := []picture{w.picture()}
			for range 2 {
				w.sh(randomEdits(random, w.picture(), 15)).ok()
				states = append(states, w.picture())
			}
			for at, moves := 2, 0; moves < 4; moves++ {
				if at == 2 || at == 1 && random.IntN(2) == 0 {
					w.redoubt("undo").ok()
					at--
				} else {
					w.redoubt("redo").ok()
					at++
				}
				w.wantPicture(states[at])
			}

			present, id := w.picture(), pick(random, ids)
			save(w.redoubt("restore", id).ok().line(), present)
			w.wantPicture(saved[id])
			if random.IntN(2) == 0 {
				w.redoubt("redo").ok()
				w.wantPicture(present)
			}
		}
		w.redoubt("gc").ok()
		for _, id := range ids {
			w.redoubt("restore", id).ok()
			w.wantPicture(saved[id])
		}
		w.wantSoundStore()
	})
}

// Whatever an undo makes of later edits, they can be had back.
func TestRandomConflictsLoseNothing(t *testing.T) {
	eachSeed(t, 3, func(w *world, random *rand.Rand) {
		w.host(randomEdits(random, w.picture(), 40)).ok()
		for range 4 {
			w.sh(randomEdits(random, w.picture(), 15)).ok()
			w.host(randomEdits(random, w.picture(), 10)).ok()
			mine := w.picture()
			w.redoubt("undo").refused("changed again")
			w.wantPicture(mine)
			var outcome struct{ Saved string }
			w.redoubt("undo", "--force", "--json").ok().decode(&outcome)
			w.redoubt("restore", outcome.Saved).ok()
			w.wantPicture(mine)
		}
	})
}
