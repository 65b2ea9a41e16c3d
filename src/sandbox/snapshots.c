#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/admission.h"
#include "sandbox/record.h"
#include "sandbox/snapshot_parts.h"
#include "sandbox/task.h"

#define NAME_MAX_LEN 128
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

const struct snapshot_info *snapshot_info(const struct snapshot *snapshot)
{
	return &snapshot->info;
}

struct snapshot *fleet_next_snapshot(struct fleet *fleet, struct snapshot *previous)
{
	struct list *link = previous ? previous->link.prev : fleet->snapshots.prev;

	return link == &fleet->snapshots ? NULL : CONTAINER_OF(link, struct snapshot, link);
}

/* `tag` is left empty if there is none. */
static struct span split_name(const struct fleet *fleet, const char *text, struct span *tag)
{
	struct span rest = span_of(text), name = SPAN("");

	*tag = rest;
	if (span_take_prefix(&rest, fleet_tenant(fleet)->name) && span_take_prefix(&rest, "/"))
		*tag = rest;
	span_take_item(tag, ':', &name);
	return name;
}

static bool matches(const struct snapshot *snapshot, struct span name, struct span tag)
{
	struct span own_tag = span_of(snapshot->info.name), own_name;

	if (span_is(name, snapshot->info.id))
		return tag.len == 0 || span_is(tag, SNAPSHOT_DEFAULT_TAG);
	return span_take_until(&own_tag, ':', &own_name) && span_equal(name, own_name) &&
	       (tag.len == 0 || span_equal(tag, own_tag));
}

bool snapshot_goes_by(const struct snapshot *snapshot, const char *text)
{
	struct span tag, name = split_name(snapshot->fleet, text, &tag);

	return matches(snapshot, name, tag);
}

struct snapshot *fleet_find_snapshot(struct fleet *fleet, const char *text)
{
	struct span tag, name = split_name(fleet, text, &tag);
	struct snapshot *snapshot = NULL;

	while ((snapshot = fleet_next_snapshot(fleet, snapshot)) &&
	       !matches(snapshot, name, tag.len ? tag : SPAN(SNAPSHOT_DEFAULT_TAG)))
		;
	return snapshot;
}

static struct snapshot *allocate(struct fleet *fleet, const char *id)
{
	struct snapshot *snapshot = NEW(struct snapshot);

	snapshot->fleet = fleet;
	snapshot->holds = 1;
	snprintf(snapshot->info.id, sizeof(snapshot->info.id), "%s", id);
	snprintf(snapshot->files_id, sizeof(snapshot->files_id), "snapshot-%s", snapshot->info.id);
	list_init(&snapshot->waiters);
	fleet->snapshot_count++;
	return snapshot;
}

static void snapshot_free(struct snapshot *snapshot)
{
	snapshot->fleet->snapshot_count--;
	list_remove(&snapshot->link);
	strv_done(&snapshot->env);
	free(snapshot->info.name);
	free(snapshot);
}

/* A snapshot is found before a template is, so it may not take a name that means one. */
static int parse_name(struct fleet *fleet, const char *text, char **out, struct error *err)
{
	struct span tag, name = split_name(fleet, text, &tag);
	AUTO_FREE char *bare = span_dup(name),
		       *label = span_dup(tag.len ? tag : SPAN(SNAPSHOT_DEFAULT_TAG));
	AUTO_TEMPLATE struct template_handle template = { 0 };

	if (!*bare || bare[strspn(bare, NAME_CHARACTERS)] ||
	    label[strspn(label, NAME_CHARACTERS)] || name.len + tag.len > NAME_MAX_LEN)
		return error_set(
			err, -EINVAL,
			"a snapshot's name is NAME or NAME:TAG, with up to %d letters, digits "
			"and ._-",
			NAME_MAX_LEN);
	if (fleet_open_template(fleet, bare, &template, err) == 0)
		return error_set(err, -EEXIST, "'%s' is the name of a template; choose another",
		                 bare);
	*out = xformat("%s:%s", bare, label);
	return 0;
}

int snapshot_new(const struct sandbox *source, const char *name, struct snapshot **out,
                 struct error *err)
{
	struct fleet *fleet = source->fleet;
	AUTO_FREE char *parsed = NULL;
	char id[SANDBOX_ID_SIZE];
	int r = name ? parse_name(fleet, name, &parsed, err) : 0;
	size_t others = fleet->snapshot_count - (parsed && fleet_find_snapshot(fleet, parsed));

	/* Those that are deleted count no more, though their files may still be there. */
	others -= fleet->snapshots_leaving;
	if (r < 0 || (r = admit_one_more(fleet, QUOTA_SNAPSHOTS, others, err)) < 0)
		return r;
	if (others >= SNAPSHOTS_MAX)
		return error_set(err, -EAGAIN,
		                 "there are %d snapshots, which is the most; delete some",
		                 SNAPSHOTS_MAX);
	text_random(id, sizeof(id), ALPHABET_ID);

	struct snapshot *snapshot = *out = allocate(fleet, id);
	struct snapshot_info *info = &snapshot->info;
	memcpy(info->sandbox_id, source->info.id, sizeof(info->sandbox_id));
	memcpy(snapshot->record_id, source->record_id, sizeof(snapshot->record_id));
	info->name = TAKE_PTR(parsed);
	info->is_of_host = !*source->record_id;
	info->level = source->info.level;
	env_merge(&snapshot->env, &source->own_env);
	return 0;
}

json_t *snapshot_to_record(const struct snapshot *snapshot)
{
	const struct snapshot_info *info = &snapshot->info;

	return json_pack("{s:s, s:s?, s:s, s:o, s:I, s:I, s:I, s:b, s:s, s:o*}", "sandbox",
	                 info->sandbox_id, "name", info->name, "template_record",
	                 snapshot->record_id, "env", record_from_list(&snapshot->env), "cpus",
	                 (json_int_t)info->cpus, "memory", (json_int_t)info->memory, "serial",
	                 (json_int_t)info->serial, "has_memory", info->has_memory, "booted_with",
	                 snapshot->booted_with.text, RECORD_LEVEL, record_from_level(info->level));
}

void snapshot_enlist(struct snapshot *snapshot)
{
	struct fleet *fleet = snapshot->fleet;
	struct snapshot *former =
		snapshot->info.name ? fleet_find_snapshot(fleet, snapshot->info.name) : NULL;

	if (former && former->info.name && strcmp(former->info.name, snapshot->info.name) == 0)
		snapshot_delete(former, NULL);
	list_append(&fleet->snapshots, &snapshot->link);
}

void fleet_load_snapshots(struct fleet *fleet, json_t *records)
{
	json_t *record;
	size_t i;

	json_array_foreach(records, i, record) {
		struct snapshot *snapshot = allocate(fleet, json_get_string(record, "id"));
		struct snapshot_info *info = &snapshot->info;
		const char *name = json_get_string(record, "name");

		snprintf(info->sandbox_id, sizeof(info->sandbox_id), "%s",
		         json_get_string(record, "sandbox") ?: "");
		snprintf(snapshot->record_id, sizeof(snapshot->record_id), "%s",
		         json_get_string(record, "template_record") ?: "");
		snprintf(snapshot->booted_with.text, sizeof(snapshot->booted_with.text), "%s",
		         json_get_string(record, "booted_with") ?: "");
		info->name = name ? xstrdup(name) : NULL;
		info->is_of_host = !*snapshot->record_id;
		info->has_memory = json_is_true(json_object_get(record, "has_memory"));
		info->level = record_level(record);
		info->cpus = record_number(record, "cpus");
		info->memory = record_number(record, "memory");
		info->serial = record_number(record, "serial");
		record_to_list(json_object_get(record, "env"), &snapshot->env);
		snapshot_enlist(snapshot);
	}
}

bool fleet_has_snapshot_files(struct fleet *fleet, const char *files_id)
{
	LIST_EACH(link, &fleet->snapshots)
		if (strcmp(CONTAINER_OF(link, struct snapshot, link)->files_id, files_id) == 0)
			return true;
	return false;
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
	snapshot->holds++;
	return snapshot;
}

static void on_files_removed(struct files_job *job, const struct error *err)
{
	struct snapshot *snapshot = CONTAINER_OF(job, struct snapshot, removal);

	if (err)
		log_line("%s; the next start will try again", err->text);
	snapshot->fleet->snapshots_leaving--;
	snapshot_free(snapshot);
}

void snapshot_release(struct snapshot *snapshot)
{
	if (!snapshot || --snapshot->holds > 0)
		return;

	struct isolation *isolation = snapshot->fleet->isolation;
	snapshot->removal =
		(struct files_job){ FILES_REMOVE, snapshot->files_id, .done = on_files_removed };
	if (snapshot->keeps_files)
		on_files_removed(&snapshot->removal, NULL);
	else
		isolation->ops->tend_files(isolation, &snapshot->removal);
}

static void on_forgotten(void *owner, const struct error *err)
{
	struct snapshot *snapshot = owner;

	waiters_wake(&snapshot->waiters, NULL, err);
	/* If its record is still there, so must its files be. */
	snapshot->keeps_files = err != NULL;
	snapshot_release(snapshot);
}

void snapshot_delete(struct snapshot *snapshot, struct sandbox_waiter *waiter)
{
	if (waiter)
		list_append(&snapshot->waiters, &waiter->link);
	list_remove(&snapshot->link);
	snapshot->fleet->snapshots_leaving++;
	store_put(snapshot->fleet->store,
	          &(struct store_change){ TABLE_SNAPSHOTS, snapshot->info.id,
	                                  snapshot->fleet->lasts, on_forgotten, snapshot },
	          SPAN(""));
}

void fleet_close_snapshots(struct fleet *fleet)
{
	LIST_EACH(link, &fleet->snapshots) {
		struct snapshot *snapshot = CONTAINER_OF(link, struct snapshot, link);

		if (fleet->lasts)
			snapshot_free(snapshot);
		else
			snapshot_delete(snapshot, NULL);
	}
	while (fleet->snapshot_count > 0)
		loop_run_once();
}
