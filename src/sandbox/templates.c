/* Which template a client's name means. Only what is stored counts: nothing is ever fetched. */
#include "sandbox/templates.h"

#include "base/alloc.h"
#include "sandbox/internal.h"
#include "sandbox/tenants.h"

/* With their tags, in one tenant's store. */
#define TEMPLATE_NAMES_MAX 2000

/* What the SDKs ask for when they are told no name. */
static bool is_stock(const char *name)
{
	return strcmp(name, "base") == 0 || strcmp(name, "code-interpreter-v1") == 0;
}

int fleet_templates(struct fleet *fleet, bool create, const struct template_store **out,
                    struct error *err)
{
	const struct tenant *tenant = fleet_tenant(fleet);
	struct template_store *store = &fleet->templates;
	/* The first template may come while we run. */
	int r = store->path
	                ? 0
	                : template_store_open(store, fleet->policy->context->state, create, err);

	if (r < 0) {
		template_store_done(store);
		*store = (struct template_store){ 0 };
		return r;
	}
	store->owner = tenant->is_operator ? NULL : tenant->name;
	store->keeps_private = true;
	*out = store;
	return 0;
}

/* Fixed parts, as the server counts the one and its builders the other. */
struct template_room fleet_template_room(const struct fleet *fleet)
{
	uint64_t quota = fleet_tenant(fleet)->quotas.of[QUOTA_TEMPLATE_DISK];
	uint64_t uploads = fleet_ceiling(fleet)->of[LIMIT_DISK];

	if (quota == UNLIMITED)
		return (struct template_room){ uploads, UNLIMITED };
	uploads = MIN(uploads, quota / 4);
	return (struct template_room){ uploads, quota - uploads };
}

char *client_template_name(struct span name, const char *tag)
{
	return xformat("%.*s:%s", (int)name.len, name.data,
	               strcmp(tag, CLIENT_DEFAULT_TAG) == 0 ? "latest" : tag);
}

void client_template_tags(const struct template_store *store, struct span name, struct strv *out,
                          bool *is_own)
{
	const struct template_store operators = { store->path, store->fd };
	AUTO_STRV struct strv offered = { 0 };

	template_list_tags(store, name, out);
	*is_own = out->count > 0;
	if (!*is_own && store->owner)
		template_list_tags(&operators, name, &offered);
	for (size_t i = 0; i < offered.count; i++)
		if (template_has_name(store, offered.items[i], NULL))
			strv_add(out, offered.items[i]);
}

/*
 * Only by way of a name, since a record does not say whose it is. This is on the event loop, and
 * records may be large, so no other is read.
 */
static int open_build(const struct template_store *store, struct span name, const char *id,
                      struct template_handle *out, struct error *err)
{
	AUTO_STRV struct strv names = { 0 };
	bool is_own;

	client_template_tags(store, name, &names, &is_own);
	for (size_t i = 0; i < names.count; i++) {
		template_done(out);
		if (template_has_name(store, names.items[i], id) &&
		    template_open(store, names.items[i], out, err) == 0 &&
		    strcmp(out->record.id, id) == 0)
			return 0;
	}
	return -ENOENT;
}

int client_template_admit_names(const struct strv *have, const struct strv *wanted,
                                struct error *err)
{
	size_t added = 0;

	for (size_t i = 0; i < wanted->count; i++)
		added += !strv_has(have, wanted->items[i]);
	if (added == 0 || have->count + added <= TEMPLATE_NAMES_MAX)
		return 0;
	return error_set(err, -EAGAIN, "the templates may have %d tags in all; delete some",
	                 TEMPLATE_NAMES_MAX);
}

int client_template_open(const struct template_store *store, const char *text,
                         struct template_handle *out, struct error *err)
{
	AUTO_FREE char *parsed = NULL;
	int r = -ENOENT;

	if (template_name_parse(text, &parsed, err) == 0) {
		struct span name = template_untagged(parsed);
		const char *tag = parsed + name.len + 1;
		AUTO_FREE char *stored = client_template_name(name, tag);

		r = template_open(store, stored, out, err);
		if (r == -ENOENT && strlen(tag) == RECORD_ID_SIZE - 1)
			r = open_build(store, name, tag, out, err);
	}
	return r == -ENOENT
	               ? error_set(err, r, "template '%.*s' not found", SPAN_SHOWN(span_of(text)))
	               : r;
}

static int open_stored(struct fleet *fleet, const char *name, struct template_handle *out,
                       struct error *err)
{
	const struct template_store *store;
	int r = fleet_templates(fleet, false, &store, err);

	return r < 0 ? r : client_template_open(store, name, out, err);
}

int fleet_open_template(struct fleet *fleet, const char *name, struct template_handle *out,
                        struct error *err)
{
	const char *chosen = is_stock(name) ? fleet->policy->template : NULL;

	if (fleet->cluster)
		return cluster_open_template(fleet->cluster, chosen ?: name, out, err);

	int r = strcmp(name, "host") == 0 ? 0 : open_stored(fleet, chosen ?: name, out, err);

	if (r != -ENOENT)
		return r;
	template_done(out);
	*out = (struct template_handle){ 0 };
	if (is_stock(name) && !chosen)
		return 0;
	return error_set(
		err, r,
		"template '%.*s' not found; on the server, `hutch template ls` lists those "
		"there are, and `hutch template import` or `build` makes one",
		SPAN_SHOWN(span_of(chosen ?: name)));
}
