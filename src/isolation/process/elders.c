#include "isolation/process/elders.h"

#include <poll.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"

#define ANSWER_WITHIN_MS 60000
#define END_WITHIN_MS 10000
#define WAIT_FOR_PIDFD 3 /* P_PIDFD, which an older glibc lacks */

/* What a sandbox has of the host, and would keep whatever a later policy said. */
static void list_grants(const struct policy *policy, struct strv *out)
{
	for (size_t i = 0; i < policy->mount_count; i++) {
		const struct policy_mount *mount = &policy->mounts[i];

		strv_push(out, xformat("%s %s\n%s", mount->writable ? "rw" : "ro",
		                       mount->real_source ?: mount->source, mount->dest));
	}
}

void legacy_describe(struct keeper_legacy *legacy, const struct policy *policy,
                     const struct cgroup *claim, const struct cgroup_home *held)
{
	AUTO_STRV struct strv grants = { 0 };
	bool has_watchdog = held->controllers != CONTROLLERS_ALL;

	list_grants(policy, &grants);
	field_add_number(&legacy->fields, KEEPER_REQUEST, KEEPER_LEGACY);
	field_add_number(&legacy->fields, KEEPER_FORMAT, LEGACY_FORMAT);
	field_add_number(&legacy->fields, KEEPER_GRACE_MS, has_watchdog ? 0 : LEGACY_GRACE_MS);
	field_add_list(&legacy->fields, KEEPER_GRANT, &grants);
	field_add_text(&legacy->fields, FIELD_ID, claim->name);
	field_add_number(&legacy->fields, KEEPER_CGROUP_VERSION, (uint64_t)held->version);
	for (size_t i = 0; i < held->tree_count; i++) {
		field_add_number(&legacy->fields, KEEPER_CONTROLLERS, held->trees[i].controllers);
		fds_push(&legacy->cgroups, held->trees[i].fd);
	}
}

int legacy_hold(struct keeper *keeper, const char *id, const struct handles *handles,
                int aliases_fd, uint64_t look_within_ms, struct error *err)
{
	const struct fds fds = { { handles->proc_fd, handles->scratch_fd, aliases_fd,
		                   handles->dns_fd, handles->tcp_fd },
		                 handles->tcp_fd < 0 ? 4 : 5 };
	AUTO_BUF struct buf fields = { 0 };

	field_add_number(&fields, KEEPER_REQUEST, KEEPER_HOLD);
	field_add_text(&fields, FIELD_ID, id);
	field_add_number(&fields, KEEPER_LOOK_WITHIN_MS, look_within_ms);
	return keeper_tell(keeper, buf_span(&fields), &fds, err);
}

void elders_init(struct elders *elders)
{
	list_init(&elders->all);
	list_init(&elders->orphans);
}

void elder_release(struct elder *elder)
{
	if (--elder->users > 0)
		return;
	cgroup_claim_tidy(&elder->cgroups, elder->claim);
	cgroup_home_done(&elder->cgroups);
	list_remove(&elder->link);
	fd_close(&elder->line_fd);
	free(elder->socket_name);
	free(elder->claim);
	free(elder);
}

static void on_elder_exited(struct watch *watch, uint32_t events)
{
	struct elder *elder = CONTAINER_OF(watch, struct elder, exit);

	/* It is our child if its fleet was closed and opened again. */
	SYS(waitid, WAIT_FOR_PIDFD, watch->fd, NULL, WEXITED | WNOHANG, NULL);
	unlinkat(elder->folder_fd, elder->socket_name, 0);
	watch_close(watch);
	elder_release(elder);
}

static void read_legacy(struct elder *elder, struct span fields, struct fds *fds,
                        const struct policy *policy)
{
	struct cgroup_home *home = &elder->cgroups;
	AUTO_STRV struct strv had = { 0 }, has = { 0 };
	struct span value;
	uint64_t controllers;
	uint8_t tag;

	watch_start(&elder->exit, fds_shift(fds), EPOLLIN, on_elder_exited);
	elder->claim = field_text(fields, FIELD_ID);
	field_list(fields, KEEPER_GRANT, &had);
	list_grants(policy, &has);
	for (size_t i = 0; i < had.count; i++)
		elder->shows_too_much |= !strv_has(&has, had.items[i]);
	home->version = (int)field_number(fields, KEEPER_CGROUP_VERSION, 0);
	while (home->tree_count < CGROUP_TREES_MAX && field_take(&fields, &tag, &value)) {
		if (tag != KEEPER_CONTROLLERS || !span_take_be64(&value, &controllers))
			continue;
		home->trees[home->tree_count++] =
			(struct cgroup_tree){ fds_shift(fds), (unsigned)controllers };
		home->controllers |= (unsigned)controllers;
	}
	cgroup_claim_tidy(home, elder->claim);
}

static void add_orphan(struct elders *elders, struct elder *elder, struct span fields,
                       struct fds *fds)
{
	struct orphan *orphan = NEW(struct orphan);

	orphan->id = field_text(fields, FIELD_ID) ?: xstrdup("");
	orphan->elder = elder;
	orphan->handles = HANDLES_NONE;
	orphan->pidfd = fds_shift(fds);
	orphan->handles.proc_fd = fds_shift(fds);
	orphan->handles.scratch_fd = fds_shift(fds);
	orphan->aliases_fd = fds_shift(fds);
	orphan->handles.dns_fd = fds_shift(fds);
	orphan->handles.tcp_fd = fds_shift(fds);
	elder->users++;
	list_append(&elders->orphans, &orphan->link);
}

/* The message's length; 0 if the keeper has exited. */
static ssize_t receive(int fd, struct buf *out, struct fds *fds)
{
	buf_done(out);
	fds_done(fds);
	if (poll(&(struct pollfd){ fd, POLLIN }, 1, ANSWER_WITHIN_MS) == 0)
		return -ETIMEDOUT;

	ssize_t len = socket_receive(fd, buf_reserve(out, KEEPER_MESSAGE_MAX), KEEPER_MESSAGE_MAX,
	                             fds, NULL, 0);
	buf_commit(out, (size_t)MAX(len, 0));
	return len == -ECONNRESET ? 0 : len;
}

/* -ESRCH if nobody is there. */
static int greet(struct elders *elders, int folder_fd, const char *name,
                 const struct policy *policy)
{
	AUTO_CLOSE int fd = socket_connect_at(folder_fd, name);
	AUTO_BUF struct buf message = { 0 };
	AUTO_FDS struct fds fds = { 0 };
	ssize_t len = fd == -ECONNREFUSED ? 0 : fd < 0 ? fd : receive(fd, &message, &fds);
	AUTO_CLOSE int line_fd = fds_shift(&fds);

	if (len <= 0 || (len = receive(line_fd, &message, &fds)) <= 0)
		return (int)len ?: -ESRCH;
	if (field_number(buf_span(&message), KEEPER_FORMAT, 0) != LEGACY_FORMAT)
		return -EPROTONOSUPPORT;

	struct elder *elder = NEW(struct elder);
	*elder = (struct elder){ .line_fd = TAKE_FD(line_fd),
		                 .folder_fd = folder_fd,
		                 .socket_name = xstrdup(name),
		                 .users = 1 };
	list_append(&elders->all, &elder->link);
	read_legacy(elder, buf_span(&message), &fds, policy);
	while (socket_send(elder->line_fd, SPAN("."), NULL, 0) > 0 &&
	       (len = receive(elder->line_fd, &message, &fds)) > 0) {
		if (fds.count == 0)
			return 0;
		add_orphan(elders, elder, buf_span(&message), &fds);
	}
	/* It may live on, with sandboxes that we would take for ended. */
	return len < 0 ? (int)len : -EPIPE;
}

int elders_greet(struct elders *elders, int folder_fd, const struct policy *policy,
                 struct error *err)
{
	AUTO_DIR DIR *dir = dir_open(folder_fd, ".");

	if (!dir)
		return error_errno(err, "cannot list the keepers of earlier servers");
	for (struct dirent *entry; (entry = dir_next(dir));) {
		int r = greet(elders, folder_fd, entry->d_name, policy);

		if (r == -ESRCH)
			unlinkat(folder_fd, entry->d_name, 0);
		else if (r == -EPROTONOSUPPORT)
			return error_set(err, r,
			                 "a newer hutch left sandboxes running here; start that "
			                 "version, and end them with Ctrl-C");
		else if (r < 0)
			return error_sys(err, r,
			                 "try again, or end its hutch-keeper: cannot take over the "
			                 "sandboxes of an earlier server");
	}
	return 0;
}

struct orphan *elders_find_orphan(const struct elders *elders, const char *id)
{
	LIST_EACH(link, &elders->orphans) {
		struct orphan *orphan = CONTAINER_OF(link, struct orphan, link);

		if (strcmp(orphan->id, id) == 0 &&
		    poll(&(struct pollfd){ orphan->pidfd, POLLIN }, 1, 0) == 0)
			return orphan;
	}
	return NULL;
}

void orphan_free(struct orphan *orphan)
{
	list_remove(&orphan->link);
	handles_done(&orphan->handles);
	fd_close(&orphan->pidfd);
	fd_close(&orphan->aliases_fd);
	free(orphan->id);
	free(orphan);
}

static bool await_exit(int pidfd)
{
	return poll(&(struct pollfd){ pidfd, POLLIN }, 1, END_WITHIN_MS) > 0;
}

void elders_end_orphans(struct elders *elders)
{
	LIST_EACH(link, &elders->orphans)
		sys_pidfd_kill(CONTAINER_OF(link, struct orphan, link)->pidfd, SIGKILL);
	LIST_EACH(link, &elders->orphans) {
		struct orphan *orphan = CONTAINER_OF(link, struct orphan, link);
		struct elder *elder = orphan->elder;

		await_exit(orphan->pidfd);
		orphan_free(orphan);
		cgroup_claim_tidy(&elder->cgroups, elder->claim);
		elder_release(elder);
	}
}

void elders_done(struct elders *elders)
{
	LIST_EACH(link, &elders->orphans) {
		struct orphan *orphan = CONTAINER_OF(link, struct orphan, link);
		struct elder *elder = orphan->elder;

		orphan_free(orphan);
		elder->stays = true;
		elder_release(elder);
	}
	LIST_EACH(link, &elders->all) {
		struct elder *elder = CONTAINER_OF(link, struct elder, link);

		if (!elder->stays && await_exit(elder->exit.fd)) {
			on_elder_exited(&elder->exit, 0);
		} else {
			watch_close(&elder->exit);
			elder_release(elder);
		}
	}
}
