#include "project/git_index.h"

#include <endian.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"

#define ENTRIES_MAX 5000000
#define CHUNK (64 * KIB)
#define ENTRY_MAX (PATH_MAX + 128)
#define FLAG_EXTENDED 0x4000
#define NAME_LEN_MASK 0xfff

/* Leaves at least a whole entry in `rest`, unless the file ends first. */
static int fill(struct git_index *index)
{
	ssize_t len = 1;

	if (index->rest.len >= ENTRY_MAX)
		return 0;
	buf_consume(&index->input, buf_len(&index->input) - index->rest.len);
	while (len > 0 && buf_len(&index->input) < ENTRY_MAX)
		len = fd_read_into(index->fd, &index->input, CHUNK);
	index->rest = buf_span(&index->input);
	return (int)MIN(len, 0);
}

int git_index_init(struct git_index *index, int fd, size_t hash_size)
{
	*index = (struct git_index){ .fd = fd, .hash_size = hash_size };

	int r = fd < 0 ? fd : fill(index);
	if (r < 0)
		return r;
	if (!span_take_prefix(&index->rest, "DIRC") ||
	    !span_take_be32(&index->rest, &index->version) ||
	    !span_take_be32(&index->rest, &index->left) || index->version < 2 ||
	    index->version > 4 || index->left > ENTRIES_MAX)
		return -EBADMSG;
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

/* Earlier versions give it whole, and pad the entry to a multiple of 8 bytes. */
static bool take_path(struct git_index *index, size_t entry_so_far, struct span *out)
{
	struct span *in = &index->rest, padding;
	size_t dropped;

	if (index->version < 4)
		return span_take_until(in, '\0', out) &&
		       span_take(in, -(entry_so_far + out->len + 1) % 8, &padding);
	if (!take_dropped(in, &dropped) || dropped > buf_len(&index->path) ||
	    !span_take_until(in, '\0', out))
		return false;
	index->path.end -= dropped;
	buf_add(&index->path, *out);
	out->data = buf_string(&index->path);
	out->len = buf_len(&index->path);
	return true;
}

static bool take_entry(struct git_index *index, struct git_entry *out)
{
	uint32_t words[10]; /* ctime and mtime, each in two, dev, ino, mode, uid, gid, size */
	struct span *in = &index->rest, head, path;
	size_t before = in->len;
	uint16_t flags;

	if (!span_take(in, sizeof(words) + index->hash_size, &head) ||
	    !span_take_be16(in, &flags) ||
	    (flags & FLAG_EXTENDED && !span_take_be16(in, &(uint16_t){ 0 })) ||
	    !take_path(index, before - in->len, &path))
		return false;
	memcpy(words, head.data, sizeof(words));
	*out = (struct git_entry){ path.data,
		                   be32toh(words[6]),
		                   be32toh(words[9]),
		                   flags >> 12 & 3,
		                   { be32toh(words[2]), be32toh(words[3]) % 1000000000 } };
	/* Git goes by this length, so with another it would see entries that we do not. */
	return path.len < NAME_LEN_MASK && (flags & NAME_LEN_MASK) == path.len;
}

int git_index_next(struct git_index *index, struct git_entry *out)
{
	int r = index->left > 0 ? fill(index) : 0;

	if (r < 0 || index->left == 0)
		return r;
	index->left--;
	return take_entry(index, out) ? 1 : -EBADMSG;
}

bool git_index_has_offsets(const struct git_index *index)
{
	/* They are found through the last extension: a name, a size, an offset and a hash. */
	off_t at = lseek(index->fd, 0, SEEK_END) - (off_t)(12 + 2 * index->hash_size);
	char name[4];

	return pread(index->fd, name, sizeof(name), at) == sizeof(name) &&
	       memcmp(name, "EOIE", sizeof(name)) == 0;
}

void git_index_done(struct git_index *index)
{
	fd_close(&index->fd);
	buf_done(&index->input);
	buf_done(&index->path);
}
