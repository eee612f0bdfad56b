package wire

// The guest's primitives for sessions' memory. A state is every session as it
// was at one instant, kept in parked processes under an id that the host chose.
var (
	// Park makes a state. It is called during a Pause, which no call on a session
	// begins in. The guest sends Started once the files can be scanned, and goes
	// on forking meanwhile. Wait for the result before changing any file.
	Park = Primitive[ParkParams, Parked]{"memory.park", Reads}
	// Resume makes the sessions what they were in a state, which stays. It is
	// called during a Pause, as early as can be, and may run beside a Park. The
	// guest sends Started once the new interpreters are ready; only then may files
	// change. The host sends End when the files are back, before the Pause ends.
	// Until then no session is touched, so to hang up calls it off. If there is
	// no such state, it fails with fault.NotFound and says why, before Started.
	Resume = Primitive[StateParams, Resumed]{"memory.resume", Runs}
	// DropStates ends the processes of some states. One that is gone is no error.
	DropStates = Primitive[DropParams, struct{}]{"memory.drop", Reads}
	// UnpinState puts a pinned state under the bounds, as the newest. One that is gone is no error.
	UnpinState = Primitive[StateParams, struct{}]{"memory.unpin", Reads}
	// SaveVariables sends a parked session's variables as Data, which only
	// LoadVariables can read. It holds up no session, and waits for a Pause to end.
	SaveVariables = Primitive[SaveVariablesParams, Carried]{"memory.save", Reads}
	// LoadVariables resets a session, and loads what the host sends as Data, until
	// End. It waits for a Pause to end.
	LoadVariables = Primitive[SessionParams, Carried]{"memory.load", Runs}
	// DescribeState describes the variables of a state or, with no id, of the
	// present. It alters no session, and waits for a Pause to end, but not for a cell.
	DescribeState = Primitive[StateParams, StateDescription]{"memory.describe", Reads}
)

// ParkParams names a new state.
type ParkParams struct {
	ID string `json:"id"`
	// Sessions, if there are any, are all that is parked, and all that Resume touches.
	Sessions []string `json:"sessions,omitempty"`
	// Pinned is for a state that will soon be dropped or unpinned. It is not evicted,
	// evicts no other, and outlasts a session that runs out of memory.
	Pinned bool `json:"pinned,omitempty"`
	// Auto says that nobody asked for it. Such states are evicted first, but for the newest few.
	Auto bool `json:"auto,omitempty"`
	// ProcessLimit is the sandbox's, if it has one. Parked processes take at most a quarter.
	ProcessLimit int `json:"process_limit,omitempty"`
}

// StateParams names a state.
type StateParams struct {
	ID string `json:"id,omitempty"`
}

// DropParams names states.
type DropParams struct {
	IDs []string `json:"ids"`
}

// Parked describes a new state.
type Parked struct {
	Sessions []SessionMemory `json:"sessions,omitempty"`
	// Evicted are the states that went, unasked, since the last Park.
	Evicted []Loss `json:"evicted,omitempty"`
}

// Resumed says what became of the sessions.
type Resumed struct {
	// Sessions are those of the state. One that is Missed was left as it is, and any other is closed.
	Sessions []SessionMemory `json:"sessions,omitempty"`
}

// SessionMemory says how much of a session was parked, or resumed.
type SessionMemory struct {
	Session string `json:"session"`
	// Missed, if none of it was, says why: for one, that it was busy.
	Missed string `json:"missed,omitempty"`
	// LeftBehind is what does not come along, such as "thread 'worker'".
	LeftBehind []string `json:"left_behind,omitempty"`
}

// Loss names a state or a variable that was not kept.
type Loss struct {
	Name string `json:"name"`
	Why  string `json:"why"`
}

// SaveVariablesParams names a session of a state.
type SaveVariablesParams struct {
	ID      string `json:"id"`
	Session string `json:"session"`
	// Cloudpickle is the source of that module, as for SetParams. Without it the
	// sandbox's own is used; with neither, cells' functions and classes are Lost.
	Cloudpickle string `json:"cloudpickle,omitempty"`
}

// Carried says how many variables were saved or loaded, and which were not.
type Carried struct {
	Variables int    `json:"variables"`
	Lost      []Loss `json:"lost,omitempty"`
}

// StateDescription is the result of DescribeState.
type StateDescription struct {
	Sessions []SessionDescription `json:"sessions,omitempty"`
}

// SessionDescription holds the variables that ListVariables would list.
type SessionDescription struct {
	Session string `json:"session"`
	// Missed, if they could not be described, says why.
	Missed    string          `json:"missed,omitempty"`
	Variables []Fingerprinted `json:"variables,omitempty"`
}

// Fingerprinted describes a variable so that it can be compared.
type Fingerprinted struct {
	Variable
	// Columns are the first of a data frame's; Shape counts them all.
	Columns []string `json:"columns,omitempty"`
	// Repr is that of a number, or of a short text or the like.
	Repr string `json:"repr,omitempty"`
	// Fingerprint is the same for equal contents. It is empty if they could not
	// be read in time, and then nothing is known.
	Fingerprint string `json:"fingerprint,omitempty"`
}
