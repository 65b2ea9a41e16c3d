/*
 * The settings go into the system's file, so that a repository's own win, as they do over the
 * user's outside. The placeholder is given as a header, because some agents turn credential
 * helpers off, or strip variables with names like TOKEN, in the commands that they run.
 */
#include "policy/git.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"

#define SYSTEM_CONFIG "/etc/gitconfig"

/* A token is known by its host, or for a forge of one's own by a word in its variable's name. */
static const struct forge {
	const char *host, *words, *user;
} forges[] = {
	{ "github.com", "GH GITHUB", "x-access-token" },
	{ "gitlab.com", "GL GITLAB", "oauth2" },
	{ "bitbucket.org", "BITBUCKET", "x-token-auth" },
	{ "codeberg.org", "CODEBERG FORGEJO GITEA GIT", "git" },
};

/* `url` may be NULL, and has nothing to escape. */
static void add(struct buf *out, const char *section, const char *url, const char *key,
                const char *value)
{
	buf_format(out, url ? "[%s \"%s\"]\n" : "[%s]\n", section, url);
	buf_format(out, "\t%s = \"", key);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			buf_add_u8(out, '\\');
		buf_add_u8(out, *value == '\n' ? ' ' : (uint8_t)*value);
	}
	buf_add(out, SPAN("\"\n"));
}

static bool is_named_for(const struct forge *forge, const char *name)
{
	struct span word, part;

	for (struct span words = span_of(forge->words); span_take_item(&words, ' ', &word);)
		for (struct span parts = span_of(name); span_take_item(&parts, '_', &part);)
			if (span_equal(word, part))
				return true;
	return false;
}

static const struct forge *find_forge(const struct secret *secret, const struct host_pattern *host)
{
	if (host->kind != HOST_NAME || secret->query ||
	    (secret->header && !span_is_nocase(span_of(secret->header), "Authorization")))
		return NULL;
	ARRAY_EACH(forge, forges) {
		if (strcmp(host->name.text, forge->host) == 0)
			return forge;
	}
	ARRAY_EACH(forge, forges) {
		if (is_named_for(forge, secret->name))
			return forge;
	}
	return NULL;
}

static void add_forge(struct buf *out, const struct forge *forge, struct secret *secret,
                      const struct host_pattern *host)
{
	static const char *const ssh_forms[] = { "git@%s:", "ssh://git@%s/", "ssh://git@%s:22/" };
	const char *name = host->name.text;
	AUTO_FREE char *url = host->port > 0 && host->port != 443
	                              ? xformat("https://%s:%d/", name, host->port)
	                              : xformat("https://%s/", name);
	AUTO_BUF struct buf login = { 0 }, header = { 0 };
	char digits[33];

	if (!*secret->placeholder) {
		text_random(digits, sizeof(digits), ALPHABET_HEX);
		snprintf(secret->placeholder, sizeof(secret->placeholder), "hutch_%s", digits);
	}
	buf_format(&login, "%s:%s", forge->user, secret->placeholder);
	buf_add(&header, SPAN("Authorization: Basic "));
	text_add_base64(&header, buf_span(&login));
	/* The empty one clears the list, as a request may have only one such header. */
	add(out, "http", url, "extraHeader", "");
	add(out, "http", url, "extraHeader", buf_string(&header));
	ARRAY_EACH(form, ssh_forms) {
		AUTO_FREE char *remote = xformat(*form, name);

		add(out, "url", url, "insteadOf", remote);
	}
}

static void install(struct policy *policy, struct buf *settings)
{
	for (size_t i = 0; i < policy->file_count; i++)
		if (strcmp(policy->files[i].path, SYSTEM_CONFIG) == 0)
			buf_add(settings, span_of(policy->files[i].text));
	policy_put_file(policy, SYSTEM_CONFIG, buf_string(settings));
	/* A git from conda or Homebrew looks under its own prefix. The other level has its own
	 * path. */
	if (policy->level != LEVEL_LANDLOCK && !env_get(&policy->env, "GIT_CONFIG_SYSTEM"))
		env_set(&policy->env, "GIT_CONFIG_SYSTEM", SYSTEM_CONFIG);
}

void policy_configure_git(struct policy *policy, const char *name, const char *email)
{
	AUTO_BUF struct buf settings = { 0 };

	if (name)
		add(&settings, "user", NULL, "name", name);
	if (email)
		add(&settings, "user", NULL, "email", email);
	for (size_t i = 0; i < policy->secrets.count; i++) {
		struct secret *secret = &policy->secrets.items[i];

		for (size_t j = 0; j < secret->host_count; j++) {
			const struct forge *forge = find_forge(secret, &secret->hosts[j]);

			if (forge)
				add_forge(&settings, forge, secret, &secret->hosts[j]);
		}
	}
	if (buf_len(&settings) > 0)
		install(policy, &settings);
}
