/* `hutch key` and `hutch env`, for a server elsewhere. */
#include "base/alloc.h"
#include "cli/client_env.h"
#include "cli/key_request.h"
#include "client/client.h"
#include "state/keys.h"

static json_t *settings_of(const struct key_request *request)
{
	json_t *all = quotas_to_json(&request->quotas), *given = json_object();
	uint64_t cpus = request->quotas.of[QUOTA_CPUS];

	if (cpus != UNLIMITED)
		json_object_set_new(all, quota_kinds[QUOTA_CPUS].name,
		                    json_real((double)cpus / 1000));
	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
		if (request->has_quota[quota])
			json_object_set(given, quota_kinds[quota].name,
			                json_object_get(all, quota_kinds[quota].name));
	json_decref(all);
	return json_pack("{s:o}", "quotas", given);
}

/* `whom` may be NULL. */
static int ask(const struct remote *remote, const struct key_request *request, const char *whom,
               json_t *rows, struct error *err)
{
	AUTO_JSON json_t *answer = NULL;
	AUTO_FREE char *path = NULL;
	const char *method = "GET";
	json_t *body = NULL;

	if (request->verb == KEY_CREATE) {
		method = "POST";
		body = settings_of(request);
		json_object_update_new(body,
		                       json_pack("{s:o*, s:o*}", "tenant",
		                                 whom ? json_text(span_of(whom)) : NULL, "label",
		                                 json_text(span_of(request->label))));
	} else if (request->verb == KEY_SET) {
		method = "PATCH";
		body = settings_of(request);
		path = url_with("/hutch/v1/tenants/", whom);
	} else if (request->verb == KEY_REVOKE) {
		const struct sha256_text hash = sha256_of(span_of(whom));

		method = "DELETE";
		path = url_with("/hutch/v1/keys/", whom && strncmp(whom, "e2b_", 4) == 0
		                                           ? key_id_of(&hash).text
		                                           : whom);
	} else if (whom) {
		path = url_with("/hutch/v1/keys?tenant=", whom);
	}
	if (remote_ask(remote, TO_SERVER, method, path ?: "/hutch/v1/keys", body, &answer, err) < 0)
		return err->code;
	if (json_array_extend(rows, answer) < 0)
		json_array_append(rows, answer);
	return 0;
}

static int manage(const struct key_request *request, struct error *err)
{
	const char *url = whither_find_keys(&client.invocation, request->server);
	AUTO_REMOTE struct remote remote = { 0 };
	AUTO_JSON json_t *rows = json_array();

	if (request->policy_path)
		return error_set(
			err, -EINVAL,
			"a policy names files and commands of the server's host, so --policy "
			"works only there");

	int r = remote_open_url(&remote, &client.invocation, url ?: "", err);
	for (size_t i = 0; r == 0 && i < MAX(request->words.count, 1); i++)
		r = ask(&remote, request, request->words.count ? request->words.items[i] : NULL,
		        rows, err);
	return r ?: key_request_print(request, rows, err);
}

int key_command(char **args, struct error *err)
{
	struct key_request request;
	int r = key_request_parse(&request, args, err) ?: manage(&request, err);

	strv_done(&request.words);
	return r;
}

int env_command(char **args, struct error *err)
{
	static const struct own_option options[] = { JSON_OPTION, SERVER_OPTION, { 0 } };
	AUTO_REMOTE struct remote remote = { 0 };
	AUTO_JSON json_t *about = NULL;
	int r = client_parse(&(struct syntax){ 0, "hutch env", "", options }, args, 0, 0, err)
	                ?: remote_open(&remote, &client.invocation, client.server, err)
	                ?: remote_ask(&remote, TO_SERVER, "GET", "/hutch/v1/server", NULL, &about, err);

	if (r != 0)
		return r;

	AUTO_FREE char *whereabouts =
		xformat("%s %s", remote.url, json_get_string(about, "domain") ?: "");
	return client_env_print(whereabouts, remote.key, &client.invocation.env,
	                        client.as_json != NULL, err);
}
