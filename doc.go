// Package redoubt runs commands and Python code in a sandbox that can be rewound.
//
//	sb, err := redoubt.Open(ctx, redoubt.Options{Workspace: "."})
//	if err != nil {
//		return err
//	}
//	defer sb.Close()
//	before, err := sb.Checkpoint(ctx, "before")
//	result, err := sb.Run(ctx, redoubt.Shell("make test"))
//	_, err = sb.Restore(ctx, before.ID, nil)
//
// The sandbox is the work of the redoubt program, which Open starts as a child.
// There is no server, and the sandbox ends with this process, however that ends.
//
// [Connect] reaches a gateway instead. Its sandboxes do all the same things, and
// one that has a name outlives this process.
//
// Every type here is safe for concurrent use, and calls run side by side. A call
// is interrupted when its context ends. A failure is an [*Error]; a command that
// exits with a bad status, or a cell that raises, is a result and not a failure.
//
// Output, names and messages come from the sandbox as they are. Escape them
// before they reach a terminal or a page.
//
// The package builds on any Unix, and sandboxes run on Linux.
package redoubt
