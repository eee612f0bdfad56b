package cli

import (
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// Large makes a command that only redoubtd has the code for.
type Large func(Invocation) *cobra.Command

// Drivers makes the container drivers, by name, given the path of their guest's program.
type Drivers func(program string) map[string]driver.Containers

// needsLarge reports whether a command would start a container, which this program cannot.
func (a *app) needsLarge(cmd *cobra.Command, c policy.Container) bool {
	return a.drivers == nil && c.Used() && cmd.Flags().Lookup("driver") != nil
}

func (a *app) becomeLarge() error {
	a.status = BecomeLarge()
	return nil
}

// large returns redoubtd's commands: those that were given, and for the others one that runs it.
func (a *app) large(given []Large) (commands []*cobra.Command) {
	for _, build := range given {
		commands = append(commands, build(Invocation{a}))
	}
	for _, known := range []struct{ name, short string }{
		{"serve", "Run the gateway, through which programs own many sandboxes"},
		{"sandbox", "Make and use named sandboxes, which outlast a command"},
		{"replay", "Run recorded steps again in a fork, and find the first that differs"},
		{"mcp", "Give an MCP client a sandbox"},
		{"ui", "Open the inspector: what was run, what it changed, and the way back"},
	} {
		i := slices.IndexFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == known.name })
		if i >= 0 {
			commands[i].Short = known.short
		} else if given == nil {
			commands = append(commands, &cobra.Command{
				Use: known.name, Short: known.short, DisableFlagParsing: true,
				Run: func(*cobra.Command, []string) { a.status = BecomeLarge() },
			})
		}
	}
	return commands
}

// isForLarge reports whether the arguments run one of those commands, or ask for its help or completions.
func isForLarge(commands []*cobra.Command, args []string) bool {
	if len(args) > 1 && (args[0] == "help" || len(args) > 2 && (args[0] == cobra.ShellCompRequestCmd || args[0] == cobra.ShellCompNoDescRequestCmd)) {
		args = args[1:]
	}
	return len(args) > 0 && slices.ContainsFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == args[0] })
}

// BecomeLarge replaces this process with redoubtd, under the same name and arguments.
// It returns an exit status only if it cannot.
func BecomeLarge() int {
	path, err := programs.Find(programs.Large)
	if err == nil {
		err = fault.New(fault.NotRunnable, "cannot start %s: %w", path, syscall.Exec(path, os.Args, os.Environ())).WithHint("install Redoubt again")
	}
	complain(err)
	return exitRefused
}

// MainAs is Main for the command line of another tool, which exits with 1 on any failure of its own. Only redoubtd has drivers.
func MainAs(build Large, drivers Drivers, args []string) int {
	a := &app{env: policy.ParseEnviron(os.Environ()), drivers: drivers}
	return a.execute(build(Invocation{a}), args, func(error) int { return exitProblems })
}
