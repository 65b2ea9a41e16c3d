#include "build/parcel.h"

#include <time.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "build/key.h"

/* Longer than a tick of any file system's clock. */
#define SETTLED_AFTER_S 2
#define PENDING_MAX (256 * KIB)

struct reading {
	struct key *key;
	struct parcel *parcel; /* NULL in a survey */
	time_t last_change;
};

static int on_bytes(void *owner, struct span bytes, bool is_time, struct error *err)
{
	struct reading *reading = owner;

	if (!is_time)
		key_add_bytes(reading->key, bytes);
	if (!reading->parcel)
		return 0;
	parcel_add(reading->parcel, bytes);
	if (reading->parcel->error.code < 0)
		*err = reading->parcel->error;
	return reading->parcel->error.code;
}

/* Unlike its modification time, nobody can set a file's change time. */
static void on_file(void *owner, const struct stat *st)
{
	struct reading *reading = owner;
	const uint64_t marks[] = { st->st_dev,          st->st_ino,         st->st_ctim.tv_sec,
		                   st->st_ctim.tv_nsec, st->st_mtim.tv_sec, st->st_mtim.tv_nsec };

	key_add_bytes(reading->key, (struct span){ (const char *)marks, sizeof(marks) });
	reading->last_change = MAX(reading->last_change, st->st_ctim.tv_sec);
}

int survey_take(const struct pack_origin *context, const struct strv *sources,
                bool refuses_archives, struct survey *out, struct error *err)
{
	AUTO_KEY struct key *key = key_new();
	struct reading reading = { key };
	time_t start = time(NULL);

	key_add_text(key, "survey");
	int r = pack(context, sources,
	             &(struct pack_sink){ on_bytes, &reading, on_file, refuses_archives }, err);
	*out = (struct survey){ key_finish(key), reading.last_change + SETTLED_AFTER_S < start };
	return r;
}

int parcel_open(struct parcel *parcel, int folder_fd, uint64_t size_max, struct error *err)
{
	*parcel = (struct parcel){ fd_open(folder_fd, ".", O_TMPFILE | O_WRONLY, 0600),
		                   .size_max = size_max };
	return parcel->fd < 0
	               ? error_sys(err, parcel->fd, "cannot create a file in the state folder")
	               : 0;
}

void parcel_done(struct parcel *parcel)
{
	fd_close(&parcel->fd);
	buf_done(&parcel->pending);
}

static void flush(struct parcel *parcel)
{
	int r = fd_write_all(parcel->fd, buf_span(&parcel->pending));

	buf_done(&parcel->pending);
	if (r < 0 && parcel->error.code == 0)
		error_sys(&parcel->error, r, "cannot hold the files to copy in the state folder");
}

void parcel_add(struct parcel *parcel, struct span bytes)
{
	if (parcel->error.code < 0)
		return;
	parcel->size += bytes.len;
	if (parcel->size > parcel->size_max) {
		error_set(&parcel->error, -EFBIG,
		          "the files to copy are over the disk limit; raise it with --disk");
		return;
	}
	buf_add(&parcel->pending, bytes);
	if (buf_len(&parcel->pending) >= PENDING_MAX)
		flush(parcel);
}

int parcel_add_context(struct parcel *parcel, const struct pack_origin *context,
                       const struct strv *sources, struct sha256_text *digest, struct error *err)
{
	AUTO_KEY struct key *key = key_new();
	struct reading reading = { key, parcel };

	key_add_text(key, "contents");
	int r = pack(context, sources, &(struct pack_sink){ on_bytes, &reading }, err);
	*digest = key_finish(key);
	return r;
}

int parcel_seal(struct parcel *parcel, struct error *err)
{
	AUTO_FREE char *path = xformat("/proc/self/fd/%d", parcel->fd);

	flush(parcel);
	if (parcel->error.code < 0) {
		*err = parcel->error;
		return err->code;
	}

	int fd = fd_open(AT_FDCWD, path, O_RDONLY, 0);
	if (fd < 0)
		return error_sys(err, fd, "cannot reopen the files to copy");
	fd_close(&parcel->fd);
	parcel->fd = fd;
	return 0;
}
