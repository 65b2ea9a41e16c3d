/* What is different about a server's machine that has a kernel of its own. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "isolation/piloted/driver_walls.h"
#include "isolation/piloted/machine_files.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/kept.h"
#include "isolation/report.h"
#include "layers/host.h"

#define STARTED_UNDER "started-under"

/* Of `host`, the system's folders are read-only, as they are at the `process` level. */
static void describe_mounts(struct buf *boot, struct span binds, bool are_volumes)
{
	struct span bind;
	uint8_t tag;

	while (field_take(&binds, &tag, &bind)) {
		if (tag != KEEPER_BIND)
			continue;

		uint64_t kind = field_number(bind, KEEPER_BIND_KIND, 0);
		AUTO_FREE char *path = field_text(bind, FIELD_PATH);
		AUTO_FREE char *source = field_text(bind, KEEPER_SOURCE);
		const struct view_entry entry = {
			.kind = VIEW_BIND,
			.path = path,
			.flags = (unsigned)field_number(bind, FIELD_FLAGS, 0),
			.mode = (mode_t)field_number(bind, FIELD_MODE, 0),
		};

		if (kind == BIND_OF_HOST || kind == BIND_OF_PROGRAMS ||
		    (kind == BIND_OF_TEMPLATE && host_template_shows(path)))
			piloted_describe_mount(boot, &entry, kind != BIND_OF_HOST,
			                       are_volumes ? path_name(source) : NULL);
	}
}

void kept_describe_boot(struct kept_machine *machine, const struct rlimits *rlimits, bool restores)
{
	struct span common = keeper_configuration(machine->template->keeper);
	struct span own = buf_span(&machine->creation);
	const struct policy *policy = machine->kept->policy;
	AUTO_FREE char *program = field_text(common, FIELD_ARG);
	struct plan agent = keeper_agent_plan(common);
	struct buf *boot = &machine->base.boot;

	agent.argv = (char *[]){ program, "listen", NULL };
	agent.capture = capture_for(&policy->network, policy_has_network(policy));
	agent.rlimits = *rlimits;
	piloted_describe_boot(boot, &machine->level->runner, &machine->fitting,
	                      &machine->base.limits, &agent);
	field_add_number(boot, ORDER_FLAGS,
	                 (machine->fitting.size.disk_bytes ? ORDER_HAS_DISK : 0) |
	                         (machine->origin == FILES_COPIED ? ORDER_IS_COPY : 0));
	field_add_number(boot, ORDER_SHM_BYTES, field_number(own, KEEPER_SHM_BYTES, UNLIMITED));
	describe_mounts(boot, common, false);
	describe_mounts(boot, own, true);
	if (restores)
		field_add_number(boot, FIELD_RESTORE, 1);
}

bool kept_can_restore(struct kept_machine *machine, int files_fd)
{
	int r = machine_files_check_image(files_fd, machine->fitting.image_key.text,
	                                  &machine->aliases);

	if (r < 0)
		machine->base.base.unrestored =
			r == -ESTALE
				? "its size, the host's CPU, or a program that runs it has changed"
				: "its memory is not among its files";
	return r == 0;
}

/* A link's target is written in one step, and takes no block. */
void kept_record_key(const struct kept_machine *machine, int files_fd)
{
	unlinkat(files_fd, STARTED_UNDER, 0);
	if (symlinkat(machine->fitting.image_key.text, files_fd, STARTED_UNDER) < 0)
		log_line("sandbox %s will lose its memory if a later server pauses it",
		         machine->base.id);
}

void kept_recall_key(struct kept_machine *machine)
{
	AUTO_FREE char *path = xformat("%s/" STARTED_UNDER, machine->base.id);
	struct sha256_text *key = &machine->fitting.image_key;
	ssize_t len = readlinkat(machine->kept->layers_fd, path, key->text, sizeof(key->text) - 1);

	key->text[MAX(len, 0)] = '\0';
}

void kept_gauge_guest(struct kept_machine *machine, struct gauges *gauges)
{
	const struct measures *guest = pilot_measures(machine->base.pilot);
	const struct vm_size *size = &machine->fitting.size;

	gauges->cpu_ms = MIN(guest->cpu_ms, INT64_MAX);
	gauges->memory_bytes = MIN(guest->memory_bytes, size->memory_bytes);
	gauges->cache_bytes = MIN(guest->cache_bytes, size->memory_bytes);
	if (size->disk_bytes)
		gauges->disk_bytes = MIN(guest->disk_bytes, size->disk_bytes);
	if (!machine->base.is_resting)
		pilot_refresh(machine->base.pilot);
}

static void on_image_kept(struct files_job *job, const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(job, struct kept_machine, job);

	machine->has_job = false;
	machine->has_image = !err;
	if (machine->is_over)
		kept_machine_settle(machine);
	else if (!machine->base.stop_wanted)
		machine->base.events->saved(machine->base.owner, err);
}

static void on_saved(void *owner, struct span reply, const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(owner, struct kept_machine, base);
	AUTO_BUF struct buf fields = { 0 };
	struct error failure;

	if (machine->base.stop_wanted)
		return;

	int aliases_fd = err ? -1 : egress_copy_aliases(machine->base.aliases_fd);
	if (aliases_fd < 0) {
		error_format(&failure, aliases_fd, true, "cannot keep the names that it looked up");
		machine->base.events->saved(machine->base.owner, err ?: &failure);
		return;
	}
	field_add_text(&fields, KEEPER_IMAGE_KEY, machine->fitting.image_key.text);
	field_add_number(&fields, FIELD_SIZE, machine->fitting.image_bytes);
	machine->job = (struct files_job){ .id = machine->base.id, .done = on_image_kept };
	machine->has_job = true;
	kept_start_errand(machine->kept, KEEPER_KEEP_IMAGE, buf_span(&fields),
	                  (struct fds){ { aliases_fd }, 1 }, &machine->job);
}

void kept_save(struct machine *base)
{
	struct process_machine *machine = process_machine_of(base);

	if (machine->stop_wanted)
		return;
	machine->is_resting = true;
	pilot_ask(machine->pilot, FRAME_SAVE, SPAN(""), on_saved);
}

static void on_tidied(struct files_job *job, const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(job, struct kept_machine, job);

	if (err)
		log_line("%s", err->text);
	machine->has_job = false;
	kept_machine_settle(machine);
}

void kept_tidy(struct kept_machine *machine)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, KEEPER_WITH_IMAGE, machine->has_image);
	machine->job = (struct files_job){ .id = machine->base.id, .done = on_tidied };
	machine->has_job = true;
	kept_start_errand(machine->kept, KEEPER_TIDY, buf_span(&fields), (struct fds){ 0 },
	                  &machine->job);
}

static int find_runner(const struct kept *kept, enum level level, struct host_runner *out,
                       struct error *err)
{
	AUTO_VIEW struct view trial = { 0 };
	int r = piloted_find_runner(kept->policy, level, out, err);

	if (r == 0 && (r = driver_view_add_runner(&trial, out, &kept->ids, err)) < 0)
		runner_done(out);
	if (r < 0)
		*out = (struct host_runner){ 0 };
	return r;
}

/* A keeper's view is fixed when it starts, so what is installed later cannot be used. */
void kept_find_levels(struct kept *kept)
{
	for (enum level level = LEVEL_GVISOR; level <= LEVEL_MICROVM; level++) {
		struct kept_level *found = &kept->levels[level - LEVEL_GVISOR];
		struct protections *protections = &found->protections;

		if (find_runner(kept, level, &found->runner, &found->lack) < 0) {
			if (level != kept->policy->level)
				error_append(&found->lack, "; then restart the server");
			continue;
		}
		*protections = kept->base.protections;
		piloted_amend_protections(protections, level, &found->runner,
		                          kept->purpose == FOR_SERVING);
		protections->keeps_memory = kept->purpose == FOR_SERVING;
		protections->seed_key = level == LEVEL_MICROVM ? found->runner.stamp.text : NULL;
	}
}

int kept_offer(struct isolation *isolation, enum level level, const struct protections **out,
               struct error *err)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	const struct kept_level *found = kept_level(kept, level);

	if (level < kept->policy->level)
		return error_set(err, -EPERM, "the level '%s' is weaker than this server's, '%s'",
		                 level_name(level), level_name(kept->policy->level));
	if (found && !found->runner.kind) {
		*err = found->lack;
		return err->code;
	}
	*out = found ? &found->protections : &isolation->protections;
	return protections_refuse_soft(*out, kept->policy, err);
}
