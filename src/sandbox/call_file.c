#include "sandbox/call_file.h"

#include <limits.h>

#include "base/alloc.h"
#include "sandbox/call_kind.h"

#define LAST_MS_OF_9999 253402300799999ULL

static struct file_number read_number(struct span fields, uint8_t tag)
{
	uint64_t value = field_number(fields, tag, UNLIMITED);

	return value > INT64_MAX ? (struct file_number){ 0 } : (struct file_number){ true, value };
}

static uint64_t read_time(struct span fields, uint8_t tag)
{
	return MIN(field_number(fields, tag, 0), LAST_MS_OF_9999);
}

static struct span read_text(struct span fields, uint8_t tag)
{
	struct span text;

	return field_find(fields, tag, &text) ? text : SPAN("");
}

static struct file_entry read_entry(struct span fields)
{
	uint64_t change = field_number(fields, FILE_CHANGE, CHANGE_NONE);
	/* With these it is about as long as its JSON, so credit bounds what a client is owed. */
	bool is_whole = read_number(fields, FIELD_MODE).is_given &&
	                read_number(fields, FIELD_SIZE).is_given &&
	                read_number(fields, FILE_MODIFIED).is_given;

	return (struct file_entry){
		.change = change < CHANGE_COUNT ? (enum file_change)change : CHANGE_NONE,
		.name = read_text(fields, FILE_NAME),
		.path = is_whole ? read_text(fields, FIELD_PATH) : SPAN(""),
		.owner = read_text(fields, FILE_OWNER),
		.group = read_text(fields, FILE_GROUP),
		.target = read_text(fields, FILE_TARGET),
		.mode = (mode_t)field_number(fields, FIELD_MODE, 0),
		.target_mode = (mode_t)field_number(fields, FILE_TARGET_MODE, 0),
		.uid = (uint32_t)field_number(fields, FILE_UID, 0),
		.gid = (uint32_t)field_number(fields, FILE_GID, 0),
		.size = read_number(fields, FIELD_SIZE).value,
		.accessed_ms = read_time(fields, FILE_ACCESSED),
		.modified_ms = read_time(fields, FILE_MODIFIED),
		.changed_ms = read_time(fields, FILE_CHANGED),
		.from = read_number(fields, FILE_FROM),
		.length = read_number(fields, FILE_LENGTH),
		.is_on_lane = field_number(fields, FIELD_FLAGS, 0) & FILE_ON_LANE &&
		              read_number(fields, FILE_LENGTH).is_given,
		.fields = fields,
	};
}

bool file_take_metadata(struct span *fields, struct span *key, struct span *value)
{
	uint8_t tag;

	while (field_take(fields, &tag, value))
		if (tag == FILE_METADATA && span_take_until(value, ':', key))
			return true;
	return false;
}

static int pass_entry(struct call *call, const struct file_entry *entry)
{
	if (call->ops->file)
		call->ops->file(call->owner, entry);
	return 0;
}

static int on_read_frame(struct call *call, struct frame *frame)
{
	bool is_first = call->listed++ == 0;

	if (frame->type == FRAME_DATA) {
		call_pass_output(call, frame);
		return 0;
	}
	const struct file_entry entry = read_entry(frame->body);
	if (frame->type != FRAME_ENTRY || !is_first || entry.path.len == 0)
		return -EPROTO;
	/* The rest has no deadline, and this is the first word. */
	timer_stop(&call->answer_due);
	return pass_entry(call, &entry);
}

static int pass_records(struct call *call, struct frame *frame, bool are_changes)
{
	struct span record;
	uint8_t tag;

	if (frame->type != FRAME_DATA)
		return -EPROTO;
	while (field_take(&frame->body, &tag, &record)) {
		const struct file_entry entry = read_entry(record);

		if (tag != FILE_RECORD)
			continue;
		if (are_changes ? entry.change == CHANGE_NONE : entry.path.len == 0)
			return -EPROTO;
		pass_entry(call, &entry);
	}
	return frame->body.len > 0 ? -EPROTO : 0;
}

static int on_list_frame(struct call *call, struct frame *frame)
{
	return pass_records(call, frame, false);
}

static int on_poll_frame(struct call *call, struct frame *frame)
{
	return pass_records(call, frame, true);
}

static int on_watch_frame(struct call *call, struct frame *frame)
{
	if (call->listed++ > 0)
		return pass_records(call, frame, true);
	if (frame->type != FRAME_STARTED)
		return -EPROTO;
	call->ops->started(call->owner, 0);
	return 0;
}

static int on_done(struct call *call, struct span fields)
{
	struct file_entry entry = read_entry(fields);

	entry.name = read_text(fields, FIELD_ID);
	return call->end.failure ? 0 : pass_entry(call, &entry);
}

/* Those that may stay silent can take as long as their tree is large. */
static const struct call_kind kinds[] = {
	[VERB_READ] = { FRAME_READ_FILE, .frame = on_read_frame },
	[VERB_WRITE] = { FRAME_WRITE_FILE, .may_stay_silent = true, .done = on_done },
	[VERB_STAT] = { FRAME_STAT, .done = on_done },
	[VERB_MAKE_FOLDER] = { FRAME_MAKE_FOLDER, .done = on_done },
	[VERB_MOVE] = { FRAME_MOVE, .may_stay_silent = true, .done = on_done },
	[VERB_CHANGE] = { FRAME_CHANGE, .done = on_done },
	[VERB_REMOVE] = { FRAME_REMOVE, .may_stay_silent = true },
	[VERB_LIST] = { FRAME_LIST_FOLDER, .may_stay_silent = true, .frame = on_list_frame },
	[VERB_WATCH] = { FRAME_WATCH, .may_stay_silent = true, .frame = on_watch_frame },
	[VERB_CREATE_WATCHER] = { FRAME_WATCHER_CREATE, .may_stay_silent = true, .done = on_done },
	[VERB_POLL_WATCHER] = { FRAME_WATCHER_POLL, .frame = on_poll_frame },
	[VERB_REMOVE_WATCHER] = { FRAME_WATCHER_REMOVE },
	[VERB_WEIGH] = { FRAME_WEIGH, .may_stay_silent = true, .done = on_done },
	[VERB_EMPTY] = { FRAME_EMPTY, .may_stay_silent = true },
};

static int check_room(const struct sandbox *sandbox, struct error *err)
{
	if (!sandbox || !sandbox->usage.disk_full)
		return 0;
	AUTO_FREE char *words = call_describe_limit(sandbox, LIMIT_DISK);
	return error_set(err, -ENOSPC, "cannot write, as the disk is full: %s", words);
}

int call_check_room(const struct call *call, struct error *err)
{
	return check_room(call->sandbox, err);
}

bool sandbox_recheck_room(struct sandbox *sandbox, struct sandbox_waiter *waiter)
{
	if (!sandbox->usage.disk_full)
		return false;
	sandbox_measure(sandbox, waiter);
	return true;
}

static void add_path(struct buf *fields, uint8_t tag, const char *path,
                     const struct sandbox *sandbox)
{
	const struct guest_defaults *defaults = sandbox ? sandbox->machine->defaults : NULL;

	field_add_text(fields, tag,
	               path && !*path && defaults && defaults->workdir ? defaults->workdir : path);
}

static void add_numbers(struct buf *fields, const struct file_request *request)
{
	const struct {
		uint8_t tag;
		struct file_number number;
	} numbers[] = {
		{ FILE_UID, request->uid },       { FILE_GID, request->gid },
		{ FIELD_MODE, request->mode },    { FILE_DEPTH, request->depth },
		{ FILE_FROM, request->from },     { FILE_TO, request->to },
		{ FILE_LAST, request->last },     { FIELD_FLAGS, { true, request->flags } },
		{ FILE_LENGTH, request->length },
	};

	ARRAY_EACH(known, numbers) {
		if (known->number.is_given)
			field_add_number(fields, known->tag, known->number.value);
	}
}

int call_file(const struct call_target *target, const struct file_request *request,
              struct error *err)
{
	AUTO_BUF struct buf fields = { 0 };

	if (MAX(span_of(request->path).len, span_of(request->destination).len) >= PATH_MAX)
		return error_set(err, -EINVAL, "a path must be shorter than %d bytes", PATH_MAX);
	if ((request->verb == VERB_WRITE || request->verb == VERB_MAKE_FOLDER) &&
	    check_room(target->sandbox, err) < 0)
		return err->code;
	add_path(&fields, FIELD_PATH, request->path, target->sandbox);
	add_path(&fields, FILE_DESTINATION, request->destination, target->sandbox);
	field_add_text(&fields, FIELD_ID, request->watcher);
	add_numbers(&fields, request);
	if (request->metadata)
		field_add_list(&fields, FILE_METADATA, request->metadata);
	return call_begin(target, &kinds[request->verb], &fields, err);
}
