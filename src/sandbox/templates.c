/* Which template a client's name means. Only what is stored counts: nothing is ever fetched. */
#include "base/alloc.h"
#include "sandbox/internal.h"

/* What the SDKs ask for when they are told no name. */
static bool is_stock(const char *name)
{
	return strcmp(name, "base") == 0 || strcmp(name, "code-interpreter-v1") == 0;
}

static int open_stored(struct fleet *fleet, const char *name, struct template_handle *out,
                       struct error *err)
{
	struct template_store *store = &fleet->templates;
	AUTO_FREE char *parsed = NULL;
	/* The first template may come while we run. */
	int r = store->path ? 0
	                    : template_store_open(store, fleet->policy->context->state, false, err);

	if (r < 0) {
		template_store_done(store);
		*store = (struct template_store){ 0 };
		return r;
	}
	return template_name_parse(name, &parsed, err) < 0 ? -ENOENT
	                                                   : template_open(store, parsed, out, err);
}

int fleet_open_template(struct fleet *fleet, const char *name, struct template_handle *out,
                        struct error *err)
{
	const char *chosen = is_stock(name) ? fleet->policy->template : NULL;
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
