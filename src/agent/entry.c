#include "agent/entry.h"

#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "agent/place.h"
#include "base/accounts.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "channel/file_protocol.h"
#include "channel/frame.h"
#include "confine/users.h"

/* A guest may set more than a client can, but an entry must fit in a frame. */
#define METADATA_SHOWN_MAX (32 * KIB)

static char attribute_names[XATTR_LIST_MAX];

static void add_time(struct buf *out, uint8_t tag, struct timespec time)
{
	uint64_t seconds = (uint64_t)MIN(MAX(time.tv_sec, 0), INT64_MAX / 1000);

	field_add_number(out, tag, seconds * 1000 + (uint64_t)time.tv_nsec / 1000000);
}

void entry_add_stat(struct buf *out, const char *path, const struct stat *st)
{
	field_add_text(out, FIELD_PATH, path);
	field_add_number(out, FIELD_MODE, st->st_mode);
	field_add_number(out, FIELD_SIZE, (uint64_t)st->st_size);
	field_add_number(out, FILE_UID, st->st_uid);
	field_add_number(out, FILE_GID, st->st_gid);
	add_time(out, FILE_ACCESSED, st->st_atim);
	add_time(out, FILE_MODIFIED, st->st_mtim);
	add_time(out, FILE_CHANGED, st->st_ctim);
}

/* In both databases the name comes first, and the id third. An id with no name stands for itself.
 */
static const char *name_of(struct known_name *known, const char *database, unsigned id)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, name, skipped, digits;
	uint64_t found;

	if (*known->text && known->id == id)
		return known->text;
	known->id = id;
	snprintf(known->text, sizeof(known->text), "%u", id);
	file_read(AT_FDCWD, database, &text, USER_DATABASE_MAX);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (span_take_until(&line, ':', &name) && span_take_until(&line, ':', &skipped) &&
		    span_take_item(&line, ':', &digits) && span_to_u64(digits, &found) &&
		    found == id) {
			snprintf(known->text, sizeof(known->text), "%.*s", SPAN_SHOWN(name));
			break;
		}
	}
	return known->text;
}

/* Takes the next attribute that is metadata from a list. `name` is followed by a NUL. */
static bool take_attribute(struct span *list, struct span *name, struct span *key)
{
	while (span_take_until(list, '\0', name)) {
		*key = *name;
		if (span_take_prefix(key, METADATA_PREFIX))
			return true;
	}
	return false;
}

static void add_metadata(struct buf *out, int dir_fd, const char *name)
{
	const struct fd_path path = fd_path(dir_fd, name);
	ssize_t len = llistxattr(path.text, attribute_names, sizeof(attribute_names));
	struct span list = { attribute_names, (size_t)MAX(len, 0) }, attribute, key;
	size_t end = buf_len(out) + METADATA_SHOWN_MAX;

	while (buf_len(out) < end && take_attribute(&list, &attribute, &key)) {
		AUTO_BUF struct buf pair = { 0 };

		buf_format(&pair, "%s:", key.data);
		len = lgetxattr(path.text, attribute.data, buf_reserve(&pair, METADATA_MAX),
		                METADATA_MAX);
		if (len < 0)
			continue;
		buf_commit(&pair, (size_t)len);
		field_add(out, FILE_METADATA, buf_span(&pair));
	}
}

int metadata_replace(int fd, const struct strv *metadata)
{
	ssize_t len = flistxattr(fd, attribute_names, sizeof(attribute_names));
	struct span list = { attribute_names, (size_t)MAX(len, 0) }, attribute, key;

	while (take_attribute(&list, &attribute, &key))
		if (fremovexattr(fd, attribute.data) < 0 && errno != ENODATA)
			return last_errno();
	for (size_t i = 0; i < metadata->count; i++) {
		struct span value = span_of(metadata->items[i]);

		if (!span_take_until(&value, ':', &key))
			return -EINVAL;
		AUTO_FREE char *name = xformat(METADATA_PREFIX "%.*s", (int)key.len, key.data);
		if (fsetxattr(fd, name, value.data, value.len, 0) < 0)
			return last_errno();
	}
	return 0;
}

static bool add_resolved_target(struct buf *out, const char *path)
{
	AUTO_PLACE(target);
	struct stat st;

	if (place_find(&target, path, (struct place_rules){ .follows_last = true }) < 0 ||
	    fstatat(target.dir_fd, target.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	field_add_text(out, FILE_TARGET, target.real);
	field_add_number(out, FILE_TARGET_MODE, st.st_mode);
	add_metadata(out, target.dir_fd, target.name);
	return true;
}

static void add_link_text(struct buf *out, int dir_fd, const char *name)
{
	char text[PATH_MAX];
	ssize_t len = readlinkat(dir_fd, name, text, sizeof(text));

	field_add(out, FILE_TARGET, (struct span){ text, (size_t)MAX(len, 0) });
}

int entry_add(struct buf *out, struct describer *describer, int dir_fd, const char *name,
              const char *path, struct stat *st)
{
	if (strlen(path) >= PATH_MAX)
		return -ENAMETOOLONG;
	if (fstatat(dir_fd, name, st, AT_SYMLINK_NOFOLLOW) < 0)
		return last_errno();
	entry_add_stat(out, path, st);
	if (S_ISLNK(st->st_mode) && (describer->bare || !add_resolved_target(out, path)))
		add_link_text(out, dir_fd, name);
	if (describer->bare)
		return 0;
	field_add_text(out, FILE_OWNER, name_of(&describer->owner, "/etc/passwd", st->st_uid));
	field_add_text(out, FILE_GROUP, name_of(&describer->group, "/etc/group", st->st_gid));
	if (!S_ISLNK(st->st_mode))
		add_metadata(out, dir_fd, name);
	return 0;
}

int entry_add_path(struct buf *out, struct describer *describer, const char *path)
{
	AUTO_PLACE(place);
	struct stat st;
	int r = place_find(&place, path, (struct place_rules){ 0 });

	return r < 0 ? r : entry_add(out, describer, place.dir_fd, place.name, path, &st);
}
