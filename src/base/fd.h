/* Descriptors, and small files read or written whole. Failures are negative errnos. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/types.h>

#include "base/buf.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);
#define AUTO_CLOSE CLEANUP(fd_close)

/* openat(), close-on-exec. */
int fd_open(int dir_fd, const char *path, int flags, mode_t mode);
int fd_set_nonblocking(int fd);
/* Waits for room if the descriptor does not block by itself. */
int fd_write_all(int fd, struct span bytes);
/* One read() of up to `most` bytes onto the end of a buffer. */
ssize_t fd_read_into(int fd, struct buf *out, size_t most);
/* Closes every descriptor from `first` on, but those listed. */
void fd_close_others(int first, const int *kept, size_t count);

/* Appends all that is left, which must be at most `most` bytes. */
int fd_read_all(int fd, struct buf *out, size_t most);
/* Appends a regular file of at most `most` bytes. Never blocks on a FIFO. */
int file_read(int dir_fd, const char *path, struct buf *out, size_t most);
/* Writes to a file that exists, in one call, as the kernel's control files require. */
int file_write(int dir_fd, const char *path, const char *format, ...) PRINTF(3);
/* Creates or replaces a private file, so that even after a crash it is either old or new. */
int file_replace(int dir_fd, const char *name, struct span contents);
/* A file in memory with these contents, to be read from its start. For what a message cannot hold.
 */
int memory_file_new(struct span contents);
/* In lines of the form "KEY NUMBER", finds that number. An empty key means the first line. */
bool text_find_number(struct span lines, const char *key, uint64_t *out);
bool file_read_number(int dir_fd, const char *path, const char *key, uint64_t *out);

/* Opens a folder for reading; the last part of `path` must not be a link. */
DIR *dir_open(int dir_fd, const char *path);
/* The next entry other than "." and "..". Accepts NULL, which is an empty folder. */
struct dirent *dir_next(DIR *dir);
void dir_close(DIR **dir);
#define AUTO_DIR CLEANUP(dir_close)
