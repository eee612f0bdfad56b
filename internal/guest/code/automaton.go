package code

import (
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// Bounds on what an automaton remembers. Past them it starts afresh.
const (
	maxStates      = 2048
	maxWideEntries = 1 << 16
	maxThreads     = 1 << 20
)

// A state is named by where its row of the table starts. These two have none.
const (
	unknown int32 = 0
	matched int32 = -1
)

const (
	rowSize         = 256 // a byte's values; those beyond ASCII stay unknown
	lineStart       = int32(rowSize)
	lineEnd    rune = -1
	lineEndKey      = '\n' // its column, which no line needs
)

// automaton decides whether a line matches in one look at each byte, where
// package regexp follows every thread anew. It serves one goroutine.
type automaton struct {
	program *syntax.Prog
	// breathe is called between states' generations. Its error ends the match.
	breathe func() error

	table   []int32
	wide    map[[2]int32]int32 // by state and character
	states  []state
	known   map[string]int32
	threads int
	seen    []bool
}

// state is the threads that have consumed a character, and the sort of that character.
type state struct {
	threads []uint32
	last    rune // lineEnd at the start, and otherwise one that stands for words or for the rest
}

func newAutomaton(program *syntax.Prog, breathe func() error) *automaton {
	a := &automaton{program: program, breathe: breathe, seen: make([]bool, len(program.Inst))}
	a.reset()
	return a
}

func (a *automaton) reset() {
	a.table, a.states, a.threads = append(a.table[:0], make([]int32, rowSize)...), []state{{}}, 0
	a.wide, a.known = map[[2]int32]int32{}, map[string]int32{}
	a.name(state{last: lineEnd})
}

func (a *automaton) name(s state) int32 {
	key := []byte{byte(s.last)}
	for _, pc := range s.threads {
		key = binary.AppendUvarint(key, uint64(pc))
	}
	id, ok := a.known[string(key)]
	if !ok {
		id = int32(len(a.table))
		a.known[string(key)], a.states, a.threads = id, append(a.states, s), a.threads+len(s.threads)
		a.table = append(a.table, make([]int32, rowSize)...)
	}
	return id
}

// match returns the offset at which the first match in a line is complete, or -1.
func (a *automaton) match(line []byte) (end int, err error) {
	at, table := lineStart, a.table
	for i := 0; i < len(line); {
		next, size := table[int(at)+int(line[i])], 1
		if next <= unknown {
			if next == unknown {
				var r rune
				r, size = utf8.DecodeRune(line[i:])
				if next, err = a.learn(at, r); err != nil {
					return -1, err
				}
				table = a.table
			}
			if next == matched {
				return i, nil
			}
		}
		at, i = next, i+size
	}
	next := table[at+lineEndKey]
	if next == unknown {
		next, err = a.learn(at, lineEnd)
	}
	if next == matched {
		return len(line), err
	}
	return -1, err
}

// learn returns the state that follows a character, and remembers it.
func (a *automaton) learn(from int32, r rune) (to int32, err error) {
	if to := a.wide[[2]int32{from, r}]; to != unknown {
		return to, nil
	}
	current := a.states[from/rowSize]
	if len(a.states) >= maxStates || len(a.wide) >= maxWideEntries || a.threads >= maxThreads {
		a.reset()
		from, err = a.name(current), a.breathe()
	}
	to = matched
	if next, done := a.step(current, r); !done {
		to = a.name(next)
	}
	switch {
	case r == lineEnd:
		a.table[from+lineEndKey] = to
	case r < utf8.RuneSelf:
		a.table[from+r] = to
	default:
		a.wide[[2]int32{from, r}] = to
	}
	return to, err
}

// step advances each thread, and a new one, over a character. It reports whether one matched before it.
func (a *automaton) step(s state, r rune) (next state, done bool) {
	clear(a.seen)
	holds := syntax.EmptyOpContext(s.last, r)
	for stack := append(slices.Clone(s.threads), uint32(a.program.Start)); len(stack) > 0; {
		pc := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; a.seen[pc] {
			continue
		}
		a.seen[pc] = true
		switch inst := &a.program.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return next, true
		case syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Out, inst.Arg)
		case syntax.InstNop, syntax.InstCapture:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^holds == 0 {
				stack = append(stack, inst.Out)
			}
		default:
			if inst.MatchRune(r) {
				next.threads = append(next.threads, inst.Out)
			}
		}
	}
	slices.Sort(next.threads)
	if next.threads, next.last = slices.Compact(next.threads), ' '; syntax.IsWordChar(r) {
		next.last = 'a'
	}
	return next, false
}
