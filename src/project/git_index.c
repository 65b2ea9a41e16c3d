#include "project/git_index.h"

#include <limits.h>

#include "base/fd.h"

#define ENTRIES_MAX 5000000
#define CHUNK (64 * KIB)
#define ENTRY_MAX (PATH_MAX + 128)
#define FLAG_EXTENDED 0x4000
#define NAME_LEN_MASK 0xfff

static int fill(struct git_index *index)
{
	ssize_t len = 1;

	while (len > 0 && buf_len(&index->input) < ENTRY_MAX)
		len = fd_read_into(index->fd, &index->input, CHUNK);
	return (int)MIN(len, 0);
}

int git_index_init(struct git_index *index, int fd, size_t hash_size)
{
	*index = (struct git_index){ .fd = fd, .hash_size = hash_size };

	int r = fd < 0 ? fd : fill(index);
	struct span in = buf_span(&index->input);
	if (r < 0)
		return r;
	if (!span_take_prefix(&in, "DIRC") || !span_take_be32(&in, &index->version) ||
	    !span_take_be32(&in, &index->left) || index->version < 2 || index->version > 4 ||
	    index->left > ENTRIES_MAX)
		return -EBADMSG;
	buf_consume(&index->input, buf_len(&index->input) - in.len);
	return 0;
}

/* Version 4 gives how much to take off the end of the last path. */
static bool take_dropped(struct span *in, size_t *out)
{
	uint8_t byte = 0x80;

	for (*out = SIZE_MAX; byte & 0x80; *out = (*out + 1) << 7 | (byte & 0x7f))
		if ((*out != SIZE_MAX && *out > PATH_MAX) || !span_take_u8(in, &byte))
			return false;
	return true;
}

static bool take_entry(struct git_index *index, struct span *in, struct git_entry *out)
{
	uint32_t words[10]; /* ctime and mtime, each in two, dev, ino, mode, uid, gid, size */
	size_t before = in->len, dropped = buf_len(&index->path);
	struct span skipped, name;
	uint16_t flags;

	ARRAY_EACH(word, words) {
		if (!span_take_be32(in, word))
			return false;
	}
	if (!span_take(in, index->hash_size, &skipped) || !span_take_be16(in, &flags) ||
	    !span_take(in, flags & FLAG_EXTENDED ? 2 : 0, &skipped) ||
	    (index->version == 4 && !take_dropped(in, &dropped)) ||
	    dropped > buf_len(&index->path) || !span_take_until(in, '\0', &name) ||
	    !span_take(in, index->version == 4 ? 0 : -(before - in->len) % 8, &skipped))
		return false;
	index->path.end -= dropped;
	buf_add(&index->path, name);
	*out = (struct git_entry){ buf_string(&index->path),
		                   words[6],
		                   words[9],
		                   flags >> 12 & 3,
		                   { words[2], words[3] % 1000000000 } };
	/* Git goes by this length, so with another it would see entries that we do not. */
	return buf_len(&index->path) < NAME_LEN_MASK &&
	       (flags & NAME_LEN_MASK) == buf_len(&index->path);
}

int git_index_next(struct git_index *index, struct git_entry *out)
{
	int r = index->left > 0 ? fill(index) : 0;
	struct span in = buf_span(&index->input);

	if (r < 0 || index->left == 0)
		return r;
	if (!take_entry(index, &in, out))
		return -EBADMSG;
	buf_consume(&index->input, buf_len(&index->input) - in.len);
	index->left--;
	return 1;
}

void git_index_done(struct git_index *index)
{
	fd_close(&index->fd);
	buf_done(&index->input);
	buf_done(&index->path);
}
