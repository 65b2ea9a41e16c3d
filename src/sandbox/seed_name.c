/*
 * A seed's name is a hash of all that could differ between its machine and one that is booted now.
 * So nothing ever invalidates a seed: it is just not asked for again.
 */
#include <glob.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "sandbox/record.h"
#include "sandbox/seeding.h"
#include "sandbox/tenants.h"

#define SEED_FORMAT 1

/* A guest takes its template for unchanging, but `host` changes as packages are installed. */
static json_t *describe_host(void)
{
	static const char patterns[] =
		"{/usr{,/local}/{bin,sbin,lib,lib/node_modules,lib/python3*/*-packages},"
		"/etc/ld.so.cache,/var/lib/{dpkg/status,rpm/*,pacman/local},/lib/apk/db/installed}";
	json_t *times = json_array();
	glob_t found = { 0 };
	struct stat st;

	glob(patterns, GLOB_BRACE, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		if (stat(found.gl_pathv[i], &st) == 0)
			json_array_append_new(times,
			                      json_pack("[I, I]", (json_int_t)st.st_mtim.tv_sec,
			                                (json_int_t)st.st_mtim.tv_nsec));
	globfree(&found);
	return times;
}

static void add(struct buf *out, json_t *given)
{
	AUTO_JSON json_t *array = json_pack("[o?]", given);

	json_add(out, array);
}

struct seed_name seed_name_for(const struct sandbox *sandbox)
{
	const struct fleet *fleet = sandbox->fleet;
	const struct policy *policy = fleet->policy;
	const struct template_record *record = &sandbox->template.record;
	bool runs_commands = record->start_command || record->ready_command;
	AUTO_BUF struct buf text = { 0 };

	add(&text, json_pack("[i, s, s, s]", SEED_FORMAT, fleet_tenant(fleet)->name,
	                     sandbox->protections->seed_key, sandbox_outfit(sandbox).text));
	add(&text, *sandbox->record_id ? json_string(sandbox->record_id) : describe_host());
	add(&text, record_from_list(&fleet->isolation->env));
	add(&text, record_from_list(&policy->env));
	/* They may have kept what they were allowed to fetch, and the gateway's certificate. */
	if (runs_commands) {
		add(&text, network_to_json(&policy->network));
		add(&text, json_string(fleet->credentials.text));
		add(&text, json_text(span_of(sandbox->info.template_name)));
	}
	/* A private store's certificate and placeholders end with it. */
	return (struct seed_name){ sha256_of(buf_span(&text)),
		                   fleet->lasts || (!runs_commands && policy->secrets.count == 0) };
}
