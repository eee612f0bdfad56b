// Redoubt runs commands in a sandbox that can be rewound. The same program is
// the command line and, started again by itself, the guest inside each sandbox.
//
// A sandbox has no cgroup files to read, and every start would pay for looking.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

import (
	"os"

	"github.com/redoubt-sandbox/redoubt/internal/compat"
	"github.com/redoubt-sandbox/redoubt/internal/guest"
)

func main() {
	guest.RunIfGuest()
	command := compat.Command()
	os.Exit(command(os.Args[1:]))
}
