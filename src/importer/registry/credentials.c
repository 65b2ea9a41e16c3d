#include "importer/registry/credentials.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"
#include "importer/registry/reference.h"

#define DOCKER_HUB_KEY "https://index.docker.io/v1/"
#define HELPER_MS 60000
#define HELPER_ALPHABET "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define HELPER_MISSING 127

static char *locate_file(void)
{
	const char *file = getenv("REGISTRY_AUTH_FILE"), *folder = getenv("DOCKER_CONFIG");

	if (file && *file)
		return xstrdup(file);
	if (folder && *folder)
		return xformat("%s/config.json", folder);
	return xformat("%s/.docker/config.json", getenv("HOME") ?: "");
}

/* A key is a host, or a URL. */
static const json_t *find_for_host(json_t *by_host, const char *host)
{
	const json_t *value = json_object_get(by_host, host);
	const char *key;

	if (value)
		return value;
	json_object_foreach(by_host, key, value) {
		struct span rest = span_of(key), name = rest;

		if (span_take_prefix(&rest, "https://") || span_take_prefix(&rest, "http://"))
			span_take_item(&rest, '/', &name);
		if (span_is(name, host) ||
		    (reference_is_docker_hub(name) && reference_is_docker_hub(span_of(host))))
			return value;
	}
	return NULL;
}

static void set_basic(struct credentials *out, struct span pair)
{
	AUTO_BUF struct buf encoded = { 0 };

	text_add_base64(&encoded, pair);
	out->basic = span_dup(buf_span(&encoded));
}

static void set_password(struct credentials *out, const char *user, const char *password)
{
	if (!user || !password || !*password)
		return;

	AUTO_FREE char *pair = xformat("%s:%s", user, password);
	set_basic(out, span_of(pair));
}

/* A helper fails in the same way when it knows no such host, so the import goes on without. */
static int ask_helper(const char *helper, const char *host, struct credentials *out,
                      struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *answer = NULL;

	if (helper[strspn(helper, HELPER_ALPHABET)])
		return error_set(err, -EINVAL,
		                 "%s names the credential helper '%s', which is no name",
		                 out->origin, helper);

	AUTO_FREE char *command =
		xformat("printf %%s '%s' | docker-credential-%s get 2>/dev/null",
	                strcmp(host, DOCKER_HUB) == 0 ? DOCKER_HUB_KEY : host, helper);
	int status = program_capture(command, HELPER_MS, &text, MIB);
	if (status < 0 || program_exit_code(status) == HELPER_MISSING)
		log_line("docker-credential-%s, which %s names, is missing or gave no answer",
		         helper, out->origin);
	if (status != 0 || json_parse_object(buf_span(&text), 0, &answer, err) < 0)
		return 0;

	const char *user = json_get_string(answer, "Username");
	const char *secret = json_get_string(answer, "Secret");
	if (secret && span_is(span_of(user), "<token>"))
		out->refresh_token = xstrdup(secret);
	else
		set_password(out, user, secret);
	return 0;
}

static int take_entry(const json_t *entry, const char *host, struct credentials *out,
                      struct error *err)
{
	struct span encoded = json_span(json_object_get(entry, "auth"));
	struct span token = json_span(json_object_get(entry, "identitytoken"));
	AUTO_BUF struct buf pair = { 0 };

	if (token.len > 0)
		out->refresh_token = span_dup(token);
	if (encoded.len == 0)
		set_password(out, json_get_string(entry, "username"),
		             json_get_string(entry, "password"));
	else if (text_decode_base64(&pair, encoded))
		set_basic(out, buf_span(&pair));
	else
		return error_set(err, -EINVAL, "the entry for %s in %s is not base64; log in again",
		                 host, out->origin);
	return 0;
}

int credentials_find(const char *host, struct credentials *out, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *file = NULL;

	*out = (struct credentials){ .origin = locate_file() };
	int r = file_read(AT_FDCWD, out->origin, &text, 4 * MIB);
	if (r == -ENOENT || (r == 0 && buf_len(&text) == 0))
		return 0;
	if (r < 0)
		return error_sys(err, r, "cannot read %s", out->origin);
	/* The parser's own message would quote the file. */
	if (json_parse_object(buf_span(&text), 0, &file, err) < 0)
		return error_set(err, -EINVAL, "%s is not valid JSON; mend or remove it",
		                 out->origin);

	const char *helper =
		json_string_value(find_for_host(json_object_get(file, "credHelpers"), host))
			?: json_get_string(file, "credsStore");
	if (helper && *helper && (r = ask_helper(helper, host, out, err)) < 0)
		return r;
	if (out->basic || out->refresh_token)
		return 0;
	return take_entry(find_for_host(json_object_get(file, "auths"), host), host, out, err);
}

void credentials_from_client(const char *login, struct credentials *out)
{
	*out = (struct credentials){ .origin = xstrdup("the build's request") };
	if (login)
		set_basic(out, span_of(login));
}

void credentials_done(struct credentials *credentials)
{
	free(credentials->basic);
	free(credentials->refresh_token);
	free(credentials->origin);
}
