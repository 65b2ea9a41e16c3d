#include "sandbox/call_file.h"

#include "base/alloc.h"
#include "sandbox/call_kind.h"

static int on_read_frame(struct call *call, struct frame *frame)
{
	if (frame->type != FRAME_DATA)
		return -EPROTO;
	call_pass_output(call, frame);
	return 0;
}

static const struct call_kind reading = { FRAME_READ_FILE, .frame = on_read_frame };
static const struct call_kind writing = { FRAME_WRITE_FILE, .may_stay_silent = true };

int call_read_file(const struct call_target *target, const char *path, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	field_add_text(&fields, FIELD_PATH, path);
	return call_begin(target, &reading, &fields, err);
}

int call_write_file(const struct call_target *target, const char *path, struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	if (target->sandbox->usage.disk_full) {
		AUTO_FREE char *words = call_describe_limit(target->sandbox, LIMIT_DISK);

		return error_set(err, -ENOSPC, "cannot write %s: %s", path, words);
	}
	field_add_text(&fields, FIELD_PATH, path);
	return call_begin(target, &writing, &fields, err);
}
