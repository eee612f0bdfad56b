//go:build linux

package e2e

import "testing"

// newMakeProject has built app from a.c and b.c, long ago.
func newMakeProject(t *testing.T) *world {
	w := newWorld(t)
	w.need("make")
	w.write("Makefile", "app: a.o b.o\n\tcat $^ > $@; chmod +x $@\n%.o: %.c\n\tcp $< $@\n")
	w.host("echo a0 > a.c; echo b0 > b.c; make; touch -d 2020-01-01 *.c; touch -d 2020-01-02 *.o; touch -d 2020-01-03 app").ok()
	return w
}

func TestMakeAfterAnUndo(t *testing.T) {
	const build = "make -s; cat app"
	t.Run("everything goes back", func(t *testing.T) {
		w := newMakeProject(t)
		w.gitInit()
		w.sh("echo a1 > a.c; make").ok()
		w.host("git status; git tag later").ok()
		w.redoubt("undo").ok().lacks("new time")
		w.host("make -q; find a.c -newermt 2021-01-01; cat app").ok().prints("a0\nb0\n")
	})
	t.Run("built since", func(t *testing.T) {
		w := newMakeProject(t)
		w.sh("echo a1 > a.c").ok()
		w.host(build).ok().prints("a1\nb0\n")
		w.redoubt("undo").ok().says("new time")
		w.host(build).ok().prints("a0\nb0\n")
	})
	t.Run("another source edited since", func(t *testing.T) {
		w := newMakeProject(t)
		w.sh("echo a1 > a.c; echo b1 > b.c; make").ok()
		w.write("b.c", "mine\n")
		w.redoubt("undo", "--exclude", "b.c").ok()
		w.host(build).ok().prints("a0\nmine\n")
	})
	t.Run("the run only built", func(t *testing.T) {
		w := newMakeProject(t)
		w.write("a.c", "a1\n")
		w.sh("make").ok()
		w.write("a.c", "a2\n")
		w.redoubt("undo").ok()
		w.host(build).ok().prints("a2\nb0\n")
	})
	t.Run("only the sources are restored", func(t *testing.T) {
		w := newMakeProject(t)
		id := w.checkpoint()
		w.sh("echo a1 > a.c; make").ok()
		w.redoubt("restore", id, "--path", "*.c").ok()
		w.host(build).ok().prints("a0\nb0\n")
	})
	t.Run("the products are excluded", func(t *testing.T) {
		w := newMakeProject(t)
		w.checkpointPolicy(`"exclude": ["*.o", "app"]`)
		w.sh("echo a1 > a.c; make").ok()
		w.redoubt("undo").ok()
		w.host(build).ok().prints("a0\nb0\n")
		w.redoubt("redo").ok()
		w.host(build).ok().prints("a1\nb0\n")
	})
}

// Python knows a source only by its size and whole second, and these versions differ in neither.
func TestPythonsBytecodeAfterAnUndo(t *testing.T) {
	w := newWorld(t)
	w.need("python3")
	const value = `python3 -c 'import m; print(m.v)'`
	w.write("m.py", "v = 0\n")
	id := w.checkpoint()
	w.sh("echo 'v = 1' > m.py").ok()
	w.host(value + "; test -d __pycache__").ok().prints("1\n")
	w.redoubt("undo").ok()
	w.host(value).ok().prints("0\n")
	w.redoubt("redo").ok()
	w.host(value).ok().prints("1\n")
	w.redoubt("restore", id, "--exclude", "__pycache__").ok()
	w.host(value).ok().prints("0\n")
}
