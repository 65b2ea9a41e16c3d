#include "cli/names.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/policy.h"
#include "state/state.h"

#define NAMES "names"
#define NAME_FORMAT 1
#define RECORD_MAX (64 * KIB)
/* No name starts with a dot. */
#define REMOVED_PREFIX ".removed-"

struct file_name {
	char text[24];
};

static struct file_name slot_file(unsigned number, const char *suffix)
{
	struct file_name name;

	snprintf(name.text, sizeof(name.text), "run-%u%s", number, suffix);
	return name;
}

static char *slot_name(const char *name, unsigned number)
{
	return number == 1 ? xstrdup(name) : xformat("%s@%u", name, number);
}

void name_slot_done(struct name_slot *slot)
{
	if (!slot->name)
		return;
	if (slot->lock_fd >= 0)
		unlinkat(slot->folder_fd, slot_file(slot->number, ".sock").text, 0);
	fd_close(&slot->lock_fd);
	fd_close(&slot->folder_fd);
	json_decref(slot->record);
	free(slot->name);
	*slot = (struct name_slot){ 0 };
}

static int open_name(int names_fd, const char *name, bool create, struct error *err)
{
	uint64_t format = 0;

	if (create && mkdirat(names_fd, name, 0700) < 0 && errno != EEXIST)
		return error_errno(err, "cannot create a folder for the name %s", name);
	AUTO_CLOSE int fd = fd_open(names_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
	if (fd < 0)
		return error_sys(err, fd, "cannot open the folder of the name %s", name);
	if (faccessat(fd, "format", F_OK, 0) < 0) {
		AUTO_FREE char *line = xformat("%d\n", NAME_FORMAT);
		int r = create ? file_replace(fd, "format", span_of(line)) : 0;

		if (r < 0)
			return error_sys(err, r, "cannot write to the folder of the name %s", name);
	} else if (!file_read_number(fd, "format", "", &format) || format != NAME_FORMAT) {
		return error_set(err, -ENOTSUP,
		                 "the name %s is not kept in format %d; use the version of hutch "
		                 "that made it, or another name",
		                 name, NAME_FORMAT);
	}
	return TAKE_FD(fd);
}

/* The kernel drops the lock however its holder ends, and it can be looked at without being taken.
 */
static int lock_slot(int folder_fd, unsigned number)
{
	AUTO_CLOSE int fd =
		fd_open(folder_fd, slot_file(number, "").text, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);

	if (fd < 0)
		return fd;
	if (fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0 ||
	    ftruncate(fd, 0) < 0)
		return last_errno();
	return TAKE_FD(fd);
}

static bool is_live(int folder_fd, unsigned number)
{
	AUTO_CLOSE int fd =
		fd_open(folder_fd, slot_file(number, "").text, O_RDONLY | O_NONBLOCK, 0);
	struct flock lock = { .l_type = F_RDLCK };

	return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static unsigned first_live(int folder_fd)
{
	for (unsigned number = 1; number <= NAME_RUNS_MAX; number++)
		if (is_live(folder_fd, number))
			return number;
	return 0;
}

int name_claim(const char *state, const char *name, struct name_slot *out, char **home,
               struct error *err)
{
	AUTO_CLOSE int names_fd = state_open_part(state, NAMES, true, err);
	unsigned number = 0;
	int r = -EAGAIN;

	if (names_fd < 0)
		return names_fd;
	/* So that the name is not removed between our opening it and our taking a place. */
	flock(names_fd, LOCK_EX);
	AUTO_CLOSE int fd = open_name(names_fd, name, true, err);
	if (fd < 0)
		return fd;
	/* An earlier guest may have locked itself out. */
	if ((mkdirat(fd, "home", 0700) < 0 && errno != EEXIST) || fchmodat(fd, "home", 0700, 0) < 0)
		return error_errno(err, "cannot create a home folder for the name %s", name);
	while (r == -EAGAIN && number < NAME_RUNS_MAX)
		r = lock_slot(fd, ++number);
	if (r == -EAGAIN)
		return error_set(err, -EBUSY,
		                 "%d runs are live under the name %s; end one, or use another name",
		                 NAME_RUNS_MAX, name);
	if (r < 0)
		return error_sys(err, r, "cannot take the name %s", name);
	*out = (struct name_slot){ slot_name(name, number), number, TAKE_FD(fd), r };
	*home = xformat("%s/" NAMES "/%s/home", state, name);
	return 0;
}

int name_listen(const struct name_slot *slot)
{
	struct file_name socket = slot_file(slot->number, ".sock");

	/* That of a run that was killed. */
	unlinkat(slot->folder_fd, socket.text, 0);
	return socket_listen_at(slot->folder_fd, socket.text);
}

int name_connect(const struct name_slot *slot)
{
	return socket_connect_at(slot->folder_fd, slot_file(slot->number, ".sock").text);
}

int name_describe(const struct name_slot *slot, const json_t *record)
{
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, record);
	return fd_write_all(slot->lock_fd, buf_span(&text));
}

static json_t *read_record(int folder_fd, unsigned number)
{
	AUTO_BUF struct buf text = { 0 };
	json_t *record = NULL;
	struct error err;

	if (file_read(folder_fd, slot_file(number, "").text, &text, RECORD_MAX) == 0)
		json_parse_object(buf_span(&text), 0, &record, &err);
	return record;
}

int name_find_live(const char *state, const char *wanted, struct name_slot *out, struct error *err)
{
	struct span suffix = span_of(wanted), plain = suffix;
	uint64_t number = 0;

	if (span_take_until(&suffix, '@', &plain) &&
	    (!span_to_u64(suffix, &number) || number == 0 || number > NAME_RUNS_MAX))
		plain = span_of(wanted);
	AUTO_FREE char *name = span_dup(plain);
	int r = policy_check_name(name, err);
	if (r < 0)
		return r;

	AUTO_CLOSE int names_fd = state_open_part(state, NAMES, false, err);
	AUTO_CLOSE int fd = names_fd < 0 ? names_fd : open_name(names_fd, name, false, err);
	if (fd < 0 && fd != -ENOENT)
		return fd;
	unsigned found = fd < 0 ? 0 : number ? (unsigned)number : first_live(fd);
	if (found == 0 || !is_live(fd, found))
		return error_set(err, -ENOENT,
		                 "no run named %s is live; `hutch names` lists those that are, and "
		                 "`hutch run --name %s` starts one",
		                 wanted, name);
	json_t *record = read_record(fd, found);
	*out = (struct name_slot){ slot_name(name, found), found, TAKE_FD(fd), -1, record };
	return 0;
}

int names_list(const char *state, struct strv *out, struct error *err)
{
	AUTO_CLOSE int names_fd = state_open_part(state, NAMES, false, err);

	if (names_fd < 0)
		return names_fd == -ENOENT ? 0 : names_fd;
	AUTO_DIR DIR *names = dir_open(names_fd, ".");
	for (struct dirent *entry; (entry = dir_next(names));)
		if (entry->d_name[0] != '.')
			strv_add(out, entry->d_name);
	strv_sort(out);
	return 0;
}

/* A home can be large, so it is moved out of the way at once, and emptied with no lock held. */
static int set_aside(int names_fd, const char *name, struct error *err)
{
	AUTO_CLOSE int fd = open_name(names_fd, name, false, err);
	char unique[13];

	if (fd < 0)
		return fd;
	if (first_live(fd))
		return error_set(err, -EBUSY, "a run named %s is live; end it first", name);
	text_random(unique, sizeof(unique), ALPHABET_ID);
	AUTO_FREE char *aside = xformat(REMOVED_PREFIX "%s", unique);
	if (renameat(names_fd, name, names_fd, aside) < 0)
		return error_errno(err, "cannot remove the name %s", name);
	return 0;
}

/* Also those whose removal was interrupted. */
static int remove_set_aside(int names_fd, const char *state, struct error *err)
{
	AUTO_DIR DIR *names = dir_open(names_fd, ".");
	int result = 0;

	for (struct dirent *entry; (entry = dir_next(names));) {
		if (strncmp(entry->d_name, REMOVED_PREFIX, strlen(REMOVED_PREFIX)) != 0)
			continue;
		AUTO_CLOSE int fd = fd_open(names_fd, entry->d_name, O_RDONLY | O_DIRECTORY, 0);
		int r = flock(fd, LOCK_EX | LOCK_NB) < 0 ? 0 : tree_remove(names_fd, entry->d_name);

		if (r < 0)
			result = error_sys(err, r, "cannot remove all of %s/" NAMES "/%s", state,
			                   entry->d_name);
	}
	return result;
}

int name_remove(const char *state, const char *name, struct error *err)
{
	int r = policy_check_name(name, err);

	if (r < 0)
		return r;
	AUTO_CLOSE int names_fd = r = state_open_part(state, NAMES, false, err);
	if (names_fd >= 0) {
		flock(names_fd, LOCK_EX);
		r = set_aside(names_fd, name, err);
		flock(names_fd, LOCK_UN);
	}
	if (r == -ENOENT)
		return error_set(
			err, r, "nothing is kept under the name %s; `hutch names` lists all", name);
	return r < 0 ? r : remove_set_aside(names_fd, state, err);
}
