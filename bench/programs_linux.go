package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	srtPackage = "@anthropic-ai/sandbox-runtime"
	srtVersion = "0.0.78"
)

// packages has the Debian package of each program whose name is another.
var packages = map[string]string{"bwrap": "bubblewrap", "node": "nodejs", "rg": "ripgrep", "unshare": "util-linux", "nsenter": "util-linux"}

// equip puts every program that the benchmarks need in the lab's bin folder,
// so that a missing one is reported before anything is measured.
func (l *lab) equip(selected []benchmark) error {
	if err := os.Mkdir(filepath.Join(l.dir, "bin"), 0o755); err != nil {
		return err
	}
	if err := cmp.Or(l.copyProgram(l.redoubt, "redoubt"), l.copyProgram(filepath.Join(filepath.Dir(l.redoubt), "redoubtd"), "redoubtd")); err != nil {
		return fmt.Errorf("%w; build it with make build", err)
	}
	var needs []string
	for _, b := range selected {
		needs = append(needs, b.needs...)
	}
	slices.Sort(needs)
	for _, name := range slices.Compact(needs) {
		if err := l.provide(name); err != nil {
			return err
		}
	}
	for _, name := range []string{"redoubt", "bwrap", "git", "node"} {
		if name != "redoubt" && !slices.Contains(needs, name) {
			continue
		}
		out, _, err := l.user.in(l.user.home, "").run(name, "--version")
		if err != nil {
			return err
		}
		if name == "node" {
			out = "srt " + srtVersion + " on Node.js " + out
		}
		l.versions = append(l.versions, strings.Replace(out, " version ", " ", 1))
	}
	if slices.Contains(needs, "node") {
		return l.provideSrt()
	}
	return nil
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH; install it (on Debian and Ubuntu: apt install %s), or leave out its case with -only",
			name, cmp.Or(packages[name], name))
	}
	return filepath.Abs(path)
}

func (l *lab) provide(name string) error {
	path, err := findProgram(name)
	if err != nil {
		return err
	}
	// Root's own programs may be where no other user can run them.
	if l.user.as != nil && !slices.Contains(filepath.SplitList(systemPath), filepath.Dir(path)) {
		return l.copyProgram(path, name)
	}
	return os.Symlink(path, filepath.Join(l.dir, "bin", name))
}

func (l *lab) copyProgram(path, name string) error {
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.dir, "bin", name), program, 0o755)
}

// provideSrt installs srt in the cache if it is not there, and copies it to the lab.
func (l *lab) provideSrt() error {
	const script = "node_modules/" + srtPackage + "/dist/cli.js"
	installed := filepath.Join(l.cache, "srt-"+srtVersion)
	// npm links the command last, so an install that was cut off lacks it.
	if _, err := os.Stat(filepath.Join(installed, "node_modules/.bin/srt")); err != nil {
		npm, err := findProgram("npm")
		if err != nil {
			return err
		}
		progress("installing srt %s in %s", srtVersion, installed)
		install := exec.CommandContext(l.ctx, npm, "install", "--prefix", installed,
			"--ignore-scripts", "--no-audit", "--no-fund", srtPackage+"@"+srtVersion)
		if out, err := install.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", install, err, out)
		}
	}
	copied := filepath.Join(l.dir, "srt")
	if err := os.CopyFS(copied, os.DirFS(installed)); err != nil {
		return err
	}
	return os.Symlink(filepath.Join(copied, script), filepath.Join(l.dir, "bin", "srt"))
}
