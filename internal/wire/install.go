package wire

// Install adds packages to a lasting sandbox. The engine serves it, not the guest.
var Install = Primitive[InstallParams, InstallResult]{"python.install", Runs}

// InstallParams names the packages to add to a lasting sandbox.
type InstallParams struct {
	Requirements []string `json:"requirements" jsonschema:"Packages as pip takes them, such as pandas>=2."`
	Timeout      *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds that it may take; 0 for no limit. By default 600."`
	Stream       bool     `json:"stream,omitempty" jsonschema:"Send the installer's output as it comes."`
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
