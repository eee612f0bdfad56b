package driver

import "github.com/redoubt-sandbox/redoubt/internal/confine/view"

// Granter is a Guest that can be given more of the host's files while it runs. Its View stays as it was.
type Granter interface {
	Grant(view.Grant) error
}
