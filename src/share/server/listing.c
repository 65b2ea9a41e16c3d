/* The requests that look at many files at once. */
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/fd.h"
#include "share/server/server.h"

/* In a larger folder, the rest have only their names. */
#define DESCRIBED_MAX 2048

static void add_entry(DIR *dir, dev_t device, const struct dirent *found, bool describes,
                      struct buf *out)
{
	struct span name = span_of(found->d_name);
	struct share_entry entry = { spot_ino(device, found->d_ino), found->d_type,
		                     (uint16_t)name.len };
	struct share_attr attr;

	if (found->d_type == DT_CHR || found->d_type == DT_BLK)
		return;
	if (describes && !span_is(name, ".") && !span_is(name, "..")) {
		int r = spot_stat(dirfd(dir), found->d_name, &attr);

		if (r == -ENOENT)
			return;
		if (r == 0)
			entry = (struct share_entry){ attr.fuse.ino, IFTODT(attr.fuse.mode),
				                      entry.name_len, true };
	}
	buf_add(out, SPAN_OF_OBJECT(entry));
	buf_add(out, name);
	if (entry.has_attr)
		buf_add(out, SPAN_OF_OBJECT(attr));
}

int listing_list(const struct spot *spot, struct buf *out)
{
	AUTO_DIR DIR *dir = dir_open(spot->fd, spot->name);
	struct statfs fs;
	struct stat st;

	if (!dir || fstat(dirfd(dir), &st) < 0 || fstatfs(dirfd(dir), &fs) < 0)
		return last_errno();
	if (fs.f_type == PROC_SUPER_MAGIC)
		return 0;
	for (size_t count = 0; buf_len(out) <= SHARE_LISTING_MAX; count++) {
		errno = 0;
		const struct dirent *found = readdir(dir);

		if (!found)
			return -errno;
		add_entry(dir, st.st_dev, found, count < DESCRIBED_MAX, out);
	}
	return -EOVERFLOW;
}

/* `spot` is open at `folder`, unless that has gone. */
static uint32_t stamp_of(struct file_server *server, struct spot *spot, struct span folder,
                         struct span name, bool pins)
{
	const struct share_request request = { .open_flags = O_RDONLY };
	AUTO_BUF struct buf path = { 0 };
	struct share_attr attr;

	memcpy(spot->name, name.data, name.len);
	spot->name[name.len] = '\0';
	if (spot->fd < 0)
		return 0;

	AUTO_CLOSE int fd = pins ? spot_open(spot, &request, &attr) : -1;
	if (fd < 0)
		return spot_stat(spot->fd, spot->name, &attr) == 0 ? share_stamp(&attr.fuse) : 0;
	buf_add(&path, folder);
	buf_format(&path, "%s%s", folder.len ? "/" : "", spot->name);
	pin_add(server, buf_span(&path), share_stamp(&attr.fuse), fd);
	return share_stamp(&attr.fuse);
}

int listing_compare(struct file_server *server, struct span records, struct buf *out)
{
	AUTO_SPOT struct spot spot = SPOT_NONE;
	struct span name, folder = { 0 };
	uint8_t pins;

	while (span_take_counted(&records, 1, &name)) {
		if (name.len > 0) {
			if (!share_path_is_valid(name) || span_has(name, '/') ||
			    !span_take_u8(&records, &pins))
				return -EINVAL;
			buf_add_be32(out, stamp_of(server, &spot, folder, name, pins));
			continue;
		}
		if (!span_take_counted(&records, 2, &folder) || !share_path_is_valid(folder))
			return -EINVAL;
		fd_close(&spot.fd);
		spot.fd = spot_open_folder(server, folder);
	}
	return records.len ? -EINVAL : 0;
}
