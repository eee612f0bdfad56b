package wire

// Install adds packages to a lasting sandbox. The engine serves it, not the guest.
var Install = Primitive[InstallParams, InstallResult]{"python.install", Runs}

// InstallParams names the packages to add to a lasting sandbox.
type InstallParams struct {
	Requirements []string `json:"requirements"`
	// Timeout is in seconds: 0 for none, and ten minutes if it is left out.
	Timeout *float64 `json:"timeout_s,omitempty"`
	Stream  bool     `json:"stream,omitempty"`
}

// InstallResult says what an install added.
type InstallResult struct {
	// Installed leaves out what the interpreter already had.
	Installed []Package `json:"installed"`
	Installer string    `json:"installer"` // "uv" or "pip"
	Output    string    `json:"output"`
}

// Package is an installed distribution. Its name is normalised: lower case, with dashes.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}
