/* The files of one COPY, on their way from the context or a stage into a sandbox. */
#pragma once

#include "base/buf.h"
#include "base/sha256.h"
#include "build/copy/pack.h"

/* What the context's files look like, short of reading them. */
struct survey {
	struct sha256_text digest;
	/* None had changed lately, so any change from now on gives another digest. */
	bool settled;
};

/* Finds what is missing or unreadable, and with `refuses_archives` what ADD would unpack. */
int survey_take(const struct pack_origin *context, const struct strv *sources,
                bool refuses_archives, struct survey *out, struct error *err);

/* A file with no name, so that nothing is left of it if the builder is killed. */
struct parcel {
	int fd;
	struct buf pending;
	uint64_t size, size_max;
	struct error error; /* the first failure */
};

/* Afterwards, even on failure, parcel_done() is due. */
int parcel_open(struct parcel *parcel, int folder_fd, uint64_t size_max, struct error *err);
void parcel_done(struct parcel *parcel);
#define AUTO_PARCEL CLEANUP(parcel_done)

/* A failure is kept for parcel_seal(). */
void parcel_add(struct parcel *parcel, struct span bytes);
/* Packs sources, and gives the digest of just what was packed. */
int parcel_add_context(struct parcel *parcel, const struct pack_origin *context,
                       const struct strv *sources, struct sha256_text *digest, struct error *err);
/* Leaves `fd` read-only, and at the start. */
int parcel_seal(struct parcel *parcel, struct error *err);
