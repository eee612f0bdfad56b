// Bench measures Redoubt beside its peers, and prints a Markdown report:
//
//	go run ./bench -redoubt bin/redoubt [-only start,network,edit,first,chunk,http,gateway_memory,events,inspector]
//
// It drives the real programs from outside, in scratch folders, and checks that
// each did its work. Started by root, it measures as an ordinary user. A missed
// target is reported, and is not an error.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// benchmark is one of the cases that -only selects.
type benchmark struct {
	name  string
	title string   // of the section of the table that it begins, if it does
	needs []string // programs
	run   func(*lab) error
}

// The start is measured first, before the others give the disk work to do.
var benchmarks = []benchmark{
	{"start", "Starting a command", []string{"git", "bwrap", "node", "socat", "rg"}, (*lab).start},
	{"network", "The network", []string{"bwrap", "node", "socat", "rg", "curl", "unshare", "nsenter"}, (*lab).network},
	{"edit", "Checkpoints from the command line", []string{"git"}, (*lab).edit},
	{"first", "", []string{"git"}, (*lab).first},
	{"chunk", "", nil, (*lab).chunk},
	{"http", "The gateway", nil, (*lab).http},
	{"gateway_memory", "", nil, (*lab).gatewayMemory},
	{"events", "", nil, (*lab).events},
	{"inspector", "", nil, (*lab).inspector},
	{"kubernetes", "Kubernetes and Docker", []string{"kubectl"}, (*lab).kubernetes},
	{"docker", "", []string{"docker"}, (*lab).docker},
}

type options struct {
	redoubt, dir, cache, only, plant string
	files                            int
}

func main() {
	testnet.Keep()
	var o options
	flag.StringVar(&o.redoubt, "redoubt", "bin/redoubt", "the `program` to measure")
	flag.StringVar(&o.only, "only", "start,network,edit,first,chunk,http,gateway_memory,events,inspector", "the `cases` to run")
	// /tmp is often in memory, where a flush is free and no project lives.
	flag.StringVar(&o.dir, "dir", "/var/tmp", "a `folder` on the disk to measure, with 4 GB free")
	flag.StringVar(&o.cache, "cache", ".cache", "the `folder` in which to install srt")
	flag.StringVar(&o.plant, "plant", "", "only write the large tree in this `folder`, for the SDK's benchmarks")
	flag.IntVar(&o.files, "files", corpusFiles, "the `number` of files for -plant")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options) (err error) {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; select cases with -only", flag.Arg(0))
	}
	if o.plant != "" {
		_, err := plantCorpus(context.Background(), o.plant, o.files)
		return err
	}
	selected, err := selectBenchmarks(o.only)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := newLab(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.remove()) }()

	if err := l.equip(selected); err != nil {
		return err
	}
	for _, b := range selected {
		if progress("%s", b.name); b.title != "" {
			l.report.section(b.title)
		}
		if err := b.run(l); err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
	}
	_, err = fmt.Print(l.report.markdown(l.machine()))
	return err
}

func selectBenchmarks(only string) ([]benchmark, error) {
	names := strings.Split(only, ",")
	for _, name := range names {
		if !slices.ContainsFunc(benchmarks, func(b benchmark) bool { return b.name == name }) {
			return nil, fmt.Errorf("unknown case %q; there are start, network, edit, first, chunk, http, gateway_memory, events, inspector and, under .ci/box, docker and kubernetes", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool { return !slices.Contains(names, b.name) }), nil
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...) }
