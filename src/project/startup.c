#include "project/startup.h"

#include <fnmatch.h>

#include "base/span.h"

const char *const startup_names[] = {
	/* Shells, and tools that wake on entering a folder */
	".envrc",
	".bashrc",
	".bash_profile",
	".bash_login",
	".bash_logout",
	".profile",
	".zshrc",
	".zshenv",
	".zprofile",
	".gitconfig",
	".ripgreprc",
	".mise.toml",
	"mise.toml",
	/* Editors */
	".vscode",
	".idea",
	".zed",
	".devcontainer",
	".exrc",
	".nvim.lua",
	".dir-locals.el",
	/* Agents, and hutch */
	".claude",
	".mcp.json",
	".codex",
	".gemini",
	".cursor",
	".opencode",
	"opencode.json",
	"opencode.jsonc",
	".aider.conf.yml",
	".hutch.json",
	/* What git's hooks hand over to */
	".githooks",
	".husky",
	".pre-commit-config.yaml",
	"lefthook.yml",
	".lefthook.yml",
	NULL,
};

/* For a path beneath a ".git", with its leading slash. */
static bool steers_git(const char *path)
{
	static const char *const patterns[] = {
		"", "*/config", "*/config.worktree", "*/commondir", "*/hooks", "*/hooks/*"
	};

	if (fnmatch("/refs/*", path, 0) == 0 || fnmatch("/logs/*", path, 0) == 0 ||
	    span_ends_with(span_of(path), ".sample"))
		return false;
	ARRAY_EACH(pattern, patterns) {
		if (fnmatch(*pattern, path, 0) == 0)
			return true;
	}
	return false;
}

bool startup_includes(const char *path)
{
	struct span rest = span_of(path), part;

	for (bool at_top = true; span_take_item(&rest, '/', &part); at_top = false) {
		if (span_is_nocase(part, ".git"))
			return steers_git(part.data + part.len);
		for (const char *const *name = startup_names; at_top && *name; name++)
			if (span_is_nocase(part, *name))
				return true;
	}
	return false;
}
