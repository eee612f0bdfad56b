package options

import (
	"os"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// FromEnvironment is for a face with no policy options of its own. It describes a
// sandbox over a folder, with the policy file that REDOUBT_POLICY names, if it is set.
func FromEnvironment(workspace string) (o wire.Options, err error) {
	if file := os.Getenv("REDOUBT_POLICY"); file != "" {
		if file, err = filepath.Abs(file); err != nil {
			return o, err
		}
		o.Policy = new(wire.Text(file))
	}
	workspace, err = filepath.Abs(workspace)
	o.Workspace = wire.Text(workspace)
	return o, err
}
