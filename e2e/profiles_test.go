//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// mockAgent does what the real ones do to their home, with a file from beside its program.
const mockAgent = `#!/bin/sh -e
test -t 0
cat "$(dirname "$(readlink -f "$0")")/../banner"
echo "login=$(cat ~/$1) settings=$(cat ~/$2) key=$(printenv $3)."
read -r answer
for file in $1 $2; do printf %s "$answer" > ~/$file.tmp; mv ~/$file.tmp ~/$file; done
test ! -e ~/$4
`

func TestProfilesRunAnAgentFromTheHome(t *testing.T) {
	for _, agent := range []struct{ name, program, link, login, settings, variable, private, host string }{
		{"aider", ".local/share/uv/tools/aider-chat/bin/aider", ".local/bin", ".aider/oauth-keys.env", ".aider.conf.yml", "OPENAI_API_KEY", ".env", "openrouter.ai"},
		{"claude", ".npm-global/lib/node_modules/claude/bin/cli", ".npm-global/bin", ".claude/.credentials.json", ".claude/settings.json", "ANTHROPIC_API_KEY", ".claude/history.jsonl", "api.anthropic.com"},
		{"codex", ".codex/packages/standalone/current/bin/codex", ".local/bin", ".codex/auth.json", ".codex/config.toml", "CODEX_API_KEY", ".codex/history.jsonl", "chatgpt.com"},
	} {
		t.Run(agent.name, func(t *testing.T) {
			w := newWorld(t)
			// With nothing installed or set, there is nothing to complain of.
			w.sh("true", "--profile", agent.name).ok().lacks("matches nothing", "not set")
			w.redoubt("policy", "--profile", agent.name).ok().shows(agent.host+":443", agent.variable)

			w.write("~/"+agent.program, mockAgent)
			w.write("~/"+filepath.Dir(agent.program)+"/../banner", "mock agent\n")
			expect.OK(t, os.MkdirAll(w.path("~/"+agent.link), 0o755))
			expect.OK(t, os.Symlink(w.path("~/"+agent.program), w.path("~/"+agent.link+"/"+agent.name)))
			w.env[1] += ":" + w.path("~/"+agent.link)
			for _, name := range []string{agent.login, agent.settings, agent.private} {
				w.write("~/"+name, "mine")
			}
			run := "redoubt run --profile " + agent.name + " -- " + agent.name + " " + agent.login + " " + agent.settings + " " + agent.variable + " " + agent.private + "; echo status $?\n"
			s := w.openTerminal()
			s.send(run).expect("mock agent", "login=mine settings=mine key=.").send("fresh\n").expect("status 0")
			w.wantFile("~/"+agent.login, "mine")

			// What it saved outlasts the older copy, but not a later login outside.
			w.write("~/"+agent.settings, "edited")
			later := time.Now().Add(time.Minute)
			expect.OK(t, os.Chtimes(w.path("~/"+agent.settings), later, later))
			s.send(agent.variable + "=dummy-0123456789-0123456789 " + run).expect("login=fresh settings=edited key=redoubt").send("x\n").expect("status 0")
		})
	}
}
