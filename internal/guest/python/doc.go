// Package python keeps named Python interpreters alive in the guest.
//
//	sessions := python.New(jobs)
//	wire.RunCell.Handle(table, sessions.Run)
//
// Each runs the kernel in the folder of that name, which is sent to it over a
// socket and so never lies in a file. Requests and replies use that socket too.
// Output does not: the guest reads it from the interpreter's descriptors 1 and 2.
//
// For a checkpoint an interpreter forks, and the copy parks: it lets go of all
// that it had open, and sleeps. To resume, that copy forks, and its child wakes.
//
// A cell can alter its kernel at will, so nothing that a kernel sends is
// believed beyond its own session's results, and all of it is bounded.
package python
