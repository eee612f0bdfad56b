// Package shell runs processes in the guest: it relays their streams, finds their
// whole trees, ends them on time, keeps their limits, and pauses them.
//
//	jobs := shell.New(box)
//	wire.RunCommand.Handle(table, jobs.Run)
//
//	p, err := jobs.Start(shell.Spec{Argv: argv, Stdio: fds, Extra: socket})
//	defer p.Close()
//	<-p.Done()
//
// It sees only processes of its own PID namespace: those of nested ones are forks'.
// The process that calls New must be process 1, and leave all reaping to it.
package shell
