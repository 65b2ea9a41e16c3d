#include "project/git_settings.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/path.h"
#include "project/git_layout.h"
#include "project/shown.h"

static const char *const plain_settings[] = {
	"core.filemode",
	"core.bare",
	"core.logallrefupdates",
	"core.symlinks",
	"core.ignorecase",
	"core.precomposeunicode",
	"core.autocrlf",
	"core.eol",
	"extensions.objectformat",
	"extensions.refstorage",
	"extensions.relativeworktrees",
	"init.defaultbranch",
	"lfs.repositoryformatversion",
	"user.name",
	"user.email",
	"commit.gpgsign",
	"pull.rebase",
	"pull.ff",
	"push.default",
	"push.autosetupremote",
	"remote.*.fetch",
	"remote.*.tagopt",
	"remote.*.promisor",
	"remote.*.partialclonefilter",
	"remote.*.gh-resolved",
	"submodule.active",
};
/* What `push -u`, `branch`, `submodule init` and `sparse-checkout` record, but for the names and
 * places of remotes. */
static const char *const bookkeeping[] = {
	"branch.*.merge",
	"branch.*.rebase",
	"branch.*.description",
	"submodule.*.active",
	"core.repositoryformatversion",
	"core.sparsecheckout",
	"core.sparsecheckoutcone",
	"extensions.worktreeconfig",
	"index.sparse",
};

static bool is_any(const struct git_setting *setting, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (git_setting_is(setting, names[i]))
			return true;
	return false;
}

static bool is_credential(const struct git_setting *setting)
{
	static const char *const endings[] = { "extraheader", "token",  "password", "pass",
		                               "secret",      "apikey", "api-key" };

	ARRAY_EACH(ending, endings) {
		if (span_ends_with(span_of(setting->key), *ending))
			return true;
	}
	/* A helper is often a line of shell with the password in it. */
	return strcmp(setting->section, "credential") == 0;
}

/* Without the user and password of each URL in it. Over SSH, a user's name is no secret. */
static char *without_logins(const char *text, bool is_proxy)
{
	AUTO_BUF struct buf out = { 0 };

	for (const char *start; text && (start = strstr(text, "://"));) {
		bool is_ssh = span_ends_with((struct span){ text, (size_t)(start - text) }, "ssh");

		start += strlen("://");
		const char *at = memrchr(start, '@', strcspn(start, "/ "));
		buf_add(&out, (struct span){ text, (size_t)(start - text) });
		text = at && (!is_ssh || memchr(start, ':', (size_t)(at - start))) ? at + 1 : start;
	}
	if (text && is_proxy && strrchr(text, '@'))
		text = strrchr(text, '@') + 1;
	buf_add(&out, span_of(text));
	return text ? span_dup(buf_span(&out)) : NULL;
}

bool git_settings_add_public(struct buf *out, const struct git_config *config)
{
	const struct git_setting *previous = NULL;
	bool found = false;

	for (const struct git_setting *setting = config->items;
	     setting < config->items + config->count; setting++) {
		AUTO_FREE char *subsection = without_logins(setting->subsection, false);
		AUTO_FREE char *value =
			without_logins(setting->value, strcmp(setting->key, "proxy") == 0);
		const struct git_setting public = { setting->section, setting->key, subsection,
			                            value };

		found |= is_credential(setting) ||
		         !git_config_has(&(struct git_config){ (struct git_setting *)&public, 1 },
		                         setting);
		if (is_credential(setting))
			continue;
		git_setting_add(out, &public, previous);
		previous = setting;
	}
	return found;
}

static bool is_word(struct span text, const char *also)
{
	for (size_t i = 0; i < text.len; i++)
		if (!isalnum((unsigned char)text.data[i]) && !strchr(also, text.data[i]))
			return false;
	return text.len > 0 && text.data[0] != '-';
}

/* Other forms name a program to run, or a repository whose hooks the guest could write. */
static bool is_harmless_url(const struct policy *policy, const char *url)
{
	static const char *const schemes[] = { "https://", "http://", "ssh://", "git://" };
	struct span rest = span_of(url), host;

	ARRAY_EACH(scheme, schemes) {
		if (span_take_prefix(&rest, *scheme))
			return is_word(rest, "-._~:/@%+[]");
	}
	if (span_take_prefix(&rest, "file://") || rest.len == 0 || url[0] == '/') {
		AUTO_FREE char *path = is_word(rest, "-._~/@+ ") && rest.data[0] == '/'
		                               ? git_resolve_plainly("/", rest.data)
		                               : NULL;

		return path && !shown_anywhere(policy, path, true);
	}
	return span_take_until(&rest, ':', &host) && is_word(host, "-._@") &&
	       is_word(rest, "-._~/+");
}

/* The host's git would check files out there. */
static bool is_harmless_work_tree(const struct policy *policy, const char *git_dir,
                                  const char *value)
{
	AUTO_FREE char *path = value ? git_resolve_plainly(git_dir, value) : NULL;

	return path && shown_anywhere(policy, path, true) && !strcasestr(path, "/.git/") &&
	       !span_is_nocase(span_of(path_name(path)), ".git");
}

static bool has_name(const struct git_config *config, const struct git_setting *setting)
{
	for (size_t i = 0; i < config->count; i++)
		if (git_setting_same_name(&config->items[i], setting))
			return true;
	return false;
}

/* Git takes any other name for a path. */
static bool is_remote(const struct git_config *config, char *name)
{
	return name && (strcmp(name, ".") == 0 ||
	                has_name(config, &(struct git_setting){ "remote", "url", name }));
}

static bool names_remote(const struct git_setting *setting)
{
	return git_setting_is(setting, "branch.*.remote") ||
	       git_setting_is(setting, "branch.*.pushremote");
}

bool git_setting_is_harmless(const struct policy *policy, const char *git_dir,
                             const struct git_config *config, const struct git_setting *setting)
{
	if (git_setting_is(setting, "core.worktree"))
		return is_harmless_work_tree(policy, git_dir, setting->value);
	if (git_setting_is(setting, "remote.*.url") ||
	    git_setting_is(setting, "remote.*.pushurl") ||
	    git_setting_is(setting, "submodule.*.url"))
		return is_harmless_url(policy, setting->value);
	if (names_remote(setting))
		return is_remote(config, setting->value);
	return is_any(setting, plain_settings, ARRAY_LEN(plain_settings)) ||
	       is_any(setting, bookkeeping, ARRAY_LEN(bookkeeping));
}

/* Remotes stay as they are: a guest that could name one would be sent the user's next push. */
bool git_setting_may_change(const struct policy *policy, const struct git_config *host,
                            const struct git_setting *setting, bool adds)
{
	if (names_remote(setting))
		return !adds || is_remote(host, setting->value);
	if (git_setting_is(setting, "submodule.*.url"))
		return !adds ||
		       (!has_name(host, setting) && is_harmless_url(policy, setting->value));
	return is_any(setting, bookkeeping, ARRAY_LEN(bookkeeping)) ||
	       (!adds && strcmp(setting->section, "branch") == 0);
}
