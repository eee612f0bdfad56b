package driver

import (
	"cmp"
	"math"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// landlockLimit names the variable that makes a sandbox use an older Landlock,
// and so the protections of an older kernel.
const landlockLimit = "REDOUBT_LANDLOCK_ABI"

// LandlockLimit returns the newest version that the sandbox may use.
func (s Spec) LandlockLimit() (int, error) {
	limit, err := strconv.Atoi(cmp.Or(s.Host.Env[landlockLimit], strconv.Itoa(math.MaxInt)))
	if err != nil {
		return 0, fault.New(fault.Invalid, "%s is not a number", landlockLimit).WithHint("unset it")
	}
	return limit, nil
}
