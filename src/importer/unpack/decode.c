/* libarchive could do this too, but it does not check gzip's CRC, and would hide the tar's bytes.
 */
#include "importer/unpack/decode.h"

#define ZLIB_CONST
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "base/fd.h"

#define CHUNK (128 * KIB)
#define MAGIC_MAX 6
/* Empty blocks, padding and skipped frames give no output, and so would meet no other limit. */
#define IDLE_INPUT_MAX (32 * MIB)
#define ZLIB_GZIP_ONLY (MAX_WBITS + 16)

struct decoder {
	int in_fd, out_fd;
	uint64_t room;
	struct digest *digest;
	struct error *err;
	uint64_t taken, emitted;
	struct span input; /* read, and not yet decoded */
	char in[CHUNK], out[CHUNK];
};

/* Returns 0 at the end of the stream. */
static int refill(struct decoder *decoder, size_t least)
{
	size_t len = 0;

	if (decoder->input.len > 0)
		return 1;
	for (ssize_t got = 1; got > 0 && len < least; len += (size_t)got)
		if ((got = read(decoder->in_fd, decoder->in + len, CHUNK - len)) < 0)
			return error_errno(decoder->err, "cannot read it");
	if ((decoder->taken += len) > decoder->emitted + decoder->emitted / 8 + IDLE_INPUT_MAX)
		return error_set(decoder->err, -EBADMSG,
		                 "more than %llu MiB of its compressed data stand for nothing",
		                 IDLE_INPUT_MAX / MIB);
	decoder->input = (struct span){ decoder->in, len };
	return len > 0;
}

static int emit(struct decoder *decoder, struct span bytes)
{
	if (bytes.len > decoder->room)
		return error_set(decoder->err, -EFBIG, "it is too large");
	decoder->room -= bytes.len;
	decoder->emitted += bytes.len;
	digest_add(decoder->digest, bytes);

	int r = fd_write_all(decoder->out_fd, bytes);
	return r < 0 ? error_sys(decoder->err, r, "cannot pass it on") : 0;
}

static int copy_plain(struct decoder *decoder)
{
	int r;

	while ((r = refill(decoder, 1)) > 0)
		if ((r = emit(decoder, TAKE(decoder->input, (struct span){ 0 }))) < 0)
			break;
	return r;
}

static int inflate_members(struct decoder *decoder, z_stream *stream)
{
	bool is_between = false, has_output = false;
	int r = 0;

	while (has_output || (r = refill(decoder, 1)) > 0) {
		/* Some writers pad the last member with zeros. */
		if (is_between && decoder->input.data[0] == '\0') {
			decoder->input = span_after(decoder->input, 1);
			continue;
		}
		stream->next_in = (const Bytef *)decoder->input.data;
		stream->avail_in = (uInt)decoder->input.len;
		stream->next_out = (Bytef *)decoder->out;
		stream->avail_out = CHUNK;

		int status = inflate(stream, Z_NO_FLUSH);
		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return error_set(decoder->err, -EBADMSG, "its gzip data is corrupt (%s)",
			                 stream->msg ?: "no cause given");
		decoder->input = span_after(decoder->input, decoder->input.len - stream->avail_in);
		if ((r = emit(decoder, (struct span){ decoder->out, CHUNK - stream->avail_out })) <
		    0)
			return r;
		is_between = status == Z_STREAM_END;
		has_output = !is_between && stream->avail_out == 0;
		if (is_between)
			inflateReset(stream);
	}
	return r < 0 || is_between
	               ? r
	               : error_set(decoder->err, -EBADMSG, "its gzip data is truncated");
}

static int copy_gzip(struct decoder *decoder)
{
	z_stream stream = { 0 };

	if (inflateInit2(&stream, ZLIB_GZIP_ONLY) != Z_OK)
		return error_sys(decoder->err, -ENOMEM, "cannot start zlib");

	int r = inflate_members(decoder, &stream);
	inflateEnd(&stream);
	return r;
}

/* By default, zstd refuses a frame that needs a window of more than 128 MiB. */
static int decompress_frames(struct decoder *decoder, ZSTD_DCtx *context)
{
	bool has_output = false;
	size_t wanted = 1;
	int r = 0;

	while (has_output || (r = refill(decoder, 1)) > 0) {
		ZSTD_inBuffer in = { decoder->input.data, decoder->input.len, 0 };
		ZSTD_outBuffer out = { decoder->out, CHUNK, 0 };

		wanted = ZSTD_decompressStream(context, &out, &in);
		if (ZSTD_isError(wanted))
			return error_set(decoder->err, -EBADMSG, "its zstd data is corrupt (%s)",
			                 ZSTD_getErrorName(wanted));
		decoder->input = span_after(decoder->input, in.pos);
		if ((r = emit(decoder, (struct span){ decoder->out, out.pos })) < 0)
			return r;
		has_output = wanted > 0 && out.pos == CHUNK;
	}
	return r < 0 || wanted == 0
	               ? r
	               : error_set(decoder->err, -EBADMSG, "its zstd data is truncated");
}

static int copy_zstd(struct decoder *decoder)
{
	ZSTD_DCtx *context = ZSTD_createDCtx();

	if (!context)
		return error_sys(decoder->err, -ENOMEM, "cannot start zstd");

	int r = decompress_frames(decoder, context);
	ZSTD_freeDCtx(context);
	return r;
}

static bool has_magic(struct span start, size_t offset, struct span magic)
{
	return span_equal(span_head(span_after(start, offset), magic.len), magic);
}

int decode_stream(int in_fd, int out_fd, uint64_t most_bytes, struct digest *digest,
                  struct error *err)
{
	struct decoder decoder = { in_fd, out_fd, most_bytes, digest, err };
	int r = refill(&decoder, MAGIC_MAX);
	const struct span start = decoder.input;

	if (r <= 0)
		return r;
	if (has_magic(start, 0, SPAN("\x1f\x8b")))
		return copy_gzip(&decoder);
	/* A frame, or one that is to be skipped. */
	if (has_magic(start, 0, SPAN("\x28\xb5\x2f\xfd")) ||
	    (has_magic(start, 1, SPAN("\x2a\x4d\x18")) && (start.data[0] & 0xf0) == 0x50))
		return copy_zstd(&decoder);
	if (has_magic(start, 0, SPAN("\3757zXZ\0")) ||
	    (has_magic(start, 0, SPAN("BZh")) && has_magic(start, 4, SPAN("1A"))))
		return error_set(
			err, -ENOTSUP,
			"it is compressed with xz or bzip2, and hutch reads gzip and zstd; "
			"decompress it first, as in `xz -dc FILE | hutch template import "
			"NAME -`");
	return copy_plain(&decoder);
}
