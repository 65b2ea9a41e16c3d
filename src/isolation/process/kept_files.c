/* The files of a server's machines, which a keeper copies, syncs and removes for it. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "isolation/process/kept.h"

/* See template_pin(). */
#define TEMPLATE_PIN "template"

struct errand {
	struct keeper_call call;
	struct files_job *job; /* NULL if nobody waits */
	int socket_fd;         /* on which a process of its own will answer, or -1 */
	struct watch answer;
	struct timer failing;
	struct error failure;
};

/* Under root the keeper is not us, and must be given what it is to write in. */
int kept_give_to_keeper(const struct kept *kept, int fd)
{
	if (kept->ids.kind != IDS_RESERVED)
		return 0;
	return fchown(fd, kept->ids.uid_base, kept->ids.gid_base) < 0 ? last_errno() : 0;
}

static int make_folder(const struct kept *kept, const char *id)
{
	if (mkdirat(kept->layers_fd, id, 0700) < 0)
		return last_errno();
	AUTO_CLOSE int fd = fd_open(kept->layers_fd, id, O_RDONLY | O_DIRECTORY, 0);
	int r = fd < 0 ? fd : kept_give_to_keeper(kept, fd);

	/* The keeper could not remove what it has not been given. */
	if (r < 0)
		unlinkat(kept->layers_fd, id, AT_REMOVEDIR);
	return r < 0 ? r : TAKE_FD(fd);
}

int kept_open_files(const struct kept_template *template, const struct machine_spec *spec,
                    struct error *err)
{
	const struct kept *kept = template->kept;
	AUTO_CLOSE int fd = spec->files == FILES_NEW
	                            ? make_folder(kept, spec->id)
	                            : fd_open(kept->layers_fd, spec->id, O_RDONLY | O_DIRECTORY, 0);

	if (fd < 0)
		return error_sys(err, fd, "cannot use the sandbox's folder");
	if (spec->templates && faccessat(fd, TEMPLATE_PIN, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
	    template_pin(spec->templates, template->handle.record.id, fd, TEMPLATE_PIN, err) < 0)
		return err->code != -EXDEV
		               ? err->code
		               : error_set(err, -EXDEV,
		                           "%s and %s must be on one mount; mount the whole state "
		                           "folder instead of its parts",
		                           spec->templates->path, kept->folder);
	return TAKE_FD(fd);
}

static void finish(struct errand *errand, const struct error *err)
{
	fd_close(&errand->socket_fd);
	watch_close(&errand->answer);
	if (errand->job)
		errand->job->done(errand->job, err);
	else if (err)
		log_line("%s; the next start will try again", err->text);
	free(errand);
}

static void on_answer(struct watch *watch, uint32_t events)
{
	struct error err;
	char message[2 * sizeof(err)];
	ssize_t len = socket_receive(watch->fd, message, sizeof(message), NULL, NULL, MSG_DONTWAIT);
	int r = len > 0 ? field_error((struct span){ message, (size_t)len }, &err)
	                : error_set(&err, -EPIPE, "the work on the sandbox's files was cut short");

	if (len != -EAGAIN)
		finish(CONTAINER_OF(watch, struct errand, answer), r < 0 ? &err : NULL);
}

static void on_reply(struct keeper_call *call, struct span reply, struct fds *fds,
                     const struct error *err)
{
	struct errand *errand = CONTAINER_OF(call, struct errand, call);

	if (err || errand->socket_fd < 0)
		finish(errand, err);
	else
		watch_start(&errand->answer, TAKE_FD(errand->socket_fd), EPOLLIN, on_answer);
}

static void on_failing(struct timer *timer)
{
	struct errand *errand = CONTAINER_OF(timer, struct errand, failing);

	fds_done(&errand->call.fds);
	buf_done(&errand->call.fields);
	finish(errand, &errand->failure);
}

static struct errand *errand_new(enum keeper_request request, const char *id)
{
	struct errand *errand = NEW(struct errand);

	errand->call = (struct keeper_call){ .request = request, .done = on_reply };
	errand->socket_fd = -1;
	field_add_text(&errand->call.fields, FIELD_ID, id);
	return errand;
}

static int prepare_copy(const struct kept *kept, const struct files_job *job, struct buf *fields)
{
	AUTO_CLOSE int fd = make_folder(kept, job->id);
	AUTO_FREE char *pin = xformat("%s/" TEMPLATE_PIN, job->source);

	field_add_text(fields, KEEPER_SOURCE, job->source);
	field_add_number(fields, FIELD_SIZE, job->most_bytes);
	field_add_number(fields, KEEPER_WITH_IMAGE, job->with_memory);
	if (fd < 0)
		return fd;
	return linkat(kept->layers_fd, pin, fd, TEMPLATE_PIN, 0) < 0 && errno != ENOENT
	               ? last_errno()
	               : 0;
}

/* `r` is the result of preparing it. */
static void submit(struct keeper *keeper, struct errand *errand, int r)
{
	int theirs;

	if (r == 0 && errand->call.request != KEEPER_REMOVE &&
	    (r = socket_pair(SOCK_SEQPACKET, &errand->socket_fd, &theirs)) == 0)
		fds_push(&errand->call.fds, theirs);
	if (r == 0) {
		keeper_submit(keeper, &errand->call);
		return;
	}
	error_format(&errand->failure, r, true, "cannot work on the sandbox's files");
	timer_start(&errand->failing, 0, on_failing);
}

void kept_start_errand(struct kept *kept, enum keeper_request request, struct span fields,
                       struct fds fds, struct files_job *job)
{
	struct errand *errand = errand_new(request, job->id);

	errand->job = job;
	errand->call.fds = fds;
	buf_add(&errand->call.fields, fields);
	submit(kept->host->keeper, errand, 0);
}

void kept_tend_files(struct isolation *isolation, struct files_job *job)
{
	static const enum keeper_request requests[] = {
		[FILES_SYNC] = KEEPER_SYNC,
		[FILES_COPY] = KEEPER_COPY,
		[FILES_REMOVE] = KEEPER_REMOVE,
	};
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	struct errand *errand = errand_new(requests[job->action], job->id);
	int r = 0;

	errand->job = job;
	if (job->action == FILES_SYNC && job->volumes)
		field_add_list(&errand->call.fields, KEEPER_SOURCE, job->volumes);
	if (job->action == FILES_COPY)
		r = prepare_copy(kept, job, &errand->call.fields);
	submit(kept->host->keeper, errand, r);
}

/*
 * A folder is closed to the keeper until it has been given to it, and its maker may have been
 * killed before that. It is empty then, here or among what a private store left.
 */
static void remove_ungiven(int layers_fd, const char *name)
{
	AUTO_DIR DIR *dir = dir_open(layers_fd, name);

	for (struct dirent *entry; (entry = dir_next(dir));)
		unlinkat(dirfd(dir), entry->d_name, AT_REMOVEDIR);
	unlinkat(layers_fd, name, AT_REMOVEDIR);
}

void kept_prune(struct isolation *isolation, bool (*is_wanted)(void *owner, const char *id),
                void *owner)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	AUTO_DIR DIR *dir = dir_open(kept->layers_fd, ".");

	elders_end_orphans(&kept->elders);
	for (struct dirent *entry; (entry = dir_next(dir));) {
		if (is_wanted(owner, entry->d_name))
			continue;
		remove_ungiven(kept->layers_fd, entry->d_name);
		keeper_submit(kept->host->keeper, &errand_new(KEEPER_REMOVE, entry->d_name)->call);
	}
}
