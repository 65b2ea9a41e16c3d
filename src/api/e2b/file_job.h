/* What the requests about files share, whether those are a sandbox's or a volume's. */
#pragma once

#include "api/e2b/job.h"
#include "sandbox/lane.h"
#include "sandbox/volumes.h"

#define BINARY_TYPE "application/octet-stream"

/* A job's state. */
struct file_job {
	struct e2b_job *job;
	struct volume_visit visit; /* its `volume` is NULL for a sandbox's files */
	struct file_request request;
	char *path;           /* from the query */
	struct strv metadata; /* the same, from the headers */
	json_t *(*describe)(const struct file_entry *entry);
	void (*proceed)(struct file_job *file); /* after a wait */

	json_t *result;      /* of the one entry that a call gives */
	struct buf gathered; /* a list, or its next piece */
	const char *list_end;
	size_t count;
	uint64_t size; /* of a download */
	struct upload *upload;

	struct lane lane;
	bool wants_lane, is_spliced;
};

struct file_job *file_job_new(struct e2b_job *job, enum file_verb verb, unsigned flags,
                              json_t *(*describe)(const struct file_entry *entry));
/* Makes the call that `request` describes. The callbacks are given the job. */
int file_job_call(struct file_job *file, const struct call_ops *ops, struct error *err);
/* Proceeds, perhaps at once, when it is known how much room there is. It holds the body back. */
void file_job_weigh(struct file_job *file, void (*proceed)(struct file_job *file));
/* Charges a volume a block for each part of the path, as any of them may be new. */
int file_job_charge_path(struct file_job *file, struct error *err);

/* A `file` callback, which keeps the entry as the result. */
void file_job_keep_entry(void *job, const struct file_entry *entry);
/* Makes the call, and answers with its entries as a JSON list between `start` and `end`. */
void file_job_list(struct file_job *file, const char *start, const char *end);
/* These end the job. A response that has begun is cut off, unless it can carry an error. */
void file_job_fail(struct file_job *file, const struct error *err);
void file_job_fail_call(struct file_job *file, const struct call_end *end);

/* In download.c. */
void file_job_download(struct file_job *file);
/* In upload.c. The answer is a list of the files written; for a volume, the one file. */
void file_job_upload(struct file_job *file);
void upload_free(struct upload *upload);

/* The last part of an entry's path, and its metadata, which is NULL if there is none. */
json_t *file_entry_name(const struct file_entry *entry);
json_t *file_entry_metadata(const struct file_entry *entry);
