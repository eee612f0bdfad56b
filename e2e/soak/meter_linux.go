package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

const mebibyte = 1 << 20

// meter holds what is in use against limits. Those for the work stop what grows without
// end. Those for the rest afterwards are tight, and catch one leak for each sandbox or kill.
type meter struct {
	*soak
	cgroups map[string]bool // that were ever the soak's
	guests  map[int]bool    // at the last look; a newer one may still have the machine's mounts
	// These are of the first gateway, before any work.
	descriptors, goroutines, mounts int64
}

func newMeter(s *soak) (m *meter, err error) {
	m = &meter{soak: s, cgroups: map[string]bool{}}
	m.descriptors, m.mounts = m.host().descriptors(), m.host().mounts()
	m.goroutines, err = s.gateway.metric("go_goroutines")
	return m, err
}

func (m *meter) host() process { return process{PID: int(m.gateway.pid.Load())} }

func (m *meter) watch(working context.Context) {
	r := m.random(4 << 32)
	for told := time.Now(); pause(working, r, 4*time.Second); {
		if m.sample(); time.Since(told) > time.Minute {
			told = time.Now()
			m.report.progress()
		}
	}
}

func (m *meter) sample() {
	all, n, bound := ours(), int64(len(m.slots)), m.report.bound
	var memory int64
	guests := map[int]bool{}
	for _, p := range all {
		memory += procfs.Share(p.PID)
		if p.isGuest() {
			bound("descriptors of one guest", p.descriptors(), 100)
			bound("MiB of one guest", procfs.Anonymous(p.PID)/mebibyte, 64)
			if guests[p.PID] = true; m.guests[p.PID] {
				bound("mounts of one guest", p.mounts(), m.mounts+120)
			}
		} else if p.isInterpreter() {
			bound("descriptors of one interpreter", p.descriptors(), 24)
		}
	}
	m.guests = guests
	began := time.Now()
	if used, _ := m.disk.space(); !m.disk.full.since(began) {
		bound("MiB of the disk", used/mebibyte, diskSize(m.options)/mebibyte*3/4)
	}
	bound("processes", int64(len(all)), 40+10*n)
	bound("MiB of all processes", memory/mebibyte, 200+25*n)
	bound("descriptors of the gateway", m.host().descriptors(), 60+20*n)
	bound("MiB of the gateway", procfs.Anonymous(m.host().PID)/mebibyte, 150+3*n)
	bound("mounts added beside the gateway", process{PID: os.Getpid()}.mounts()-m.mounts, 0)
	bound("cgroups", m.countCgroups(all), 10+2*n)
	bound("MiB of the store", size(m.disk.state("store"))/mebibyte, 30+2*n)
	bound("MiB of the write-ahead log", size(m.disk.state("redoubt.db-wal"))/mebibyte, 64)
}

// countCgroups goes by the process id in a cgroup's name, which is its owner's.
func (m *meter) countCgroups(all []process) (n int64) {
	owners := map[int]bool{}
	for _, p := range all {
		owners[p.PID] = true
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		var owner int
		if err != nil || !entry.IsDir() {
			return nil // they come and go
		} else if _, err := fmt.Sscanf(entry.Name(), "redoubt-%d-", &owner); err != nil {
			return nil
		}
		if owners[owner] || m.cgroups[path] {
			m.cgroups[path] = true
			n++
		}
		return fs.SkipDir
	})
	return n
}

func size(path string) (bytes int64) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // they come and go
		} else if info, err := entry.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return bytes
}

// checkRest looks for what is left with no sandbox, no client and no checkpoint.
func (m *meter) checkRest() {
	if left, err := m.client.List(context.Background()); err != nil || len(left) > 0 {
		m.report.fail("these sandboxes are left: %+v, %v", left, err)
	}
	_ = m.client.Close() // it only lets go
	const slack = 10     // a gateway keeps up to three more connections to the database, of three files each
	var goroutines int64
	var err error
	for range 30 {
		goroutines, err = m.gateway.metric("go_goroutines")
		if len(ours()) == 1 && goroutines <= m.goroutines+slack && m.host().descriptors() <= m.descriptors+slack {
			break
		}
		time.Sleep(time.Second)
	}
	if err != nil {
		m.report.fail("the gateway's metrics: %v", err)
	}
	all, bound := ours(), m.report.bound
	for _, p := range all {
		m.report.trace("process %d is left: %q", p.PID, p.read("cmdline"))
	}
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.host().PID))
	for _, link := range open {
		target, _ := os.Readlink(link)
		m.report.trace("the gateway has %s open", target)
	}
	bound("at rest: processes", int64(len(all)), 1)
	bound("at rest: cgroups", m.countCgroups(all), 0)
	bound("at rest: descriptors of the gateway", m.host().descriptors(), m.descriptors+slack)
	bound("at rest: goroutines of the gateway", goroutines, m.goroutines+slack)
	bound("at rest: KiB of packs", size(m.disk.state("store", "packs"))>>10, 64)
	used, _ := m.disk.space()
	bound("at rest: KiB of deleted files that are held open", max(0, used-size(m.disk.root))>>10, 64)
	var left []string
	for _, pattern := range []string{"sandboxes/*", "scratch/*", "packages/sandboxes/*", "fleet/*.json", "fleet/gateways/*"} {
		found, _ := filepath.Glob(m.disk.state(pattern)) // the patterns are sound
		left = append(left, found...)
	}
	m.report.trace("left in the state folder: %q", left)
	bound("at rest: folders of sandboxes and gateways", int64(len(left)), 1)
	locks, _ := filepath.Glob(m.disk.state("locks/*"))
	caches, _ := filepath.Glob(m.disk.state("store/caches/*"))
	m.report.trace("locks and caches: %q %q", locks, caches)
	bound("at rest: lock files and stat caches", int64(len(locks)+len(caches)), 2*int64(len(m.slots)+1))
	bound("at rest: bytes of database for each event", size(m.disk.state("redoubt.db"))/int64(max(m.report.counts["events in the log"], 1)), 4096)
}
