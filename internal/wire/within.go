package wire

// Within is the part of their parameters that the primitives with paths share.
type Within struct {
	WorkspaceOnly bool `json:"workspace_only,omitempty" jsonschema:"Refuse a path that has a .. in it or leads out of the workspace. Over HTTP it is true unless it is given."`
}
