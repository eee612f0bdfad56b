// Package engine is the one path of every call: validate, record, checkpoint,
// call, verify, recover, record. Faces such as the CLI only translate to it.
//
//	e := engine.New(engine.Config{StateDir: dir, Driver: local.Driver{}, Host: host})
//	defer e.Close()
//	result, err := e.Run(ctx, p, engine.Command{Argv: []string{"make"}})
//	outcome, err := e.Undo(ctx, p, engine.RewindOptions{})
//
// Or, for many calls on one sandbox, each a row of Primitives:
//
//	s, err := e.Open(ctx, p, engine.OpenOptions{})
//	defer s.Close()
//	result, err := s.Call(ctx, "shell.exec", params, engine.Streams{})
//
// Any number of engines, in any number of processes, may share a state folder.
//
// Three types carry the rest. An [Engine] is a state folder. A sandbox is a running guest
// with its policy, which a run has for one command. A [Sandbox] is a lasting one, built around that.
//
// A file's name begins with its subject:
//
//	run        one command between two checkpoints
//	history    a workspace's changes and checkpoints: recovery, retention, diffs and alarms
//	rewind     undo, redo, restore and merge, as one three-way merge
//	lasting    opening and closing a Sandbox
//	call       the table of primitives, and the path of a call on a Sandbox
//	state      a Sandbox's checkpoints of files, memory and packages
//	check      checks, attempts and atomic cells, and the way back from them
//	fork       forks, their family and its layers
//	kept       a Sandbox that outlives its host
//	onlooker   what another process can see of work in progress, and ask of it
//	container  what Docker and Kubernetes add: marks, mending, and workspaces that are apart
//	network    the proxy's rules, secrets, ports and log
package engine
