#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "share/server/server.h"

void spot_done(struct spot *spot)
{
	if (!spot->is_borrowed)
		fd_close(&spot->fd);
}

int spot_open_folder(const struct file_server *server, struct span path)
{
	AUTO_CLOSE int fd = path_open_folder(server->root_fd, path, NULL);
	struct statfs fs;

	/* The guest resolves links itself, so one that is met here has replaced a folder. */
	if (fd < 0)
		return fd == -ELOOP ? -ESTALE : fd;
	if (fstatfs(fd, &fs) < 0)
		return last_errno();
	return fs.f_type == PROC_SUPER_MAGIC ? -ENOENT : TAKE_FD(fd);
}

int spot_find(const struct file_server *server, struct span path, struct spot *out)
{
	const char *slash = path.len ? memrchr(path.data, '/', path.len) : NULL;
	size_t start = slash ? (size_t)(slash - path.data) + 1 : 0;
	struct span name = path.len ? span_after(path, start) : SPAN(".");

	if (name.len > NAME_MAX)
		return -ENAMETOOLONG;
	int fd = spot_open_folder(server, span_head(path, start));
	if (fd < 0)
		return fd;
	*out = (struct spot){ .fd = fd };
	memcpy(out->name, name.data, name.len);
	return 0;
}

uint64_t spot_ino(dev_t device, uint64_t ino)
{
	/* The guest sees one device. Git's index has the low half, and an overlay wants the top. */
	return ino ^ ((device ^ device >> 24) & 0xffffff) << 32;
}

static enum share_place place_of(int dir_fd, const char *name, const struct statx *st)
{
	struct statfs fs;
	struct stat root;

	if (!(st->stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return SHARE_ON_SAME_MOUNT;
	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_PATH | O_NOFOLLOW, 0);
	if (fd >= 0 && fstatfs(fd, &fs) == 0 && fs.f_flags & ST_RDONLY)
		return SHARE_TOP_OF_READ_ONLY;
	return stat("/", &root) == 0 && root.st_dev == makedev(st->stx_dev_major, st->stx_dev_minor)
	               ? SHARE_TOP_OF_OWN
	               : SHARE_TOP_OF_WRITABLE;
}

int spot_stat(int dir_fd, const char *name, struct share_attr *out)
{
	struct statx st;

	if (statx(dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
	          STATX_BASIC_STATS, &st) < 0)
		return last_errno();
	if (S_ISCHR(st.stx_mode) || S_ISBLK(st.stx_mode))
		return -ENOENT;
	out->place = place_of(dir_fd, name, &st);
	out->fuse = (struct fuse_attr){
		.ino = spot_ino(makedev(st.stx_dev_major, st.stx_dev_minor), st.stx_ino),
		.size = st.stx_size,
		.blocks = st.stx_blocks,
		.atime = (uint64_t)st.stx_atime.tv_sec,
		.mtime = (uint64_t)st.stx_mtime.tv_sec,
		.ctime = (uint64_t)st.stx_ctime.tv_sec,
		.atimensec = st.stx_atime.tv_nsec,
		.mtimensec = st.stx_mtime.tv_nsec,
		.ctimensec = st.stx_ctime.tv_nsec,
		.mode = st.stx_mode,
		.nlink = st.stx_nlink,
		.uid = st.stx_uid,
		.gid = st.stx_gid,
	};
	return 0;
}

int spot_check(const struct spot *spot, const struct share_request *request, struct share_attr *out)
{
	int r = spot_stat(spot->fd, spot->name, out);

	if (r == 0 && ((request->identity && request->identity != share_identity(&out->fuse)) ||
	               (request->stamp && request->stamp != share_stamp(&out->fuse))))
		return -ESTALE;
	return r;
}

static int refuse_irregular(const struct share_attr *attr)
{
	return S_ISREG(attr->fuse.mode) ? 0 : S_ISDIR(attr->fuse.mode) ? -EISDIR : -ENXIO;
}

int spot_open(const struct spot *spot, const struct share_request *request, struct share_attr *out)
{
	int flags = (int)request->open_flags & (O_ACCMODE | O_TRUNC | O_CREAT | O_EXCL);
	int r = flags & O_CREAT && flags & O_EXCL ? -ENOENT : spot_check(spot, request, out);

	/* Merely to open a FIFO or a device has effects. */
	if (r == 0)
		r = refuse_irregular(out);
	else if (r == -ENOENT && flags & O_CREAT)
		r = 0, flags |= O_EXCL;
	if (r < 0)
		return r;

	/* Another may change the folder meanwhile, so this too must be safe. */
	AUTO_CLOSE int fd = fd_open(spot->fd, spot->name, flags | O_NOFOLLOW | O_NONBLOCK,
	                            request->mode & ALLPERMS);
	if (fd == -EEXIST && !(request->open_flags & O_EXCL) &&
	    spot_stat(spot->fd, spot->name, out) == 0 && S_ISREG(out->fuse.mode))
		fd = fd_open(spot->fd, spot->name,
		             (flags & ~(O_CREAT | O_EXCL)) | O_NOFOLLOW | O_NONBLOCK, 0);
	r = fd < 0 ? fd : spot_stat(fd, "", out);
	if (r == 0)
		r = refuse_irregular(out);
	return r < 0 ? r : TAKE_FD(fd);
}
