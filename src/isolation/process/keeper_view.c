#include "isolation/process/keeper_view.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/program.h"
#include "channel/frame.h"
#include "confine/ids.h"
#include "confine/overlay.h"
#include "isolation/piloted/driver_walls.h"
#include "isolation/process/keeper_protocol.h"
#include "isolation/process/shown.h"
#include "layers/host.h"

#define TEMPLATE_BYTES MIB

static void describe_bind(struct buf *out, const char *path, const char *source,
                          const struct view_entry *like, enum bind_kind kind)
{
	AUTO_BUF struct buf bind = { 0 };

	field_add_text(&bind, FIELD_PATH, path);
	field_add_text(&bind, KEEPER_SOURCE, source);
	field_add_number(&bind, FIELD_FLAGS, like->flags & (VIEW_WRITABLE | VIEW_DEVICE));
	field_add_number(&bind, FIELD_MODE, like->mode);
	field_add_number(&bind, KEEPER_BIND_KIND, kind);
	field_add(out, KEEPER_BIND, buf_span(&bind));
}

/* The folders that programs written for E2B expect. */
static void add_folders(struct view *view, bool has_range)
{
	static const char *const shared[] = { "/tmp", "/var/tmp", "/dev/shm", "/code" };

	ARRAY_EACH(path, shared)
		view_add_folder(view, VIEW_FOLDER, *path, 01777);
	view_add_folder(view, VIEW_FOLDER, "/root", 0700);
	view_add(view, VIEW_FOLDER, GUEST_HOME, NULL)->flags = has_range ? VIEW_OF_USER : 0;
}

static void add_stored_template(struct view *view, const struct furnished *furnished,
                                struct buf *configuration)
{
	image_add_stage(&furnished->image, view, KEEPER_STAGE);
	view_add(view, VIEW_STACK, KEEPER_STAGE, NULL);
	field_add_text(configuration, FIELD_PATH, KEEPER_STAGE "/" STACK_ROOT);
	field_add_text(configuration, FIELD_ARG, IMAGE_AGENT);
	field_add_number(configuration, KEEPER_UID, furnished->user.account.uid);
	field_add_number(configuration, KEEPER_GID, furnished->user.account.gid);
}

static int add_template(struct view *view, const struct keeper_spec *spec,
                        struct buf *configuration, struct error *err)
{
	static const struct account user = { "user", GUEST_HOME, GUEST_ID, GUEST_ID };
	int r = host_template_add(view, &user, err);

	add_folders(view, spec->ids->kind != IDS_SINGLE);
	for (size_t i = 0; i < view->count; i++) {
		struct view_entry *entry = &view->entries[i];

		/* A package may replace such a file, as ld.so.cache, and then it cannot be bound.
		 */
		view_copy_in_place(view, entry);
		if (entry->kind == VIEW_BIND && (!spec->furnished || entry->flags & VIEW_DEVICE))
			describe_bind(configuration, entry->path, entry->path, entry,
			              BIND_OF_TEMPLATE);
	}
	describe_bind(configuration, GUEST_PROGRAMS, KEEPER_PROGRAMS "/guest",
	              &(struct view_entry){ .mode = S_IFDIR | 0755 }, BIND_OF_PROGRAMS);
	if (spec->furnished) {
		add_stored_template(view, spec->furnished, configuration);
		return r;
	}
	egress_add_trust(spec->egress, view);
	view_add(view, VIEW_ALIAS, KEEPER_LOWER, "/");
	field_add_text(configuration, FIELD_PATH, KEEPER_LOWER);
	field_add_text(configuration, FIELD_ARG, GUEST_PROGRAMS "/hutch-agent");
	return r;
}

/* What a driver is to see of its runner is held until then, under names of our own. */
static int add_runner(struct view *view, const struct keeper_spec *spec, enum level level,
                      struct buf *configuration, struct error *err)
{
	const struct host_runner *runner = level == LEVEL_GVISOR ? spec->runsc : spec->vmm;
	AUTO_VIEW struct view shown = { 0 };
	int r = runner->kind ? driver_view_add_runner(&shown, runner, spec->ids, err) : 0;

	/* It has been removed since the server started, and only its own level should suffer. */
	if (r < 0)
		return level == spec->policy->level ? r : 0;
	for (size_t i = 0; i < shown.count; i++) {
		struct view_entry *entry = &shown.entries[i];
		AUTO_FREE char *held = xformat(KEEPER_RUNNERS "/%zu", view->count);
		bool is_link = entry->kind == VIEW_LINK;

		if (is_link) {
			entry->mode = S_IFLNK;
		} else {
			struct view_entry *bind = view_add(view, VIEW_BIND, held, entry->source);

			bind->flags = entry->flags;
			bind->mode = entry->mode;
		}
		describe_bind(configuration, entry->path, is_link ? entry->source : held, entry,
		              keeper_runner_binds(level));
	}
	return 0;
}

int keeper_view_build(const struct keeper_spec *spec, struct view *view, struct buf *configuration,
                      struct error *err)
{
	const struct policy *policy = spec->policy;
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	view->root_bytes = TEMPLATE_BYTES;
	field_add_number(configuration, KEEPER_REQUEST, KEEPER_CONFIGURE);
	field_add_number(configuration, KEEPER_HAS_RANGE, spec->ids->kind != IDS_SINGLE);
	field_add_number(configuration, KEEPER_ALLOWS_SETID, !policy_writes_to_host(policy));
	if (r == 0)
		r = add_template(view, spec, configuration, err);
	field_add_number(configuration, KEEPER_HAS_NETWORK, policy_has_network(policy));
	for (size_t i = 0; i < policy->network.host_port_count; i++)
		field_add_number(configuration, FIELD_PORT, policy->network.host_ports[i]);
	view_add(view, VIEW_PROC, "/proc", NULL)->flags = VIEW_UNSEALED;
	if (r == 0)
		r = view_add_bind(view, KEEPER_PROGRAMS, libexec, VIEW_CALLERS, err);
	if (r == 0)
		r = view_add_bind(view, KEEPER_LAYERS, spec->layers_folder, VIEW_WRITABLE, err);
	if (r == 0 && spec->volumes_folder)
		r = view_add_bind(view, KEEPER_VOLUMES, spec->volumes_folder, VIEW_WRITABLE, err);
	for (enum level level = LEVEL_GVISOR; r == 0 && level <= LEVEL_MICROVM; level++)
		r = add_runner(view, spec, level, configuration, err);

	for (size_t i = 0; r == 0 && i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];
		AUTO_FREE char *held = xformat(KEEPER_MOUNTS "/%zu", i);

		size_t at = view->count;

		r = shown_add(view, policy, mount, held, err);
		if (r == 0)
			describe_bind(configuration, mount->dest, held, &view->entries[at],
			              BIND_OF_HOST);
	}
	if (r == 0 && buf_len(configuration) > KEEPER_MESSAGE_MAX)
		return error_set(err, -E2BIG, "the paths to show are too long; show fewer");
	return r;
}

void keeper_view_add_volume(struct buf *fields, const char *id, const char *path)
{
	AUTO_FREE char *source = xformat(KEEPER_VOLUMES "/%s", id);

	describe_bind(fields, path, source,
	              &(struct view_entry){ .flags = VIEW_WRITABLE, .mode = S_IFDIR | 0755 },
	              BIND_OF_HOST);
}
