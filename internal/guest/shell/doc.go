// Package shell runs commands in the guest: it relays their streams, finds their
// whole process trees, and ends them on time.
//
//	jobs := shell.New(box)
//	wire.Exec.Handle(table, jobs.Exec)
//
// The process that calls New must be process 1, and leave all reaping to it.
package shell
