// Package cgroup bounds the memory, CPU time and tasks of a sandbox's commands.
//
//	g := cgroup.New(limits, guestPID)
//	defer g.Close()
//	// Send g.Join to the guest. Between fork and exec, each command writes "0"
//	// to every one of those files.
//
// The guest itself stays outside the limits, so that a command which exhausts
// them cannot take the guest down with it.
//
// For a controller on cgroup v1, the group is a child of our own cgroup. On
// cgroup v2 a cgroup that holds processes cannot have limited children, so the
// group goes under the nearest ancestor that we may write, or failing that into
// a scope delegated by the user's systemd. Either way the commands leave our
// own cgroup, and take with them a copy of the tightest memory, swap, CPU and
// task limits that they leave behind.
//
// What is not covered:
//   - A copied limit is no longer shared: each sandbox gets the whole of it.
//   - Nothing else is copied: not cpusets, I/O limits, or the BPF programs behind
//     systemd's DeviceAllow= and IPAddressDeny=.
//   - A controller that had to be enabled in an ancestor stays enabled, since
//     others may have come to rely on it.
//   - An ordinary user on cgroup v1, or in most containers, gets nothing. The
//     Group says so, and the caller decides what follows.
package cgroup
