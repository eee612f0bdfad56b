package rewind

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// files describes a tree by path; the folders above are implied. A value is a
// file's content, "/" for a folder or "?" for something omitted, followed by any
// of "@mtime", "%mode" and "=group".
type files map[string]string

type store map[tree.Digest][]tree.Entry

func (s store) load(d tree.Digest) ([]tree.Entry, error) { return s[d], nil }

func (s store) build(f files, at string) *tree.Entry {
	fields := strings.Fields(f[at])
	if len(fields) == 0 {
		fields = []string{"/"}
	}
	e := &tree.Entry{Name: path.Base(at)}
	switch content := fields[0]; content {
	case "?":
		e.Kind = tree.Omitted
	case "/":
		below := map[string]bool{}
		for p := range f {
			for ; p != "."; p = path.Dir(p) {
				if path.Dir(p) == at {
					below[p] = true
				}
			}
		}
		var listing []tree.Entry
		for _, p := range slices.Sorted(maps.Keys(below)) {
			listing = append(listing, *s.build(f, p))
		}
		e.Kind, e.Listing = tree.Dir, tree.Sum(tree.AppendListing(nil, listing))
		s[e.Listing] = listing
	default:
		e.Kind, e.Extents = tree.File, []tree.Extent{{Digest: tree.Sum([]byte(content)), Size: int64(len(content))}}
	}
	for _, field := range fields[1:] {
		switch field[0] {
		case '@':
			e.MTime.Sec, _ = strconv.ParseInt(field[1:], 10, 64)
		case '%':
			mode, _ := strconv.ParseUint(field[1:], 8, 32)
			e.Mode = uint32(mode)
		case '=':
			e.Group = field[1:]
		}
	}
	return e
}

// merge is the input of New. With no present, nothing has changed since base.
type merge struct {
	base, target, present files
	Options
}

func (m merge) plan(t *testing.T) *Plan {
	t.Helper()
	if m.present == nil {
		m.present = m.base
	}
	s := store{}
	plan, err := New(s.load, s.build(m.base, "."), s.build(m.target, "."), s.build(m.present, "."), m.Options)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// spell writes steps as "-removed +created linked=source ~adjusted".
func spell(steps []tree.Step) string {
	var words []string
	for _, s := range steps {
		word := map[tree.Op]string{tree.OpRemove: "-", tree.OpCreate: "+", tree.OpAdjust: "~"}[s.Op] + s.Path
		if s.Op == tree.OpLink {
			word += "=" + s.Source
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

type planCase struct {
	merge
	steps, conflicts, left string
}

func checkPlans(t *testing.T, cases map[string]planCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			plan := c.plan(t)
			const format = "steps %q, conflicts %q, left %q"
			got := fmt.Sprintf(format, spell(plan.Steps), strings.Join(plan.Conflicts, " "), strings.Join(plan.Left, " "))
			if want := fmt.Sprintf(format, c.steps, c.conflicts, c.left); got != want {
				t.Errorf("\n got %s\nwant %s", got, want)
			}
		})
	}
}

func TestOrderOfSteps(t *testing.T) {
	checkPlans(t, map[string]planCase{
		"nothing to do": {merge: merge{base: files{"a": "x"}, target: files{"a": "x"}}},
		"removals, creations, folders": {
			merge: merge{base: files{"z/y/x": "x"}, target: files{"a/b/c": "x"}},
			steps: "-z/y/x -z/y -z +a +a/b +a/b/c ~a/b ~a ~.",
		},
		"a file and a folder trade places": {
			merge: merge{base: files{"a": "x", "b/c": "x"}, target: files{"a/c": "x", "b": "x"}},
			steps: "-b/c -b -a +a +a/c +b ~a ~.",
		},
		"a mode or a time needs no writing": {
			merge: merge{base: files{"a": "x", "b": "x"}, target: files{"a": "x %755", "b": "x @5"}},
			steps: "~a ~b ~.",
		},
		"hard links are written once": {
			merge: merge{base: files{"b": "y"}, target: files{"a": "x =a", "b": "x =a"}},
			steps: "+a b=a ~.",
		},
		"a link to a file that stays": {
			merge: merge{base: files{"a": "x =a", "b": "x =a"}, target: files{"a": "x =a", "b": "x =a", "c": "x =a"}},
			steps: "c=a ~.",
		},
		"links are split by writing": {
			merge: merge{base: files{"a": "x =a", "b": "x =a"}, target: files{"a": "x", "b": "x %755"}},
			steps: "+a +b ~.",
		},
	})
}

func TestConflicts(t *testing.T) {
	force := Options{Force: true}
	checkPlans(t, map[string]planCase{
		"later work elsewhere stays": {
			merge: merge{base: files{"a": "run", "b": "x"}, target: files{"a": "old", "b": "x"}, present: files{"a": "run", "b": "mine", "c": "mine"}},
			steps: "+a ~.",
		},
		"edited since": {
			merge:     merge{base: files{"a": "run"}, target: files{"a": "old"}, present: files{"a": "mine"}},
			conflicts: "a",
		},
		"edited since, forced": {
			merge: merge{base: files{"a": "run"}, target: files{"a": "old"}, present: files{"a": "mine"}, Options: force},
			steps: "+a ~.", conflicts: "a",
		},
		"deleted since": {
			merge:     merge{base: files{"a": "run"}, target: files{"a": "old"}, present: files{}},
			conflicts: "a",
		},
		"already taken back": {merge: merge{base: files{"a": "run"}, target: files{"a": "old"}, present: files{"a": "old"}}},
		"only touched by the run": {
			merge: merge{base: files{"a": "x @2"}, target: files{"a": "x @1"}, present: files{"a": "mine @3"}},
		},
		"a later file keeps the run's folder": {
			merge: merge{base: files{"d/a": "run"}, target: files{}, present: files{"d/a": "run", "d/b": "mine"}},
			steps: "-d/a ~d ~.",
		},
		"a later file in a folder that was a file": {
			merge:     merge{base: files{"d": "/"}, target: files{"d": "old"}, present: files{"d/b": "mine"}},
			conflicts: "d",
		},
		"a later file in a folder that was a file, forced": {
			merge: merge{base: files{"d": "/"}, target: files{"d": "old"}, present: files{"d/b": "mine"}, Options: force},
			steps: "-d/b -d +d ~.", conflicts: "d",
		},
		"a later file where a folder was": {
			merge:     merge{base: files{}, target: files{"d/a": "old"}, present: files{"d": "mine"}},
			conflicts: "d",
		},
		"a folder deleted since returns for what was in it": {
			merge: merge{base: files{"d": "/"}, target: files{"d/a": "old"}, present: files{}},
			steps: "+d +d/a ~d ~.",
		},
	})
}

func TestWhatIsLeftAlone(t *testing.T) {
	base, target := files{"a": "new", "d/b": "new", "d/c.log": "new"}, files{"a": "old", "d/b": "old", "e/f": "old", "e/g": "old"}
	checkPlans(t, map[string]planCase{
		"only a folder": {merge: merge{base: base, target: target, Options: Options{Only: policy.Patterns{"d"}}}, steps: "-d/c.log +d/b ~d ~."},
		"only a file, whose folder is gone": {
			merge: merge{base: base, target: target, Options: Options{Only: policy.Patterns{"e/f"}}},
			steps: "+e +e/f ~e ~.",
		},
		"excluded": {
			merge: merge{base: base, target: target, Options: Options{Exclude: policy.Patterns{"**/*.log", "e"}}},
			steps: "+a +d/b ~d ~.",
		},
		"omitted then or now": {
			merge: merge{base: files{"a": "?", "b": "x", "c": "?"}, target: files{"a": "x", "b": "?", "d": "?"}},
			left:  "a b c d",
		},
		"the folders above what is omitted": {
			merge: merge{base: files{"d/e/.env": "?", "d/f": "x"}, target: files{}},
			steps: "-d/f ~d ~.", left: "d/e/.env",
		},
		"even by force": {
			merge: merge{base: files{"d/.env": "?"}, target: files{"d": "x"}, Options: Options{Force: true}},
			left:  "d/.env d",
		},
	})
}

func TestResume(t *testing.T) {
	resume := Options{Resume: true}
	base, target := files{"a": "new", "d": "/ %755"}, files{"a": "old %644", "d": "/ %555"}
	checkPlans(t, map[string]planCase{
		"unlinked, and a folder with a borrowed mode": {merge: merge{base, target, files{"d": "/ %700"}, resume}, steps: "+a ~d ~."},
		"partly written":   {merge: merge{base, target, files{"a": "o %1400", "d": "/ %555"}, resume}, steps: "+a ~."},
		"without its mode": {merge: merge{base, target, files{"a": "old", "d": "/ %555"}, resume}, steps: "~a ~."},
		"edited meanwhile": {merge: merge{base, target, files{"a": "mine", "d": "/ %555"}, resume}, conflicts: "a"},
		"between removing one link and making another": {
			merge: merge{files{"a": "x =a", "b": "x =a"}, files{"a": "x =a", "c": "x =a"}, files{"a": "x"}, resume},
			steps: "c=a ~.",
		},
	})
}

func TestRetime(t *testing.T) {
	now := time.Unix(100, 500)
	target := files{"a.c": "old @2", "b.c": "old @1", "out": "old @3"}
	base := files{"a.c": "run @10", "b.c": "run @10", "out": "run @11"}
	later := func(path, value string) files {
		present := maps.Clone(base)
		present[path] = value
		return present
	}
	sources := policy.Patterns{"*.c"}
	for name, c := range map[string]struct {
		merge
		times   string
		retimed int
	}{
		"the whole tree keeps its times": {merge{base, target, nil, Options{}}, "a.c 2+0 b.c 1+0 out 3+0", 0},
		"an older file stays":            {merge{base, target, later("notes", "mine @9"), Options{}}, "a.c 2+0 b.c 1+0 out 3+0", 0},
		"an output stays":                {merge{base, target, nil, Options{Only: sources}}, "a.c 100+502 b.c 100+501", 2},
		"resumed after one was written":  {merge{base, target, later("a.c", "old @50"), Options{Only: sources, Resume: true}}, "a.c 100+502 b.c 100+501", 2},
		"an output may be excluded":      {merge{base, target, nil, Options{Exclude: policy.Patterns{"build"}}}, "a.c 100+502 b.c 100+501 out 100+503", 3},
		"a product keeps its time": {merge{files{"a.c": "run @10", "a.o": "run @11", "b.c": "x @1"}, files{"a.c": "old @2", "a.o": "old @3", "b.c": "x @1"},
			files{"a.c": "run @10", "a.o": "run @11", "b.c": "mine @12"}, Options{}}, "a.c 100+501 a.o 3+0", 1},
		"only git's files stay":           {merge{base, target, later(".git/index", "mine @12"), Options{}}, "a.c 2+0 b.c 1+0 out 3+0", 0},
		"same size and same whole second": {merge{files{"a.py": "run @100", "a.pyc": "x @100"}, files{"a.py": "old @2"}, nil, Options{Only: policy.Patterns{"*.py"}}}, "a.py 101+1", 1},
		"only Python needs that wait":     {merge{files{"a.c": "run @100", "a.o": "x @100"}, files{"a.c": "old @2"}, nil, Options{Only: sources}}, "a.c 100+501", 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.Now = now
			plan := c.plan(t)
			var times []string
			for _, s := range plan.Steps {
				if s.New.Is(tree.File) {
					times = append(times, fmt.Sprintf("%s %d+%d", s.Path, s.New.MTime.Sec, s.New.MTime.Nsec))
					if plan.NotBefore.Before(time.Unix(s.New.MTime.Sec, s.New.MTime.Nsec)) {
						t.Errorf("%s would be from the future", s.Path)
					}
				}
			}
			if got := strings.Join(times, " "); got != c.times || plan.Retimed != c.retimed {
				t.Errorf("got %q with %d retimed, want %q with %d", got, plan.Retimed, c.times, c.retimed)
			}
		})
	}
}

func TestAPlanResumesWithWhatItHadDecided(t *testing.T) {
	s, now := store{}, time.Unix(100, 0)
	base, target := files{"a.c": "run @10", "b.c": "run @10", "c.c": "run @10"}, files{"a.c": "old @1", "b.c": "old @1", "c.c": "old @1"}
	present := maps.Clone(base)
	present["built"] = "since @11"
	whole, err := New(s.load, s.build(base, "."), s.build(target, "."), s.build(present, "."), Options{Now: now})
	if err != nil {
		t.Fatal(err)
	}
	present["a.c"], present["c.c"] = "old @100", "mine @5"
	rest, err := whole.Resume(s.build(present, "."), now.Add(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	if rest.Retimed != 2 || !slices.Equal(rest.Conflicts, []string{"c.c"}) {
		t.Errorf("retimed %d, with conflicts %q", rest.Retimed, rest.Conflicts)
	}
}
