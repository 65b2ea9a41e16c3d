/*
 * Loaded into every program under a gVisor that refuses AT_NO_AUTOMOUNT, as Debian 12's does: ls
 * and stat always give that flag. Nothing is mounted on demand there, so it is simply dropped.
 *
 * It runs in any template, so it asks for no particular libc.
 */
#include <linux/fcntl.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))

long syscall(long number, ...);
EXPORTED int statx(int dir_fd, const char *path, int flags, unsigned mask, void *out);
EXPORTED int fstatat(int dir_fd, const char *path, void *out, int flags);
EXPORTED int fstatat64(int dir_fd, const char *path, void *out, int flags);

int statx(int dir_fd, const char *path, int flags, unsigned mask, void *out)
{
	return (int)syscall(SYS_statx, dir_fd, path, flags & ~AT_NO_AUTOMOUNT, mask, out);
}

int fstatat(int dir_fd, const char *path, void *out, int flags)
{
	return (int)syscall(SYS_newfstatat, dir_fd, path, out, flags & ~AT_NO_AUTOMOUNT);
}

int fstatat64(int dir_fd, const char *path, void *out, int flags)
{
	return fstatat(dir_fd, path, out, flags);
}
