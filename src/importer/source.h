/* Where an image's bytes come from: a registry, a folder of blobs, a tarball, or a root folder. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/sha256.h"

#define BLOB_SIZE_UNKNOWN UINT64_MAX
#define MEDIA_TYPE_SIZE 128

struct blob {
	struct sha256_text digest; /* empty if it is not known */
	uint64_t size;
	/* In place of the digest: a manifest's tag, or the path of a layout's file. Borrowed. */
	const char *name;
	bool is_manifest;
};

struct sink {
	int (*write)(struct sink *sink, struct span bytes, struct error *err);
};

struct source {
	/* Gives the sink each byte once, in order. It may be called in a forked child. */
	int (*fetch)(struct source *source, const struct blob *blob, struct sink *sink,
	             struct error *err);
	char manifest_type[MEDIA_TYPE_SIZE]; /* what a registry called the last that it sent */
};

/* "sha256:" and 64 digits. */
int source_parse_digest(struct span text, struct sha256_text *out, struct error *err);
/* Fetches, and checks the size and the digest. The sink has had the bytes before that is known. */
int source_read(struct source *source, const struct blob *blob, struct sink *sink,
                struct error *err);
/* The same, for a document of at most `most` bytes. */
int source_read_whole(struct source *source, const struct blob *blob, struct buf *out, size_t most,
                      struct error *err);
int sink_fill_from(struct sink *sink, int fd, struct error *err);

struct buf_sink {
	struct sink sink;
	struct buf *out;
	size_t most;
};

struct buf_sink buf_sink_of(struct buf *out, size_t most);

/* One stream, such as a tarball or stdin. */
struct stream_source {
	struct source source;
	int fd;
};

struct stream_source stream_source_of(int fd);
