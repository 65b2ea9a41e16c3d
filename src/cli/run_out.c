#include "cli/run_out.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/quantity.h"

#define SILENCE_MAX_MS 30000
#define ENTRIES_MAX 1000000
#define SKIPS_NAMED 10
#define PARTS_MAX 65
#define FOLDER_BYTES (4 * KIB)

int run_out_init(struct run_out *out, const struct invocation *invocation, struct error *err)
{
	const struct policy *policy = &invocation->policy;

	*out = (struct run_out){
		.policy = policy,
		.dir_fds = xresize(NULL, policy->output_count, sizeof(int)),
		.bytes_left = policy->limits.of[LIMIT_DISK],
		.entries_left = ENTRIES_MAX,
		.file_fd = -1,
		.parent_fd = -1,
	};
	memset(out->dir_fds, -1, policy->output_count * sizeof(int));
	for (size_t i = 0; i < policy->output_count; i++) {
		const char *dir = policy->outputs[i].host_dir;
		AUTO_FREE char *real = NULL;
		int r = invocation_resolve_host_path(invocation, dir, &real, err);

		if (r < 0)
			return r;
		AUTO_FREE char *within = xformat("%s/.", real);
		r = out->dir_fds[i] =
			path_open_parent(within, &(struct path_maker){ .mode = 0777 });
		if (r >= 0 && faccessat(r, ".", W_OK, AT_EACCESS) < 0)
			r = last_errno();
		if (r < 0)
			return error_sys(err, r, "--out cannot write to %s", dir);
	}
	return 0;
}

static void drop_file(struct run_out *out)
{
	if (out->file_fd >= 0)
		unlinkat(out->parent_fd, out->draft, 0);
	fd_close(&out->file_fd);
	fd_close(&out->parent_fd);
	free(TAKE_PTR(out->path));
}

void run_out_done(struct run_out *out)
{
	if (!out->policy)
		return;
	drop_file(out);
	timer_stop(&out->silence);
	for (size_t i = 0; i < out->policy->output_count; i++)
		fd_close(&out->dir_fds[i]);
	free(out->dir_fds);
}

static void skip_file(struct run_out *out, const char *reason)
{
	if (++out->skipped <= SKIPS_NAMED)
		log_line("--out left out %s: %s", out->path, reason);
	drop_file(out);
}

static void fail_file(struct run_out *out, int code)
{
	out->failed = true;
	skip_file(out, code == -ELOOP ? "on the host, a link is in its way" : strerror(-code));
}

/* Renaming replaces a link or a FIFO of that name, where opening would follow or wait on it. */
static void keep_file(struct run_out *out)
{
	if (out->file_fd < 0)
		return;
	if (out->file_left > 0) {
		out->failed = true;
		skip_file(out, "it did not arrive whole");
		return;
	}
	if (renameat(out->parent_fd, out->draft, out->parent_fd, path_name(out->path)) < 0) {
		fail_file(out, last_errno());
		return;
	}
	fd_close(&out->file_fd);
	drop_file(out);
}

static bool pay_for_folder(int parent_fd, const void *context)
{
	struct run_out *out = *(struct run_out *const *)context;

	if (out->bytes_left < FOLDER_BYTES) {
		out->hit_limit = true;
		return false;
	}
	out->bytes_left -= FOLDER_BYTES;
	return true;
}

static int create_file(struct run_out *out, uint64_t mode)
{
	struct span parent = { out->path, (size_t)(path_name(out->path) - out->path) };
	char unique[17];

	out->parent_fd = path_open_folder(out->dir_fds[out->current], parent,
	                                  &(struct path_maker){ 0777, pay_for_folder, &out });
	if (out->parent_fd < 0)
		return out->parent_fd;
	text_random(unique, sizeof(unique), ALPHABET_ID);
	snprintf(out->draft, sizeof(out->draft), ".hutch-%s", unique);
	/* Of the guest's mode, only "executable" is kept. */
	out->file_fd = fd_open(out->parent_fd, out->draft, O_WRONLY | O_CREAT | O_EXCL,
	                       mode & S_IXUSR ? 0777 : 0666);
	return MIN(out->file_fd, 0);
}

static void refuse_for_size(struct run_out *out)
{
	out->hit_limit = out->failed = true;
	skip_file(out, "it would pass the disk limit");
}

static size_t count_parts(struct span path)
{
	struct span part;
	size_t count = 0;

	while (span_take_item(&path, '/', &part))
		count++;
	return count;
}

static int on_entry(struct run_out *out, struct span fields)
{
	struct error err;
	struct span path;

	keep_file(out);
	if (!field_find(fields, FIELD_PATH, &path))
		return -EPROTO;
	if (!path_is_plain(path) || count_parts(path) > PARTS_MAX) {
		log_line("--out refused the name '%.*s' from the sandbox", SPAN_SHOWN(path));
		return -EPROTO;
	}
	out->path = span_dup(path);
	out->file_left = field_number(fields, FIELD_SIZE, 0);

	int r = field_error(fields, &err);
	if (r == -EINVAL)
		skip_file(out, "it is not a regular file");
	else if (r == -EFBIG || out->file_left > out->bytes_left)
		refuse_for_size(out);
	else if (r < 0 || (r = create_file(out, field_number(fields, FIELD_MODE, 0))) < 0)
		fail_file(out, r == -ENOENT && out->hit_limit ? -EDQUOT : r);
	return 0;
}

static int on_data(struct run_out *out, struct span bytes)
{
	if (bytes.len > out->file_left || bytes.len > out->receivable)
		return -EPROTO;
	out->file_left -= bytes.len;
	out->receivable -= bytes.len;
	if (out->file_fd < 0)
		return 0;
	out->bytes_left -= MIN(bytes.len, out->bytes_left);

	int r = fd_write_all(out->file_fd, bytes);
	if (r < 0)
		fail_file(out, r);
	return 0;
}

static void request_next(struct run_out *out);

static void conclude(struct run_out *out, const char *failure)
{
	if (failure) {
		log_line("--out %s is not complete: %s", out->policy->outputs[out->current].path,
		         failure);
		out->failed = true;
	}
	drop_file(out);
	timer_stop(&out->silence);
	stream_close(TAKE_PTR(out->stream));
	out->current++;
	request_next(out);
}

static void on_silence(struct timer *timer)
{
	conclude(CONTAINER_OF(timer, struct run_out, silence), "the sandbox stopped answering");
}

static int on_frame(void *owner, struct frame *frame)
{
	struct run_out *out = owner;
	struct error err;

	timer_start(&out->silence, SILENCE_MAX_MS, on_silence);
	if (frame->type == FRAME_DATA)
		return on_data(out, frame->body);
	if (frame->type == FRAME_ENTRY && out->entries_left == 0) {
		keep_file(out);
		conclude(out, "it has more than a million files");
	} else if (frame->type == FRAME_ENTRY) {
		out->entries_left--;
		return on_entry(out, frame->body);
	} else if (frame->type != FRAME_DONE) {
		return -EPROTO;
	} else if (field_error(frame->body, &err) < 0) {
		conclude(out, err.text);
	} else {
		keep_file(out);
		conclude(out, NULL);
	}
	return 0;
}

static void on_lost(void *owner)
{
	struct run_out *out = owner;

	out->stream = NULL;
	out->channel = NULL;
	conclude(out, "the sandbox ended too soon");
}

static void request_next(struct run_out *out)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	const struct policy *policy = out->policy;

	for (; out->current < policy->output_count; out->current++) {
		const char *path = policy->outputs[out->current].path;
		AUTO_BUF struct buf fields = { 0 };

		field_add_text(&fields, FIELD_PATH, path);
		field_add_number(&fields, FIELD_SIZE, out->bytes_left);
		out->receivable = out->bytes_left;
		if (out->channel &&
		    (out->stream = stream_open(out->channel, FRAME_EXPORT, buf_span(&fields), NULL,
		                               &ops, out))) {
			timer_start(&out->silence, SILENCE_MAX_MS, on_silence);
			return;
		}
		log_line("--out %s was not copied: the sandbox ended too soon", path);
		out->failed = true;
	}
	if (out->skipped > SKIPS_NAMED)
		log_line("--out left out %" PRIu64 " more", out->skipped - SKIPS_NAMED);
	if (out->hit_limit)
		log_line("--out copies up to the disk limit (%s); raise it with --disk",
		         limit_format(LIMIT_DISK, policy->limits.of[LIMIT_DISK]).text);
	out->done(out);
}

void run_out_start(struct run_out *out, struct channel *channel, void (*done)(struct run_out *))
{
	out->channel = channel;
	out->done = done;
	request_next(out);
}
