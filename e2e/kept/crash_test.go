//go:build linux

package kept

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A generation is a number that a variable and a hundred files all hold.
const generations = `
def become(n):
    global x
    x = n
    for i in range(100):
        with open(f"f{i}", "w") as f:
            f.write(str(n))
def held():
    return sorted({x} | {int(open(f"f{i}").read()) for i in range(100)})
`

func TestFilesAndMemoryAgreeWheneverTheHostIsKilled(t *testing.T) {
	for seed, kind := range []string{"workspace", "scratch", "fork"} {
		t.Run(kind, func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(uint64(seed), 1))
			ids, options := []string{"a"}, object{}
			if kind == "workspace" {
				options["workspace"] = w.dir
			}
			w.do("a", "open", options, nil)
			w.python("a", generations+"become(0)")
			if kind == "fork" {
				ids = append(ids, w.fork("a", nil))
			}
			id := ids[len(ids)-1]
			first := w.checkpoint(id)
			w.do(id, "shell.start", object{"command": "while sleep 0.05; do touch /tmp/tick; done"}, nil)
			for n := 1; n <= 6; n++ {
				w.python(id, fmt.Sprintf("become(%d)", n))
				after, kept := time.Duration(random.IntN(8000))*time.Microsecond, fmt.Sprintf("[%d]", n)
				allowed := map[string]bool{"[0]": n%3 != 0, kept: n%3 != 1}
				switch n % 3 {
				case 0:
					w.dieDuring(id, "state.checkpoint", object{}, engine.EventCallStarted, after)
				case 1:
					w.dieDuring(id, "state.restore", first, engine.EventRewindStarted, after/4)
				default:
					w.dieDuring(id, "state.restore", first, engine.EventCallStarted, 3*after)
				}
				w.replace(ids...)
				t.Log(n, w.notes)
				if got := w.python(id, "held()"); !allowed[got] {
					t.Fatalf("round %d left generations %s", n, got)
				}
				w.sh(id, "rm -f /tmp/tick; until [ -e /tmp/tick ]; do sleep 0.01; done")
			}
			w.do(id, "state.restore", first, nil)
			w.want("at the end", w.python(id, "held()"), "[0]")
			t.Log(w.cutOff(id))
		})
	}
}

func TestAFamilyIsPickedUpWhole(t *testing.T) {
	w := newWorld(t)
	w.do("a", "open", object{"workspace": w.dir}, nil)
	w.python("a", "x = 'early'; open('base', 'w').write('base')")
	early := w.checkpoint("a")
	w.python("a", "x = 'late'")
	child, closed, expired := w.fork("a", nil), w.fork("a", nil), w.fork("a", nil)
	grandchild := w.fork(child, nil)
	w.sh(child, "echo 1 >child")
	w.do("a", "sandbox.merge", object{"fork": child}, nil)
	w.sh("a", "rm child")
	w.sh(closed, "touch closed")
	w.do(closed, "close", nil, nil)
	w.sh(expired, "touch expired")
	w.checkpoint(expired)
	w.do(expired, "expire", time.Now(), nil)

	w.replace()
	expect.Eventually(w, "one expires", func() bool { return !w.alive(expired) })
	w.do("", "sweep", nil, nil)
	if out, err := w.command(w.guest, "gc", "--all").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	w.replace("a", child, grandchild)
	w.want("its files and memory", w.sh(grandchild, "cat base")+w.python(grandchild, "x"), "base'late'")
	w.sh(child, "touch more")
	for _, fork := range []string{child, closed, expired} {
		w.do("a", "sandbox.merge", object{"fork": fork}, nil)
	}
	w.want("what was not yet merged", w.sh("a", "echo *"), "base closed expired more")
	var restored wire.Restored
	w.do(child, "state.restore", early, &restored)
	w.want("its parent's checkpoint", fmt.Sprint(restored.Sessions[0].Source, w.python(child, "x")), fmt.Sprint(wire.MemoryLive, "'early'"))
	var late wire.Forked
	w.do("a", "sandbox.fork", nil, &late)
	w.want("a new fork", fmt.Sprint(late.Sessions[0].Source), fmt.Sprint(wire.MemoryLive))

	// A parent that ends, by its time or by its owner, takes no fork along.
	w.do(child, "close", nil, nil)
	w.do("a", "expire", time.Now(), nil)
	w.replace()
	expect.Eventually(w, "the first expires", func() bool { return !w.alive("a") })
	w.refuses("a", "attach", fault.NotFound)
	for _, id := range []string{grandchild, late.ID} {
		w.attach(id)
		w.want("an orphan", w.python(id, "x"), "'late'")
		w.do(id, "close", nil, nil)
	}
	if left, _ := os.ReadDir(w.state + "/scratch"); len(left) > 0 {
		t.Errorf("the family's folder stays: %v", left)
	}
}

func TestAForkThatWasOpeningDoesNotOutliveItsHostUnknown(t *testing.T) {
	w, random := newWorld(t), rand.New(rand.NewPCG(1, 1))
	w.do("a", "open", nil, nil)
	w.python("a", "x = 1")
	for range 4 {
		w.dieDuring("a", "sandbox.fork", object{}, engine.EventCallStarted, time.Duration(random.IntN(60))*time.Millisecond)
		w.replace("a")
	}
	w.want("a later fork", w.python(w.fork("a", nil), "x"), "1")
	w.cutOff("a") // and the world's end finds none running that it cannot attach to
}
