package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

const corpusFiles = 50_000

// foldersByDepth adds up to 5,600.
var foldersByDepth = []int{20, 400, 1600, 2000, 1100, 480}

// File sizes are log-normal, as in source trees: half are under 3 kB, and one in
// a hundred is over 45 kB.
const medianSize, sizeSpread = 3000, 1.2

// corpus is a large tree of made-up source code, the same on every run.
type corpus struct {
	dir         string
	files, dirs []string
	bytes       int64
	*author
}

// largeTree returns the lab's corpus.
func (l *lab) largeTree() (*corpus, error) {
	if l.large != nil {
		return l.large, nil
	}
	c, err := plantCorpus(l.ctx, filepath.Join(l.user.home, "large"), corpusFiles)
	if err != nil {
		return nil, err
	}
	l.large = c
	l.report.note("The large tree has %d files of source-like text in %d folders, %s in all.", len(c.files), len(c.dirs), megabytes(c.bytes))
	return c, cmp.Or(l.user.own(c.dir), l.flush())
}

// plantCorpus writes one with that many files, and folders in proportion.
func plantCorpus(ctx context.Context, dir string, files int) (*corpus, error) {
	c := &corpus{dir: dir, author: newAuthor()}
	c.dirs = c.folders(files)
	for i := range files {
		folder := i // git would not record an empty one
		if i >= len(c.dirs) {
			folder = int(math.Pow(c.rng.Float64(), 2) * float64(len(c.dirs))) // a few are crowded
		}
		c.files = append(c.files, filepath.Join(c.dirs[folder], c.word()+strconv.Itoa(i)+".go"))
	}
	slices.Sort(c.files) // the order of a clone, which decides where the inodes lie
	var text []byte
	for _, name := range c.files {
		text = c.appendSource(text[:0], int(medianSize*math.Exp(sizeSpread*c.rng.NormFloat64())))
		path := filepath.Join(c.dir, name)
		if err := cmp.Or(ctx.Err(), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, text, 0o644)); err != nil {
			return nil, err
		}
		c.bytes += int64(len(text))
	}
	return c, nil
}

func (c *corpus) folders(files int) (all []string) {
	above := []string{""}
	for _, count := range foldersByDepth {
		level := make([]string, max(1, count*files/corpusFiles))
		for i := range level {
			level[i] = filepath.Join(above[c.rng.IntN(len(above))], c.word()+strconv.Itoa(i))
		}
		all, above = append(all, level...), level
	}
	c.rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// editOne adds a few lines to a file, and returns its name.
func (c *corpus) editOne() (string, error) {
	name := c.files[c.rng.IntN(len(c.files))]
	f, err := os.OpenFile(filepath.Join(c.dir, name), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return "", err
	}
	n, err := f.Write(c.appendSource(nil, 100))
	c.bytes += int64(n)
	return name, cmp.Or(err, f.Close())
}

// author writes text that compresses about as source code does: its lines have a
// few shapes, and each file has its own names, drawn from a skewed vocabulary.
type author struct {
	rng   *rand.Rand
	rank  *rand.Zipf
	words []string
}

// In a shape, N stands for a name, W for a word and D for a number.
var shapes = []string{
	"func (N *N) N(ctx context.Context, N string) error {\n",
	"\tN, err := N.N(ctx, N)\n\tif err != nil {\n\t\treturn fmt.Errorf(\"W W: %w\", err)\n\t}\n",
	"\tfor _, N := range N.N {\n\t\tN = append(N, N)\n\t}\n",
	"\tif len(N) > D && N != nil {\n\t\treturn N\n\t}\n",
	"\t// W the W of a W, unless W is W.\n",
	"\tN.N = N(N, D)\n",
	"\treturn nil\n}\n\n",
}

func newAuthor() *author {
	a := &author{rng: rand.New(rand.NewPCG(1, 2)), words: make([]string, 5000)}
	a.rank = rand.NewZipf(a.rng, 1.1, 4, uint64(len(a.words)-1))
	const consonants, vowels = "bcdfghklmnprstvw", "aeiou"
	for i := range a.words {
		for range 2 + a.rng.IntN(2) {
			a.words[i] += fmt.Sprintf("%c%c", consonants[a.rng.IntN(len(consonants))], vowels[a.rng.IntN(len(vowels))])
		}
	}
	return a
}

func (a *author) word() string { return a.words[a.rank.Uint64()] }

// appendSource appends whole lines until text has size bytes.
func (a *author) appendSource(text []byte, size int) []byte {
	names := make([]string, 8+size/400)
	for i := range names {
		names[i] = a.word() + "_" + a.word()
	}
	for len(text) < size {
		for _, c := range []byte(shapes[a.rng.IntN(len(shapes))]) {
			switch c {
			case 'N':
				text = append(text, names[a.rng.IntN(len(names))]...)
			case 'W':
				text = append(text, a.word()...)
			case 'D':
				text = strconv.AppendInt(text, a.rng.Int64N(1000), 10)
			default:
				text = append(text, c)
			}
		}
	}
	return text
}
