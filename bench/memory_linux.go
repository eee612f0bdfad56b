package main

import (
	"os"
	"strconv"
	"strings"
	"time"
)

const sampleEvery = 5 * time.Millisecond

// peaks is the most memory that Redoubt's two processes each had resident.
type peaks struct{ host, guest int64 }

func (p peaks) total() int64 { return p.host + p.guest }

// watch follows the kernel's high-water marks of a process and of its child. The
// host does not wait for the guest, so its resource usage would leave that out.
func (p *peaks) watch(pid int, ended <-chan struct{}) {
	host, guest := strconv.Itoa(pid), ""
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ended:
			return
		case <-ticker.C:
		}
		p.host = max(p.host, highWater(host))
		if guest != "" {
			p.guest = max(p.guest, highWater(guest))
		} else if children := childrenOf(host); len(children) > 0 {
			guest = children[0]
		}
	}
}

func status(pid, name string) string { return field(readText("/proc/"+pid+"/status"), name) }

// highWater returns zero for a process that has ended.
func highWater(pid string) int64 { return kilobytes(status(pid, "VmHWM")) }

// kilobytes returns a size from /proc in bytes.
func kilobytes(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	return n << 10
}

func childrenOf(parent string) (children []string) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err == nil && status(e.Name(), "PPid") == parent {
			children = append(children, e.Name())
		}
	}
	return children
}
