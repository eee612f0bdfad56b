package policy

import (
	"path"
	"strings"
)

// SystemFolders are readable in every sandbox, where they exist.
func SystemFolders() []string {
	return []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt",
		"/nix/store", "/nix/var/nix/profiles", "/run/current-system", "/gnu/store",
		"/var/cache/fontconfig", "/var/lib/ca-certificates",
		"/sys/devices/system", "/sys/kernel/mm/transparent_hugepage",
	}
}

// SystemSecrets are hidden whoever starts the sandbox. For root, so is the rest
// of what other users cannot read in /etc.
func SystemSecrets() []string {
	return []string{"/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/etc/krb5.keytab"}
}

// HomeSecrets are the credentials under the user's home. No grant reveals them.
func HomeSecrets() []string {
	return strings.Fields(`
		.ssh .gnupg .pki .password-store .secrets .credentials .private .Xauthority
		.aws .azure .gcloud .oci .kube .docker .helm .vault-token .terraform.d/credentials.tfrc.json
		.netrc .git-credentials .pgpass .my.cnf .npmrc .yarnrc .yarnrc.yml .pypirc .env
		.gem/credentials .cargo/credentials .cargo/credentials.toml .composer/auth.json
		.m2/settings.xml .gradle/gradle.properties .cache/huggingface/token
		.claude/.credentials.json .claude.json .codex/auth.json .aider/oauth-keys.env
		.local/share/keyrings .local/share/kwalletd .local/share/fish/fish_history
		.config/gcloud .config/gh .config/glab-cli .config/hub .config/op .config/keybase
		.config/netlify .config/heroku .config/doctl .config/rclone .config/sops
		.config/git/credentials .config/containers/auth.json .config/github-copilot
		.mozilla .thunderbird .config/google-chrome .config/chromium .config/BraveSoftware
		.config/vivaldi .config/microsoft-edge
		.bash_history .zsh_history .python_history .psql_history .mysql_history
		.node_repl_history .sqlite_history`)
}

// HomeStartup are the files under the user's home that make the host run code
// later. They stay read-only under any grant.
func HomeStartup() []string {
	return strings.Fields(`
		.bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin
		.xprofile .gitconfig .ripgreprc .vimrc .mcp.json
		.config/git/config .config/fish .config/nvim .config/autostart .config/systemd
		.config/environment.d .claude/settings.json .claude/commands .claude/agents .claude/hooks`)
}

// WorkspaceStartup are the names that are protected in any folder of the
// workspace, beside git's own files: shells, editors and agents act on them.
func WorkspaceStartup() []string {
	return []string{
		".gitconfig", ".gitmodules", ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile",
		".envrc", ".ripgreprc", ".mcp.json", ".vscode", ".idea", ".cursor/mcp.json",
		".claude/commands", ".claude/agents", ".claude/hooks",
		".claude/settings.json", ".claude/settings.local.json", ".freeact/agent.json", ".freeact/permissions.json",
	}
}

// GitStartup are the names in a git folder that tell git what to run.
func GitStartup() []string {
	return []string{"config", "hooks", "config.worktree", "commondir"}
}

// IsEnvFile reports whether a file of this name holds secrets by convention:
// .env and .env.*, but not the templates that projects hand out.
func IsEnvFile(name string) bool {
	if name != ".env" && !strings.HasPrefix(name, ".env.") {
		return false
	}
	switch path.Ext(name) {
	case ".example", ".sample", ".template", ".dist":
		return false
	}
	return true
}
