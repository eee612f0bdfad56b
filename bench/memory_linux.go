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
		if guest == "" {
			guest = childOf(host)
		} else {
			p.guest = max(p.guest, highWater(guest))
		}
	}
}

func status(pid, name string) string { return field(readText("/proc/"+pid+"/status"), name) }

// highWater returns zero for a process that has ended.
func highWater(pid string) int64 {
	kilobytes, _ := strconv.ParseInt(strings.TrimSuffix(status(pid, "VmHWM"), " kB"), 10, 64)
	return kilobytes << 10
}

func childOf(parent string) string {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if _, err := strconv.Atoi(e.Name()); err == nil && status(e.Name(), "PPid") == parent {
			return e.Name()
		}
	}
	return ""
}
