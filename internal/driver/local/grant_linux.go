package local

import (
	"fmt"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Grant implements driver.Granter.
func (g *guest) Grant(grant view.Grant) error {
	// A live fork shares its root folder with its parent.
	if g.kin == nil || g.parent != nil || g.Outdated() {
		return fault.New(fault.Unsupported, "this sandbox takes no grant while it runs").WithHint("name the path as it is created")
	}
	addition, err := g.view.Admit(grant)
	if err != nil || addition.Mount.Path == "" && len(addition.Links) == 0 {
		return err
	}
	if err := g.kin.Grant(addition); err != nil {
		return fmt.Errorf("mount %s: %w", grant.Path, err)
	}
	return nil
}
