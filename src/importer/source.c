#include "importer/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "importer/digest.h"

int source_parse_digest(struct span text, struct sha256_text *out, struct error *err)
{
	struct span hex = text;

	if (span_take_prefix(&hex, "sha256:") && hex.len == sizeof(out->text) - 1) {
		snprintf(out->text, sizeof(out->text), "%.*s", (int)hex.len, hex.data);
		if (strspn(out->text, ALPHABET_HEX) == hex.len)
			return 0;
	}
	return error_set(
		err, -EINVAL,
		"'%.*s' is not a digest that hutch takes: sha256: and 64 hexadecimal digits",
		SPAN_SHOWN(text));
}

struct checked_sink {
	struct sink sink, *next;
	const struct blob *blob;
	struct digest *digest;
	uint64_t len;
};

static int write_checked(struct sink *sink, struct span bytes, struct error *err)
{
	struct checked_sink *checked = CONTAINER_OF(sink, struct checked_sink, sink);

	if ((checked->len += bytes.len) > checked->blob->size)
		return error_set(err, -EBADMSG,
		                 "it is longer than the %" PRIu64 " bytes listed for it",
		                 checked->blob->size);
	if (*checked->blob->digest.text)
		digest_add(checked->digest, bytes);
	return checked->next->write(checked->next, bytes, err);
}

int source_read(struct source *source, const struct blob *blob, struct sink *sink,
                struct error *err)
{
	AUTO_DIGEST struct digest digest = digest_start();
	struct checked_sink checked = { { write_checked }, sink, blob, &digest };
	int r = source->fetch(source, blob, &checked.sink, err);

	if (r < 0)
		return r;
	if (blob->size != BLOB_SIZE_UNKNOWN && checked.len < blob->size)
		return error_set(err, -EBADMSG,
		                 "it is truncated, at %" PRIu64 " of %" PRIu64 " bytes",
		                 checked.len, blob->size);

	const struct sha256_text found = digest_finish(&digest);
	if (*blob->digest.text && strcmp(found.text, blob->digest.text) != 0)
		return error_set(err, -EBADMSG,
		                 "it is corrupt: its digest is sha256:%s, and should be sha256:%s",
		                 found.text, blob->digest.text);
	return 0;
}

static int write_to_buf(struct sink *sink, struct span bytes, struct error *err)
{
	const struct buf_sink *to = CONTAINER_OF(sink, struct buf_sink, sink);

	if (buf_len(to->out) + bytes.len > to->most)
		return error_set(err, -EMSGSIZE, "it is larger than %llu MiB", to->most / MIB);
	buf_add(to->out, bytes);
	return 0;
}

struct buf_sink buf_sink_of(struct buf *out, size_t most)
{
	return (struct buf_sink){ { write_to_buf }, out, most };
}

int source_read_whole(struct source *source, const struct blob *blob, struct buf *out, size_t most,
                      struct error *err)
{
	struct buf_sink sink = buf_sink_of(out, most);

	return source_read(source, blob, &sink.sink, err);
}

int sink_fill_from(struct sink *sink, int fd, struct error *err)
{
	char chunk[128 * KIB];

	for (;;) {
		ssize_t len = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));

		if (len <= 0)
			return len < 0 ? error_errno(err, "cannot read it") : 0;

		int r = sink->write(sink, (struct span){ chunk, (size_t)len }, err);
		if (r < 0)
			return r;
	}
}

static int fetch_stream(struct source *source, const struct blob *blob, struct sink *sink,
                        struct error *err)
{
	return sink_fill_from(sink, CONTAINER_OF(source, struct stream_source, source)->fd, err);
}

struct stream_source stream_source_of(int fd)
{
	return (struct stream_source){ { fetch_stream }, fd };
}
