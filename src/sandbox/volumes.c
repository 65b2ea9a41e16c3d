/*
 * A volume exists once its record is on disk, and until that is gone. Its tree is made before, and
 * removed after, so whatever a crash leaves is a tree with no record, which the next start removes.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/text.h"
#include "channel/channel.h"
#include "sandbox/volume_internal.h"

#define RECORD_FORMAT 1
#define RECORD_SUFFIX ".json"
#define NAME_ALPHABET "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define CLERK_IDLE_MS 10000
#define CALL_WITHIN_MS 3600000

static struct volume *volume_new(struct volumes *volumes, const struct volume_info *info,
                                 enum volume_state state)
{
	struct volume *volume = NEW(struct volume);
	struct list *next = &volumes->all;

	volume->volumes = volumes;
	volume->info = *info;
	volume->state = state;
	list_init(&volume->holds);
	list_init(&volume->visits);
	list_init(&volume->waiting);
	list_init(&volume->queued);
	while (next->prev != &volumes->all &&
	       CONTAINER_OF(next->prev, struct volume, link)->info.created_ms > info->created_ms)
		next = next->prev;
	list_append(next, &volume->link);
	return volume;
}

static void end_clerk(struct volume *volume)
{
	timer_stop(&volume->idle);
	channel_free(TAKE_PTR(volume->channel));
}

static void volume_free(struct volume *volume)
{
	call_abandon(volume->call);
	while (!list_empty(&volume->visits))
		volume_leave(CONTAINER_OF(volume->visits.next, struct volume_visit, link));
	end_clerk(volume);
	list_remove(&volume->link);
	explicit_bzero(volume, sizeof(*volume));
	free(volume);
}

static int prepare(struct volumes *volumes, struct error *err)
{
	int r = volumes->clerks ? 0 : clerks_new(volumes->state_fd, &volumes->clerks, err);

	if (r == 0 && !volumes->worker && (r = worker_new(&volumes->worker)) < 0)
		return error_sys(err, r, "cannot start a thread");
	return r;
}

static void on_idle(struct timer *timer)
{
	struct volume *volume = CONTAINER_OF(timer, struct volume, idle);

	if (volume->call || !list_empty(&volume->visits))
		timer_start(timer, CLERK_IDLE_MS, on_idle);
	else
		end_clerk(volume);
}

static void on_clerk_failed(void *volume, const struct error *err)
{
	end_clerk(volume);
}

int volume_open_channel(struct volume *volume, struct channel **out, struct error *err)
{
	static const struct channel_ops ops = { .failed = on_clerk_failed };
	struct volumes *volumes = volume->volumes;

	if (!volume->channel) {
		AUTO_CLOSE int tree_fd =
			fd_open(volumes->fd, volume->info.id, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
		int r = tree_fd < 0 ? error_set(err, -EIO, "cannot open the files of volume %s: %s",
		                                volume->info.id, strerror(-tree_fd))
		                    : prepare(volumes, err);

		if (r < 0 || (r = clerks_start(volumes->clerks, tree_fd, err)) < 0)
			return r;
		volume->channel = channel_new(r, &ops, volume);
	}
	timer_start(&volume->idle, CLERK_IDLE_MS, on_idle);
	*out = volume->channel;
	return 0;
}

int volume_call(struct volume *volume, enum file_verb verb, const struct call_ops *ops,
                struct error *err)
{
	struct call_target target = { .ops = ops, .owner = volume, .out = &volume->call };
	int r = volume_open_channel(volume, &target.channel, err);

	if (r == 0 &&
	    (r = call_file(&target, &(struct file_request){ verb, .path = "/" }, err)) == 0)
		call_set_deadline(volume->call, CALL_WITHIN_MS);
	return r;
}

void volume_visit(struct volume *volume, struct volume_visit *visit)
{
	visit->volume = volume;
	list_append(&volume->visits, &visit->link);
}

void volume_leave(struct volume_visit *visit)
{
	list_remove(&visit->link);
	list_remove(&visit->waiting_link);
	visit->volume = NULL;
}

void volume_tell_waiting(struct volume *volume, const struct error *err)
{
	struct list told = LIST_INIT(told);

	/* One that is told may wait again. */
	while (!list_empty(&volume->waiting))
		list_append(&told, list_shift(&volume->waiting));
	while (!list_empty(&told)) {
		struct volume_visit *visit =
			CONTAINER_OF(list_shift(&told), struct volume_visit, waiting_link);

		visit->done(visit, err);
	}
}

static bool remove_empty_tree(const struct volume *volume)
{
	return unlinkat(volume->volumes->fd, volume->info.id, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

static void give_up_on_tree(struct volume *volume, const struct error *err)
{
	log_line("cannot remove the files of volume %s; the next start will try again: %s",
	         volume->info.id, err->text);
	volume_free(volume);
}

static void on_emptied(void *owner, const struct call_end *end);

static void remove_tree(struct volume *volume)
{
	static const struct call_ops ops = { .ended = on_emptied };
	struct error err;

	volume->state = VOLUME_EMPTYING;
	call_abandon(TAKE_PTR(volume->call));
	if (remove_empty_tree(volume)) {
		volume_free(volume);
		return;
	}
	if (errno != ENOTEMPTY)
		error_errno(&err, "its folder");
	else if (volume_call(volume, VERB_EMPTY, &ops, &err) == 0)
		return;
	give_up_on_tree(volume, &err);
}

static void on_emptied(void *owner, const struct call_end *end)
{
	struct volume *volume = owner;

	volume->call = NULL;
	if (end->failure)
		give_up_on_tree(volume, &end->error);
	else
		remove_tree(volume);
}

static char *record_name(const struct volume *volume)
{
	return xformat("%s" RECORD_SUFFIX, volume->info.id);
}

static int remove_record(const struct volume *volume)
{
	AUTO_FREE char *name = record_name(volume);

	if (unlinkat(volume->volumes->fd, name, 0) < 0 && errno != ENOENT)
		return last_errno();
	return volume->volumes->temporary ? 0 : sys_result(fsync(volume->volumes->fd));
}

static int write_volume(const struct volume *volume)
{
	const struct volume_info *info = &volume->info;
	int folder_fd = volume->volumes->fd;
	AUTO_FREE char *name = record_name(volume);
	AUTO_FREE char *record = xformat(
		"{\"format\": %d, \"name\": \"%s\", \"token\": \"%s\", \"created_ms\": %" PRIu64
		"}\n",
		RECORD_FORMAT, info->name, info->token, info->created_ms);

	if (mkdirat(folder_fd, info->id, 0700) < 0)
		return last_errno();

	AUTO_CLOSE int tree_fd = fd_open(folder_fd, info->id, O_RDONLY | O_DIRECTORY, 0);
	AUTO_CLOSE int store_fd = fd_open(folder_fd, "..", O_RDONLY | O_DIRECTORY, 0);
	int r = MIN(MIN(tree_fd, store_fd), 0) ?: clerks_furnish(volume->volumes->clerks, tree_fd);
	if (r == 0 && (fsync(tree_fd) < 0 || fsync(folder_fd) < 0 || fsync(store_fd) < 0))
		r = last_errno();
	if (r == 0 && (r = file_replace(folder_fd, name, span_of(record))) == 0)
		r = sys_result(fsync(folder_fd));
	if (r < 0)
		remove_record(volume);
	return r;
}

static void run_job(struct job *job)
{
	struct volume *volume = CONTAINER_OF(job, struct volume, job);

	volume->job_result =
		volume->state == VOLUME_CREATING ? write_volume(volume) : remove_record(volume);
}

static void on_job_done(struct job *job)
{
	struct volume *volume = CONTAINER_OF(job, struct volume, job);
	bool succeeded = volume->job_result == 0, is_new = volume->state == VOLUME_CREATING;
	struct error err;

	error_format(&err, volume->job_result, true, "cannot %s the volume's record",
	             is_new ? "write" : "remove");
	volume->state = succeeded == is_new ? VOLUME_READY : VOLUME_EMPTYING;
	volume_tell_waiting(volume, succeeded ? NULL : &err);
	if (volume->state == VOLUME_EMPTYING)
		remove_tree(volume);
}

static void submit(struct volume *volume, struct volume_visit *visit)
{
	volume_visit(volume, visit);
	list_append(&volume->waiting, &visit->waiting_link);
	volume->job = (struct job){ .run = run_job, .done = on_job_done };
	worker_submit(volume->volumes->worker, &volume->job);
}

static bool is_name(const char *name)
{
	size_t len = strlen(name);

	return len > 0 && len <= VOLUME_NAME_MAX && strspn(name, NAME_ALPHABET) == len;
}

static void make_id(char id[VOLUME_ID_SIZE])
{
	text_random(id, VOLUME_ID_SIZE, ALPHABET_HEX);
	id[8] = id[13] = id[18] = id[23] = '-';
	id[14] = '4';
	id[19] = '8';
}

int volumes_create(struct volumes *volumes, const char *name, uint64_t most,
                   struct volume_visit *visit, struct error *err)
{
	struct volume_info info = { .created_ms = clock_unix_ms() };
	uint64_t count = 0;

	if (!is_name(name))
		return error_set(err, -EINVAL,
		                 "a volume's name is 1 to %d letters, digits, '-' and '_'",
		                 VOLUME_NAME_MAX);
	LIST_EACH(link, &volumes->all) {
		const struct volume *other = CONTAINER_OF(link, struct volume, link);

		if (other->state == VOLUME_EMPTYING)
			continue;
		if (strcmp(other->info.name, name) == 0)
			return error_set(err, -EEXIST, "there is a volume named '%s' already",
			                 name);
		count++;
	}
	if (count >= MIN(most, VOLUMES_MAX))
		return error_set(err, -EAGAIN,
		                 "there are %" PRIu64 " volumes, which is the most%s; delete one",
		                 count, most < VOLUMES_MAX ? " that the key's quota allows" : "");
	if (prepare(volumes, err) < 0)
		return err->code;
	make_id(info.id);
	text_random(info.token, sizeof(info.token), ALPHABET_HEX);
	snprintf(info.name, sizeof(info.name), "%s", name);

	struct volume *volume = volume_new(volumes, &info, VOLUME_CREATING);
	volume->weight.is_known = true;
	submit(volume, visit);
	return 0;
}

int volume_delete(struct volume *volume, struct volume_visit *visit, struct error *err)
{
	if (!list_empty(&volume->holds))
		return error_set(
			err, -ETXTBSY,
			"volume '%s' is mounted in a sandbox, running or paused; kill that "
			"first",
			volume->info.name);
	if (prepare(volume->volumes, err) < 0)
		return err->code;
	volume->state = VOLUME_DELETING;
	call_abandon(TAKE_PTR(volume->call));
	while (!list_empty(&volume->visits)) {
		struct volume_visit *other =
			CONTAINER_OF(volume->visits.next, struct volume_visit, link);

		volume_leave(other);
		other->ousted(other);
	}
	submit(volume, visit);
	return 0;
}

struct volume *volumes_next(struct volumes *volumes, struct volume *previous)
{
	for (struct list *link = previous ? previous->link.next : volumes->all.next;
	     link != &volumes->all; link = link->next) {
		struct volume *volume = CONTAINER_OF(link, struct volume, link);

		if (volume->state == VOLUME_READY)
			return volume;
	}
	return NULL;
}

struct volume *volumes_find(struct volumes *volumes, const char *id)
{
	struct volume *volume = NULL;

	while ((volume = volumes_next(volumes, volume)) && strcmp(volume->info.id, id) != 0)
		;
	return volume;
}

int volumes_resolve(struct volumes *volumes, const char *name, struct volume **out,
                    struct error *err)
{
	struct volume *volume = NULL;

	while ((volume = volumes_next(volumes, volume)) && strcmp(volume->info.name, name) != 0)
		;
	if (!volume)
		return error_set(err, -ENOENT, "there is no volume named '%.200s'; create it first",
		                 name);
	/* A full one may be read and cleared. But each sandbox can add a little before it is
	 * stopped. */
	if (volume->weight.bytes / 2 >= volumes->bytes_max)
		return volume_refuse_full(volume, err);
	*out = volume;
	return 0;
}

const struct volume_info *volume_info(const struct volume *volume)
{
	return &volume->info;
}

static int read_record(int folder_fd, const char *file, struct volume_info *info, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *record = NULL;
	const char *name, *token;
	json_int_t format, created_ms;
	int r = file_read(folder_fd, file, &text, 64 * KIB);

	if (r < 0)
		return error_sys(err, r, "it cannot be read");
	if (json_parse_object(buf_span(&text), 0, &record, err) < 0)
		return err->code;
	if (json_unpack(record, "{s:I}", "format", &format) < 0 || format != RECORD_FORMAT)
		return error_set(err, -ENOTSUP,
		                 "it is not in format %d; use the version of hutch that wrote it",
		                 RECORD_FORMAT);
	if (json_unpack(record, "{s:s, s:s, s:I}", "name", &name, "token", &token, "created_ms",
	                &created_ms) < 0 ||
	    !is_name(name) || strlen(token) != VOLUME_TOKEN_SIZE - 1)
		return error_set(err, -EINVAL, "it is damaged; restore it from a backup");
	snprintf(info->name, sizeof(info->name), "%s", name);
	snprintf(info->token, sizeof(info->token), "%s", token);
	info->created_ms = (uint64_t)created_ms;
	return 0;
}

static int load_entry(struct volumes *volumes, const char *file, struct error *err)
{
	struct span id = span_head(span_of(file), VOLUME_ID_SIZE - 1);
	const char *suffix = file + id.len;
	struct volume_info info = { 0 };

	if (strspn(file, ALPHABET_HEX "-") != VOLUME_ID_SIZE - 1)
		return 0;
	snprintf(info.id, sizeof(info.id), "%.*s", SPAN_SHOWN(id));

	AUTO_FREE char *record = xformat("%s" RECORD_SUFFIX, info.id);
	if (strcmp(suffix, RECORD_SUFFIX) == 0) {
		if (read_record(volumes->fd, file, &info, err) < 0)
			return err->code;
		volume_new(volumes, &info, VOLUME_READY);
	} else if (span_ends_with(span_of(suffix), ".new")) {
		unlinkat(volumes->fd, file, 0);
	} else if (!*suffix && faccessat(volumes->fd, record, F_OK, 0) < 0 && errno == ENOENT) {
		remove_tree(volume_new(volumes, &info, VOLUME_EMPTYING));
	}
	return 0;
}

static int load(struct volumes *volumes, const char *folder, struct error *err)
{
	/* The keeper must pass through it. The store around it is private. */
	if ((mkdir(folder, 0711) < 0 && errno != EEXIST) || chmod(folder, 0711) < 0)
		return error_errno(err, "cannot create %s", folder);
	volumes->fd = fd_open(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, 0);

	AUTO_DIR DIR *dir = volumes->fd < 0 ? NULL : dir_open(volumes->fd, ".");
	if (!dir)
		return error_errno(err, "cannot open %s", folder);
	for (struct dirent *entry; (entry = dir_next(dir));) {
		if (load_entry(volumes, entry->d_name, err) < 0) {
			error_prefix(err, "the volume's record %s/%s", folder, entry->d_name);
			return err->code;
		}
	}
	return 0;
}

int volumes_open(const struct volumes_spec *spec, struct volumes **out, struct error *err)
{
	struct volumes *volumes = NEW(struct volumes);

	*volumes = (struct volumes){ spec->state_fd, -1, spec->bytes_max, spec->temporary };
	list_init(&volumes->all);
	if (load(volumes, spec->folder, err) < 0) {
		volumes_close(volumes);
		return err->code;
	}
	*out = volumes;
	return 0;
}

/* One that the worker or its clerk is busy with is left for a later round. */
static void wind_down(struct volume *volume)
{
	if (volume->state != VOLUME_READY)
		return;
	if (volume->volumes->temporary && remove_record(volume) == 0)
		remove_tree(volume);
	else
		volume_free(volume);
}

void volumes_close(struct volumes *volumes)
{
	if (!volumes)
		return;
	timer_stop(&volumes->poll);
	for (;;) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): volume_free() unlists it first. */
		LIST_EACH(link, &volumes->all)
			wind_down(CONTAINER_OF(link, struct volume, link));
		if (list_empty(&volumes->all))
			break;
		loop_run_once();
	}
	worker_free(volumes->worker);
	clerks_free(volumes->clerks);
	fd_close(&volumes->fd);
	free(volumes);
}
