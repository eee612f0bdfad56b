package shell

import "slices"

// JobOf returns the job that a process is part of, or 0.
func (s *Shell) JobOf(pid int) int64 {
	s.jobs.mu.Lock()
	all := slices.Clone(s.jobs.all)
	s.jobs.mu.Unlock()
	for _, j := range all {
		if j.running() && len(j.tree.among([]int{pid})) > 0 {
			return j.id
		}
	}
	return 0
}
