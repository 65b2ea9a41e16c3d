/* Finding a sandbox by the start of its id. */
#include "base/alloc.h"
#include "cli/rosters.h"
#include "client/client.h"

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789"
#define SHOWN_MAX 5

int sandboxes_list(const struct remote *remote, json_t **out, struct error *err)
{
	AUTO_JSON json_t *overview = NULL;
	json_t *row;
	size_t i;

	if (remote_ask(remote, TO_SERVER, "GET", "/hutch/v1/sandboxes", NULL, &overview, err) < 0)
		return err->code;
	*out = json_array();
	json_array_foreach(json_object_get(overview, "sandboxes"), i, row)
		json_array_append_new(*out, json_pack("{s:s, s:s?, s:s?, s:s?, s:s?}", "id",
		                                      json_get_string(row, "id"), "state",
		                                      json_get_string(row, "state"), "isolation",
		                                      json_get_string(row, "isolation"), "template",
		                                      json_get_string(row, "template"), "tenant",
		                                      json_get_string(row, "tenant")));
	return 0;
}

static int choose(json_t *rows, const char *prefix, json_t **out, struct error *err)
{
	AUTO_BUF struct buf ids = { 0 };
	size_t count = 0, i;
	json_t *row;

	json_array_foreach(rows, i, row) {
		const char *id = json_get_string(row, "id") ?: "";

		if (!*prefix || strncmp(id, prefix, strlen(prefix)) != 0 ||
		    id[strspn(id, ID_CHARACTERS)])
			continue;
		*out = row;
		if (count++ < SHOWN_MAX)
			buf_format(&ids, " %s", id);
	}
	if (count > 1)
		return error_set(err, -ENOTUNIQ,
		                 "%zu sandboxes begin with '%s', so give more of the id:%s%s",
		                 count, prefix, buf_string(&ids), count > SHOWN_MAX ? " ..." : "");
	return count == 1 ? 0
	                  : error_set(err, -ENOENT,
	                              "no sandbox's id begins with '%s'; `hutch ls` lists them",
	                              prefix);
}

int sandbox_find(struct remote *remote, const char *prefix, struct error *err)
{
	const struct invocation *invocation = &client.invocation;
	const char *url = whither_find(invocation, client.server);
	AUTO_JSON json_t *rows = url ? NULL : json_array();
	json_t *row = NULL;
	int r = url ? remote_open_url(remote, invocation, url, err)
	                        ?: sandboxes_list(remote, &rows, err)
	            : rosters_read(invocation->state, rows, err);

	if (r < 0 || (r = choose(rows, prefix, &row, err)) < 0 ||
	    (!url && (r = remote_open_store(remote, invocation, json_get_string(row, "store"),
	                                    json_get_string(row, "key") ?: "", err)) < 0))
		return r;
	remote->sandbox_id = xstrdup(json_get_string(row, "id"));
	return 0;
}

int sandbox_enter(struct remote *remote, const char *prefix, struct error *err)
{
	if (sandbox_find(remote, prefix, err) < 0)
		return err->code;

	AUTO_FREE char *path = xformat("/sandboxes/%s", remote->sandbox_id);
	AUTO_JSON json_t *details = NULL;
	if (remote_ask(remote, TO_SERVER, "GET", path, NULL, &details, err) < 0)
		return err->code;
	if (span_is(json_span(json_object_get(details, "state")), "paused") &&
	    !json_is_true(json_object_get(json_object_get(details, "lifecycle"), "autoResume")))
		return error_set(err, -EAGAIN,
		                 "the sandbox is paused; `hutch resume %s` continues it", prefix);
	remote->token = xstrdup(json_get_string(details, "envdAccessToken") ?: "");
	return 0;
}
