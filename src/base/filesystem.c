#include "base/filesystem.h"

#include <linux/magic.h>
#include <sys/vfs.h>

static uint32_t type_of(int fd)
{
	struct statfs fs;

	return fstatfs(fd, &fs) < 0 ? 0 : (uint32_t)fs.f_type;
}

bool filesystem_is_remote(int fd)
{
	/* NFS, SMB in three versions, Ceph, AFS in two, 9P, Lustre, GPFS, BeeGFS, and FUSE. */
	static const uint32_t types[] = {
		NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, 0xff534d42,   0xfe534d42,
		0x00c36400,      AFS_SUPER_MAGIC, AFS_FS_MAGIC, V9FS_MAGIC,
		0x0bd00bd0,      0x47504653,      0x19830326,   0x65735546,
	};
	uint32_t found = type_of(fd);

	ARRAY_EACH(type, types) {
		if (found == *type)
			return true;
	}
	return false;
}

bool filesystem_is_virtual(int fd)
{
	uint32_t type = type_of(fd);

	/* gVisor gives no type for the files in its /proc. */
	return type == PROC_SUPER_MAGIC || type == SYSFS_MAGIC || type == 0;
}

void filesystem_note_growth(int fd, struct growth *growth)
{
	struct statfs fs;

	/* Growth that cannot be seen is taken to be great, so that all is weighed. */
	if (fstatfs(fd, &fs) < 0) {
		growth->total += 1024 * GIB;
		return;
	}
	uint64_t used = (fs.f_blocks - fs.f_bfree) * (uint64_t)fs.f_bsize;
	growth->total += used - MIN(growth->used, used);
	growth->used = used;
}
