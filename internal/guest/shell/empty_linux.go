package shell

// Empty reports whether there is no process at all: none that is parked, and none of a fork's.
func (s *Shell) Empty() bool { return sandboxIsEmpty() }
