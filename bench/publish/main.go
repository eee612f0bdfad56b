// Publish gathers what the benchmarks printed into the manual's table, and draws its chart:
//
//	go run ./bench/publish docs REPORT...
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	page  = "performance.md"
	image = "performance.svg"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "publish:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("name the manual's folder, and then the reports")
	}
	var rows []row
	for _, report := range args[1:] {
		text, err := os.ReadFile(report)
		if err != nil {
			return err
		}
		found := parseTable(string(text))
		if len(found) == 0 {
			return fmt.Errorf("%s has no figures; run its benchmark again", report)
		}
		rows = append(rows, found...)
	}
	name := filepath.Join(args[0], page)
	old, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	before, rest, found := bytes.Cut(old, []byte(header))
	if !found {
		return fmt.Errorf("%s has no table that begins with %q", name, header)
	}
	_, after, _ := bytes.Cut(rest, []byte("\n\n"))
	return errors.Join(
		os.WriteFile(name, fmt.Appendf(nil, "%s%s\n%s", before, formatTable(rows), after), 0o644),
		os.WriteFile(filepath.Join(args[0], image), []byte(drawChart(rows)), 0o644),
	)
}
