/*
 * A repository's config may hold credentials, and names programs that the host's git will run. Yet
 * `push -u` and `submodule init` must be able to write it, by renaming a lock file over it, which a
 * mount forbids. So the cover is a link to a copy in the sandbox's memory, and git, which follows
 * links before it locks, works on that. When the run is over, the harmless part of what changed
 * there is carried to the host.
 */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "project/files.h"
#include "project/git_settings.h"
#include "project/internal.h"
#include "project/shown.h"

#define FILES_MAX 64 /* for one repository, includes and all */
#define LOCK_TRIES 20
#define LOCK_WAIT_US 50000
#define NAMES_SAID 5

static struct config_copy *find_copy(const struct guard *guard, const char *path)
{
	for (size_t i = 0; i < guard->copy_count; i++)
		if (strcmp(guard->copies[i].path, path) == 0)
			return &guard->copies[i];
	return NULL;
}

static bool is_layered(const struct policy *policy, const char *path)
{
	const struct policy_mount *mount = policy_mount_at(policy, path);

	return mount && mount->layered;
}

static void plan_copy(struct guard *guard, const char *path, struct buf *original,
                      struct buf *public, const struct buf *additions)
{
	AUTO_FREE char *file = xformat(CONFIG_COPIES "/%zu", guard->copy_count);
	AUTO_FREE char *link = xformat(GUEST_STAND_INS "/links/%zu", guard->copy_count);
	bool writable =
		shown_anywhere(guard->policy, path, true) || is_layered(guard->policy, path);
	struct config_copy *copy = &APPEND(guard->copies, guard->copy_count);

	*copy = (struct config_copy){ xstrdup(path), .given = TAKE(*public, (struct buf){ 0 }),
		                      .original = TAKE(*original, (struct buf){ 0 }) };
	buf_add(&copy->additions, buf_span(additions));
	buf_add(&copy->given, buf_span(additions));
	if (guard->copy_count == 1)
		view_add(guard->view, VIEW_SCRATCH, CONFIG_COPIES, NULL);
	view_add(guard->view, VIEW_FILE, file, buf_string(&copy->given))->mode = 0444;
	if (writable)
		view_add(guard->view, VIEW_LINK, link, file);
	guard_cover(guard, COVER_STANDS_IN, path, writable ? link : file);
}

static bool is_hidden(const struct guard *guard, const char *path)
{
	for (size_t i = 0; i < guard->hidden.count; i++)
		if (path_within(path, guard->hidden.items[i]))
			return true;
	return false;
}

static bool wants_copy(const struct guard *guard, const char *path, bool differs)
{
	const struct policy_mount *mount = policy_mount_at(guard->policy, path);
	/* One that the operator has named is shown as it is. */
	bool is_named = mount && !mount->narrows && strcmp(mount->dest, path) == 0;
	struct stat st;

	return !is_named && !find_copy(guard, path) && !is_hidden(guard, path) &&
	       stat(path, &st) == 0 && S_ISREG(st.st_mode) &&
	       shown_anywhere(guard->policy, path, !differs);
}

/* `top` is where the repository's hooks are run. */
static void add_file(struct guard *guard, const char *top, const char *base, const char *name,
                     const struct buf *additions)
{
	AUTO_FREE char *path = protect_way(guard, base, name);
	AUTO_FREE char *file = path_resolve(base, name), *folder = path_parent(file);
	AUTO_GIT_CONFIG struct git_config config = { 0 };
	AUTO_BUF struct buf text = { 0 }, public = { 0 };

	if (!path || strv_has(&guard->configs_read, path) || guard->configs_read.count == FILES_MAX)
		return;
	strv_add(&guard->configs_read, path);
	/* What cannot be read here may hold anything, so the sandbox gets only what could. */
	bool is_whole = regular_read(AT_FDCWD, path, &text, GIT_CONFIG_MAX) == 0 &&
	                git_config_parse(buf_span(&text), &config);
	bool has_credentials = git_settings_add_public(&public, &config);

	if (wants_copy(guard, path, has_credentials || !is_whole || buf_len(additions) > 0))
		plan_copy(guard, path, &text, &public, additions);
	for (const struct git_setting *setting = config.items;
	     setting < config.items + config.count; setting++) {
		struct span value = span_of(setting->value);
		const char *home =
			span_take_prefix(&value, "~/") ? guard->policy->context->home : NULL;

		if (value.len == 0)
			continue;
		if (git_setting_is(setting, "core.hookspath") && guard->tops.count > 0)
			protect_path(guard, home ?: top, value.data);
		if (git_setting_is(setting, "include.path") ||
		    git_setting_is(setting, "includeif.*.path"))
			add_file(guard, top, home ?: folder, value.data, &(struct buf){ 0 });
	}
}

void config_copies_add(struct guard *guard, const struct git_repository *repository,
                       const struct buf *additions)
{
	const char *top = repository->work_tree ?: repository->git_dir,
		   *home = guard->policy->context->home;
	const struct {
		const char *folder, *name;
	} files[] = {
		{ repository->common, "config" },
		{ repository->git_dir, "config.worktree" },
		/* The user's own may name a folder of hooks in every project. */
		{ home, ".gitconfig" },
		{ home, ".config/git/config" },
	};

	strv_done(&guard->configs_read);
	ARRAY_EACH(file, files) {
		if ((file->folder != home || guard_is_exposed(guard, top)) &&
		    entry_exists(file->folder, file->name))
			add_file(guard, top, file->folder, file->name,
			         file == files ? additions : &(struct buf){ 0 });
	}
}

static int read_regular(int folder_fd, const char *name, struct buf *out, struct stat *st)
{
	AUTO_CLOSE int fd = fd_open(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);

	if (fd < 0 || fstat(fd, st) < 0 || !S_ISREG(st->st_mode))
		return fd < 0 ? fd : -EINVAL;
	return fd_read_all(fd, out, GIT_CONFIG_MAX);
}

static int read_copy(const struct guard *guard, const struct config_copy *copy, struct buf *out)
{
	AUTO_FREE char *name = xformat("%td", copy - guard->copies);

	return read_regular(guard->copies_fd, name, out, &(struct stat){ 0 });
}

/* In place: a new file would not be the guest's, and a read-only cover would keep the old one. */
static int write_copy(const struct guard *guard, const struct config_copy *copy, struct span text)
{
	AUTO_FREE char *name = xformat("%td", copy - guard->copies);
	const int flags = O_NOFOLLOW | O_NONBLOCK;
	AUTO_CLOSE int handle = fd_open(guard->copies_fd, name, O_RDONLY | flags, 0);

	fchmod(handle, 0644);
	AUTO_CLOSE int fd = fd_open(guard->copies_fd, name, O_WRONLY | flags, 0);
	fchmod(handle, 0444);

	int r = fd < 0 ? fd : fd_write_all(fd, text);
	return r == 0 && ftruncate(fd, (off_t)text.len) < 0 ? last_errno() : r;
}

/* Adds the settings of `a` that `b` lacks. They stay `a`'s, so only `out->items` is to be freed. */
static void subtract(const struct git_config *a, const struct git_config *b, struct git_config *out)
{
	for (size_t i = 0; i < a->count; i++)
		if (!git_config_has(b, &a->items[i]))
			APPEND(out->items, out->count) = a->items[i];
}

struct change {
	struct git_config before, after, added, removed;
};

static void change_done(struct change *change)
{
	git_config_done(&change->before);
	git_config_done(&change->after);
	free(change->added.items);
	free(change->removed.items);
}

static bool compare(struct span before, struct span after, struct change *out)
{
	git_config_parse(before, &out->before);

	bool is_whole = git_config_parse(after, &out->after);
	subtract(&out->after, &out->before, &out->added);
	subtract(&out->before, &out->after, &out->removed);
	return is_whole;
}

/* `text` is what `config` was parsed from. All else in it stays as it was written. */
static void add_changed(struct buf *out, struct span text, const struct git_config *config,
                        const struct git_config *added, const struct git_config *removed)
{
	const struct git_setting *end = config->items + config->count, *previous = NULL;
	bool section_stays = false;
	struct span kept;

	for (const struct git_setting *setting = config->items; setting < end; setting++) {
		bool opens =
			setting == config->items || setting[-1].header.data != setting->header.data;

		section_stays &= !opens;
		for (const struct git_setting *other = setting;
		     opens && other < end && other->header.data == setting->header.data; other++)
			section_stays |= !git_config_has(removed, other);
		for (int part = opens && !section_stays ? 0 : 1;
		     part < 2 && git_config_has(removed, setting); part++) {
			struct span gone = part == 0 ? setting->header : setting->text;

			span_take(&text, (size_t)(gone.data - text.data), &kept);
			buf_add(out, kept);
			text = span_after(text, gone.len);
		}
	}
	buf_add(out, text);
	if (buf_len(out) > 0 && !span_ends_with(buf_span(out), "\n"))
		buf_add_u8(out, '\n');
	for (size_t i = 0; i < added->count; i++) {
		if (git_config_has(config, &added->items[i]))
			continue;
		git_setting_add(out, &added->items[i], previous);
		previous = &added->items[i];
	}
}

/* The host has replaced its file: the copy follows, and keeps what the guest has changed in it. */
void config_copies_refresh(struct guard *guard, const char *path)
{
	struct config_copy *copy = find_copy(guard, path);
	AUTO_BUF struct buf text = { 0 }, current = { 0 }, given = { 0 }, merged = { 0 };
	AUTO_GIT_CONFIG struct git_config host = { 0 }, fresh = { 0 };
	CLEANUP(change_done) struct change change = { 0 };
	AUTO_CLOSE int folder_fd = path_open_parent(path, NULL);

	if (read_regular(folder_fd, path_name(path), &text, &(struct stat){ 0 }) < 0 ||
	    read_copy(guard, copy, &current) < 0)
		return;
	git_config_parse(buf_span(&text), &host);
	git_settings_add_public(&given, &host);
	buf_add(&given, buf_span(&copy->additions));
	git_config_parse(buf_span(&given), &fresh);
	compare(buf_span(&copy->given), buf_span(&current), &change);
	add_changed(&merged, buf_span(&given), &fresh, &change.added, &change.removed);
	if (write_copy(guard, copy, buf_span(&merged)) == 0) {
		buf_done(&copy->given);
		copy->given = TAKE(given, (struct buf){ 0 });
	}
}

static void add_name(struct strv *names, const struct git_setting *setting)
{
	AUTO_FREE char *name = git_setting_name(setting);

	if (names->count <= NAMES_SAID && !strv_has(names, name))
		strv_add(names, name);
}

static char *join(const struct strv *names)
{
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < names->count; i++)
		buf_format(&text, "%s%.80s", i ? ", " : "",
		           i == NAMES_SAID ? "and more" : names->items[i]);
	return xstrdup(buf_string(&text));
}

/* Leaves in the change only what the host may have, and names the rest. */
static void sift(const struct guard *guard, const struct git_config *host, bool reaches_host,
                 struct change *change, struct strv *dropped)
{
	struct git_config refused = { 0 };

	for (int adds = 1; adds >= 0; adds--) {
		struct git_config *list = adds ? &change->added : &change->removed;
		size_t kept = 0;

		for (size_t i = 0; i < list->count; i++) {
			bool may = reaches_host && git_setting_may_change(guard->policy, host,
			                                                  &list->items[i], adds);

			/* The old value stays if the new one is refused. */
			for (size_t j = 0; may && !adds && j < refused.count; j++)
				may = !git_setting_same_name(&refused.items[j], &list->items[i]);
			if (may) {
				list->items[kept++] = list->items[i];
			} else {
				add_name(dropped, &list->items[i]);
				APPEND(refused.items, refused.count) = list->items[i];
			}
		}
		list->count = kept;
	}
	free(refused.items);
}

static int take_lock(int folder_fd, const char *lock)
{
	int fd = -EEXIST;

	for (int tries = 0; fd == -EEXIST && tries < LOCK_TRIES; tries++) {
		if (tries > 0)
			usleep(LOCK_WAIT_US);
		fd = fd_open(folder_fd, lock, O_WRONLY | O_CREAT | O_EXCL, 0600);
	}
	return fd;
}

/* As git does it, so that neither of us loses the other's change. */
static int change_host(int folder_fd, const char *name, const struct change *change)
{
	AUTO_FREE char *lock = xformat("%s.lock", name);
	AUTO_CLOSE int fd = take_lock(folder_fd, lock);
	AUTO_GIT_CONFIG struct git_config host = { 0 };
	AUTO_BUF struct buf text = { 0 }, changed = { 0 };
	struct stat st = { 0 };

	if (fd < 0)
		return fd;
	int r = read_regular(folder_fd, name, &text, &st);
	if (r == 0 && !git_config_parse(buf_span(&text), &host))
		r = -EBADMSG;
	add_changed(&changed, buf_span(&text), &host, &change->added, &change->removed);
	if (r == 0)
		r = fd_write_all(fd, buf_span(&changed));
	if (r == 0 && ((geteuid() == 0 && fchown(fd, st.st_uid, st.st_gid) < 0) ||
	               fchmod(fd, st.st_mode & 0777) < 0 || fsync(fd) < 0 ||
	               renameat(folder_fd, lock, folder_fd, name) < 0))
		r = last_errno();
	if (r < 0)
		unlinkat(folder_fd, lock, 0);
	return r;
}

/* While the host replaces the file, and until it is covered again, the guest can write to it too.
 */
static void check_host(struct guard *guard, const struct config_copy *copy,
                       const struct change *on_host)
{
	AUTO_FREE char *git_dir = path_parent(copy->path);
	AUTO_STRV struct strv names = { 0 };

	for (size_t i = 0; i < on_host->added.count; i++)
		if (!git_setting_is_harmless(guard->policy, git_dir, &on_host->after,
		                             &on_host->added.items[i]))
			add_name(&names, &on_host->added.items[i]);
	AUTO_FREE char *list = join(&names);
	if (names.count > 0)
		guard_note(guard, copy->path, "replaced",
		           "was changed on the host during the run, and now sets %s; if that was "
		           "not you, look at it before you run git",
		           list);
}

static void conclude(struct guard *guard, const struct config_copy *copy)
{
	bool reaches_host = shown_anywhere(guard->policy, copy->path, true);
	CLEANUP(change_done) struct change inside = { 0 }, on_host = { 0 };
	AUTO_CLOSE int folder_fd = path_open_parent(copy->path, NULL);
	AUTO_BUF struct buf current = { 0 }, text = { 0 };
	AUTO_STRV struct strv dropped = { 0 };

	if (read_regular(folder_fd, path_name(copy->path), &text, &(struct stat){ 0 }) == 0 &&
	    reaches_host) {
		compare(buf_span(&copy->original), buf_span(&text), &on_host);
		check_host(guard, copy, &on_host);
	}
	if (read_copy(guard, copy, &current) < 0 ||
	    span_equal(buf_span(&current), buf_span(&copy->given)) ||
	    (!reaches_host && guard->policy->changes != CHANGES_REVIEWED))
		return;
	if (!compare(buf_span(&copy->given), buf_span(&current), &inside)) {
		guard_note(guard, copy->path, "dropped",
		           "was spoilt inside; the host's is unchanged");
		return;
	}
	sift(guard, &on_host.after, reaches_host, &inside, &dropped);

	AUTO_FREE char *list = join(&dropped);
	int r = inside.added.count + inside.removed.count > 0
	                ? change_host(folder_fd, path_name(copy->path), &inside)
	                : 0;
	if (r < 0)
		guard_note(guard, copy->path, "dropped",
		           "could not be given the branches' new settings: %s", strerror(-r));
	else if (dropped.count > 0)
		guard_note(guard, copy->path, "dropped",
		           "is protected, so these changes to it were not kept: %s; make them with "
		           "`git config` outside",
		           list);
}

void config_copies_conclude(struct guard *guard)
{
	for (size_t i = 0; i < guard->copy_count; i++)
		conclude(guard, &guard->copies[i]);
}
