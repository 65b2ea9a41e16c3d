#include "agent/place.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/filesystem.h"

#define LINKS_MAX 40
/* Who seems to own the host's files. */
#define UNMAPPED_ID 65534

struct walk {
	struct place *place; /* `real` is that of `dir_fd`, and empty for the root */
	char *path;
	struct span rest;
	size_t given_len; /* how much of the end of `rest` is the caller's, and not a link's */
	unsigned links;
	struct guide {
		uid_t uid;
		gid_t gid;
	} guides[LINKS_MAX]; /* the users whose links have led here */
	size_t guide_count;
};

bool place_is_private(const char *folder, const char *name)
{
	static const char *const harmless[] = { "cgroup",  "cmdline",       "comm",      "cwd",
		                                "environ", "limits",        "mountinfo", "mounts",
		                                "net",     "oom_score_adj", "root",      "status" };
	struct span rest = span_of(folder);
	uint64_t pid;

	if (!span_take_prefix(&rest, "/proc/") || !span_to_u64(rest, &pid) ||
	    pid != (uint64_t)getpid())
		return false;
	ARRAY_EACH(known, harmless) {
		if (strcmp(name, *known) == 0)
			return false;
	}
	return true;
}

struct fd_path fd_path(int dir_fd, const char *name)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d/%s", dir_fd, name);
	return path;
}

static int add_name(struct place *place)
{
	size_t len = strlen(place->real), room = sizeof(place->real) - len;

	return (size_t)snprintf(place->real + len, room, "/%s", place->name) < room ? 0
	                                                                            : -ENAMETOOLONG;
}

static int open_folder(int dir_fd, const char *name)
{
	return fd_open(dir_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
}

/* Takes over `fd`, which may be a failure. */
static int move_to(struct place *place, int fd)
{
	fd_close(&place->dir_fd);
	place->dir_fd = fd;
	return MIN(fd, 0);
}

static int go_to_root(struct place *place)
{
	place->real[0] = '\0';
	return move_to(place, open_folder(AT_FDCWD, "/"));
}

static int go_up(struct place *place)
{
	char *slash = strrchr(place->real, '/');

	if (!slash)
		return 0;
	*slash = '\0';
	return move_to(place, open_folder(place->dir_fd, ".."));
}

/* `right` is a bit of S_IRWXO. An owner could give itself any. */
static bool guides_may(const struct walk *walk, const struct stat *st, mode_t right)
{
	for (size_t i = 0; i < walk->guide_count; i++) {
		const struct guide *guide = &walk->guides[i];

		if (st->st_uid != guide->uid &&
		    !(st->st_mode & (st->st_gid == guide->gid ? right << 3 : right)))
			return false;
	}
	return true;
}

static int check_folder(const struct walk *walk, mode_t right)
{
	struct stat st;

	if (walk->guide_count == 0)
		return 0;
	if (fstat(walk->place->dir_fd, &st) < 0)
		return last_errno();
	return guides_may(walk, &st, right) ? 0 : PLACE_LURED;
}

static int check_arrival(const struct walk *walk, const struct place_rules *rules)
{
	const struct place *place = walk->place;
	struct stat st, folder;
	bool may;

	if (walk->guide_count == 0)
		return 0;
	if (fstatat(place->dir_fd, place->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return rules->use == PLACE_TO_CHANGE ? check_folder(walk, S_IWOTH) : 0;
	if (fstat(place->dir_fd, &folder) < 0)
		return last_errno();
	if (rules->use == PLACE_TO_READ)
		may = guides_may(walk, &st, S_IROTH);
	else if (rules->follows_last) /* to write to it, which no folder allows */
		may = S_ISDIR(st.st_mode) || guides_may(walk, &st, S_IWOTH);
	else /* to remove or replace it */
		may = guides_may(walk, &folder, S_IWOTH) &&
		      (!(folder.st_mode & S_ISVTX) || guides_may(walk, &st, 0) ||
		       guides_may(walk, &folder, 0));
	return may ? 0 : PLACE_LURED;
}

/* Puts the link's text in front of what is left. -EINVAL if it is no link. */
static int follow_link(struct walk *walk, const struct place_rules *rules)
{
	/* Opened, so that its owner and its text are those of one link. */
	AUTO_CLOSE int fd = fd_open(walk->place->dir_fd, walk->place->name, O_PATH | O_NOFOLLOW, 0);
	char text[PATH_MAX];
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return fd < 0 ? fd : last_errno();
	if (!S_ISLNK(st.st_mode))
		return -EINVAL;

	ssize_t len = readlinkat(fd, "", text, sizeof(text));
	if (len < 0)
		return last_errno();
	if (++walk->links > LINKS_MAX)
		return -ELOOP;
	if (rules->use != PLACE_TO_SEE && geteuid() == 0 && st.st_uid != 0 &&
	    st.st_uid != UNMAPPED_ID)
		walk->guides[walk->guide_count++] = (struct guide){ st.st_uid, st.st_gid };

	AUTO_FREE char *before = walk->path;
	walk->given_len = MIN(walk->given_len, walk->rest.len);
	walk->path = xformat("%.*s/%.*s", (int)len, text, (int)walk->rest.len, walk->rest.data);
	walk->rest = span_of(walk->path);
	return len > 0 && text[0] == '/' ? go_to_root(walk->place) : 0;
}

static int go_down(struct walk *walk, const struct place_rules *rules, bool is_given)
{
	struct place *place = walk->place;
	int fd = open_folder(place->dir_fd, place->name), r;

	if (fd == -ENOENT && rules->make_folder && is_given) {
		r = check_folder(walk, S_IWOTH)
		            ?: rules->make_folder(rules->context, place->dir_fd, place->name);
		fd = r < 0 && r != -EEXIST ? r : open_folder(place->dir_fd, place->name);
	}
	if (fd == -ENOTDIR) {
		r = follow_link(walk, rules);
		return r == -EINVAL ? -ENOTDIR : r;
	}
	/* If a folder was moved under us, ".." has not led where `real` says. */
	if (fd >= 0 && strcmp(place->name, "proc") == 0 && filesystem_is_virtual(fd) &&
	    !filesystem_is_virtual(place->dir_fd))
		place->real[0] = '\0';
	r = move_to(place, fd);
	return r < 0 ? r : add_name(place);
}

/* 1 once it has arrived. */
static int take_step(struct walk *walk, const struct place_rules *rules)
{
	struct place *place = walk->place;
	bool is_given = walk->rest.len <= walk->given_len;
	struct span part;

	if (!span_take_item(&walk->rest, '/', &part)) {
		snprintf(place->name, sizeof(place->name), ".");
		if (!*place->real)
			snprintf(place->real, sizeof(place->real), "/");
		return 1;
	}
	if (part.len == 0 || span_is(part, "."))
		return 0;
	if (span_is(part, ".."))
		return go_up(place);
	if (part.len > NAME_MAX)
		return -ENAMETOOLONG;
	snprintf(place->name, sizeof(place->name), "%.*s", (int)part.len, part.data);
	if (place_is_private(place->real, place->name))
		return -EACCES;

	int r = check_folder(walk, S_IXOTH);
	if (r < 0 || walk->rest.len > 0)
		return r ?: go_down(walk, rules, is_given);
	r = rules->follows_last ? follow_link(walk, rules) : -EINVAL;
	return r != -EINVAL && r != -ENOENT ? r : add_name(place) ?: 1;
}

int place_find(struct place *place, const char *path, struct place_rules rules)
{
	struct walk walk = { place, NULL, span_of(path), strlen(path) };
	int r = go_to_root(place);

	while (r == 0)
		r = take_step(&walk, &rules);
	free(walk.path);
	return r < 0 ? r : check_arrival(&walk, &rules);
}

void place_done(struct place *place)
{
	fd_close(&place->dir_fd);
}
