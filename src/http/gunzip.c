#include "http/gunzip.h"

#include <zlib.h>

#include "base/alloc.h"

#define GZIP_ONLY (16 + MAX_WBITS)

struct gunzip {
	z_stream stream;
	struct buf in;
	bool between_members;
};

struct gunzip *gunzip_new(void)
{
	struct gunzip *gunzip = NEW(struct gunzip);

	if (inflateInit2(&gunzip->stream, GZIP_ONLY) != Z_OK)
		abort(); /* out of memory */
	return gunzip;
}

void gunzip_free(struct gunzip *gunzip)
{
	if (!gunzip)
		return;
	inflateEnd(&gunzip->stream);
	buf_done(&gunzip->in);
	free(gunzip);
}

void gunzip_feed(struct gunzip *gunzip, struct span bytes)
{
	buf_add(&gunzip->in, bytes);
}

int gunzip_next(struct gunzip *gunzip, struct buf *out, size_t most, struct error *err)
{
	struct span in = span_head(buf_span(&gunzip->in), most);
	z_stream *stream = &gunzip->stream;

	if (gunzip->between_members && in.len == 0)
		return 0;
	if (TAKE(gunzip->between_members, false))
		inflateReset(stream);
	stream->next_in = (Bytef *)in.data;
	stream->avail_in = (uInt)in.len;
	stream->next_out = (Bytef *)buf_reserve(out, most);
	stream->avail_out = (uInt)most;

	int r = inflate(stream, Z_NO_FLUSH);
	buf_commit(out, most - stream->avail_out);
	buf_consume(&gunzip->in, in.len - stream->avail_in);
	gunzip->between_members = r == Z_STREAM_END;
	if (r != Z_OK && r != Z_STREAM_END && r != Z_BUF_ERROR)
		return error_set(err, -EBADMSG, "the body is not valid gzip: %s",
		                 stream->msg ?: "it cannot be read");
	return buf_len(&gunzip->in) > 0 || (r == Z_OK && stream->avail_out == 0);
}

bool gunzip_is_whole(const struct gunzip *gunzip)
{
	return gunzip->between_members && buf_len(&gunzip->in) == 0;
}
