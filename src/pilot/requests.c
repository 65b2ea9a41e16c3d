/* The host's requests. Each is a list of steps, which are questions to the driver or the guest. */
#include "base/alloc.h"
#include "base/fd.h"
#include "base/list.h"
#include "pilot/pilot.h"

#define REQUESTS_MAX 256

enum awaited {
	AWAITS_NOTHING,
	AWAITS_GUEST,
	AWAITS_DRIVER,
	AWAITS_PARKING,
};

struct request;
/* Returns what it has asked for, or an error that ends the request. */
typedef int step_fn(struct request *request, struct error *err);

struct request {
	struct list link;
	struct stream *stream; /* NULL once the host has left it */
	uint8_t type;
	step_fn *const *next_step;
	struct buf fields, results;
};

static struct list queue = LIST_INIT(queue), followers = LIST_INIT(followers);
static size_t request_count;
static enum awaited awaited;
/* The last answer, for the next step. */
static struct buf answer;
static struct fds transport;

static enum runner runner; /* 0 until BOOT */
static bool is_resting, is_parked;
static struct buf last_measures;

bool guest_may_share(void)
{
	return runner != RUNNER_RUNSC;
}

static int give_order(enum order order, struct span fields, bool with_moment)
{
	AUTO_BUF struct buf all = { 0 };

	if (with_moment)
		orders_add_moment(&all);
	buf_add(&all, fields);
	link_tell(pilot_link(), order, buf_span(&all));
	return AWAITS_GUEST;
}

static int ask_driver(enum driver_request request, struct span fields)
{
	watchdog_set_vigil(VIGIL_NONE);
	driver_ask(request, fields);
	return AWAITS_DRIVER;
}

static int start_vmm(struct request *request, struct error *err)
{
	struct span fields = buf_span(&request->fields);

	runner = (enum runner)field_number(fields, FIELD_RUNNER, RUNNER_QEMU_EMULATED);
	is_parked = true;
	watchdog_start(fields);
	return ask_driver(DRIVER_START, fields);
}

static int take_transport(struct request *request, struct error *err)
{
	if (!is_parked)
		return AWAITS_NOTHING;
	if (transport.count == 0)
		return error_set(err, -EPROTO, "the driver gave no link to the sandbox's kernel");
	link_unpark(pilot_link(), transport.items[0], transport.items[transport.count - 1]);
	is_parked = false;
	watchdog_set_vigil(VIGIL_STARTING);
	return AWAITS_NOTHING;
}

/* The time in an order would be stale by however long the guest took to start listening. */
static int reach_guest(struct request *request, struct error *err)
{
	return give_order(ORDER_MEASURE, SPAN(""), false);
}

static int note_origin(struct request *request, struct error *err)
{
	struct span reason;

	if (field_number(buf_span(&answer), FIELD_RESTORE, 0))
		field_add_number(&request->results, FIELD_RESTORE, 1);
	else if (field_find(buf_span(&answer), FIELD_NOT_RESTORED, &reason))
		field_add(&request->results, FIELD_NOT_RESTORED, reason);
	return AWAITS_NOTHING;
}

static int furnish(struct request *request, struct error *err)
{
	bool is_restored = field_number(buf_span(&request->results), FIELD_RESTORE, 0);

	return give_order(is_restored ? ORDER_RENEW : ORDER_FURNISH, buf_span(&request->fields),
	                  true);
}

static int open_for_channels(struct request *request, struct error *err)
{
	pilot_open_for_channels();
	return AWAITS_NOTHING;
}

static int rest(struct request *request, struct error *err)
{
	if (is_parked)
		return error_set(err, -EALREADY, "the sandbox has been saved already");
	is_resting = true;
	watchdog_set_vigil(VIGIL_SYNCING);
	return give_order(ORDER_REST, buf_span(&request->fields), false);
}

static int park(struct request *request, struct error *err)
{
	if (field_number(buf_span(&request->fields), PILOT_RESTS_ONLY, 0))
		return AWAITS_NOTHING;
	is_parked = true;
	link_park(pilot_link());
	return AWAITS_PARKING;
}

static int save_vmm(struct request *request, struct error *err)
{
	return is_parked ? ask_driver(DRIVER_SAVE, SPAN("")) : AWAITS_NOTHING;
}

static int continue_vmm(struct request *request, struct error *err)
{
	if (!is_parked)
		return AWAITS_NOTHING;
	/* Not before: the guest would have been saved in the middle of dialling again. */
	fds_done(&transport);
	return ask_driver(DRIVER_CONTINUE, SPAN(""));
}

static int wake(struct request *request, struct error *err)
{
	return TAKE(is_resting, false) ? give_order(ORDER_WAKE, SPAN(""), true) : AWAITS_NOTHING;
}

static int measure(struct request *request, struct error *err)
{
	return is_parked ? AWAITS_NOTHING : give_order(ORDER_MEASURE, SPAN(""), false);
}

/* Whatever the guest has sent, what is passed on is small and well formed. */
static void keep_measures(struct span fields)
{
	const struct measures measures = orders_read_measures(fields);

	buf_done(&last_measures);
	orders_add_measures(&last_measures, &measures);
}

static int give_measures(struct request *request, struct error *err)
{
	if (!is_parked)
		keep_measures(buf_span(&answer));
	buf_add(&request->results, buf_span(&last_measures));
	return AWAITS_NOTHING;
}

static int cull(struct request *request, struct error *err)
{
	if (is_parked)
		return error_set(err, -EBUSY, "the sandbox is being saved");
	return give_order(ORDER_CULL, SPAN(""), false);
}

static const struct recipe {
	uint8_t type;
	step_fn *steps[7];
} recipes[] = {
	{ FRAME_BOOT,
	  { start_vmm, note_origin, take_transport, reach_guest, furnish, open_for_channels } },
	{ FRAME_SAVE, { rest, park, save_vmm } },
	{ FRAME_CONTINUE, { continue_vmm, take_transport, reach_guest, wake } },
	{ FRAME_MEASURE, { measure, give_measures } },
	{ FRAME_CULL, { cull } },
};

static void request_free(struct request *request)
{
	request_count--;
	list_remove(&request->link);
	buf_done(&request->fields);
	buf_done(&request->results);
	free(request);
}

static struct request *current(void)
{
	return CONTAINER_OF(queue.next, struct request, link);
}

static void finish_current(const struct error *err)
{
	struct request *request = current();

	/* Nothing could be done with a guest that did not start, or that cannot go on. */
	if (err && (request->type == FRAME_BOOT || request->type == FRAME_CONTINUE))
		pilot_end(err);
	if (request->stream && err)
		stream_fail(request->stream, err);
	else if (request->stream)
		stream_finish(request->stream, buf_span(&request->results));
	list_shift(&queue);
	request_free(request);
	watchdog_set_vigil(is_parked ? VIGIL_NONE : VIGIL_USUAL);
	watchdog_set_busy(false);
}

static void advance(void)
{
	while (awaited == AWAITS_NOTHING && !list_empty(&queue)) {
		struct request *request = current();
		step_fn *step = *request->next_step++;
		struct error err;
		int r = step ? step(request, &err) : AWAITS_NOTHING;

		if (!step || r < 0)
			finish_current(r < 0 ? &err : NULL);
		else
			awaited = (enum awaited)r;
	}
	watchdog_set_busy(awaited != AWAITS_NOTHING);
}

static void take_answer(struct span fields)
{
	struct error err;

	awaited = AWAITS_NOTHING;
	buf_done(&answer);
	buf_add(&answer, fields);
	if (field_error(fields, &err) < 0)
		finish_current(&err);
	advance();
}

static void tell_followers(struct span measures)
{
	keep_measures(measures);
	LIST_EACH(link, &followers) {
		struct stream *stream = CONTAINER_OF(link, struct request, link)->stream;

		/* Each says all that the earlier ones did, so a flood may be thinned. */
		if (!stream_congested(stream))
			stream_send(stream, FRAME_ENTRY, buf_span(&last_measures));
	}
}

int requests_hear_guest(uint8_t type, struct span fields)
{
	if (type == ORDER_DONE && awaited == AWAITS_GUEST)
		take_answer(fields);
	else if (type == ORDER_USAGE || type == ORDER_ENDED)
		tell_followers(fields);
	else
		return -EPROTO;
	if (type == ORDER_ENDED)
		pilot_end(NULL);
	return 0;
}

void requests_hear_driver(struct span fields, struct fds *fds)
{
	if (fds->count > 0) {
		fds_done(&transport);
		transport = TAKE(*fds, (struct fds){ 0 });
	}
	take_answer(fields);
}

void requests_hear_parked(void)
{
	take_answer(SPAN(""));
}

static int on_frame(void *owner, struct frame *frame)
{
	return -EPROTO;
}

static void on_lost(void *owner)
{
	struct request *request = owner;

	request->stream = NULL;
	if (request->type == FRAME_FOLLOW)
		request_free(request);
}

static int admit(uint8_t type, const struct recipe **out, struct error *err)
{
	ARRAY_EACH(recipe, recipes)
		if (recipe->type == type)
			*out = recipe;
	if (!*out && type != FRAME_FOLLOW)
		return error_set(err, -ENOSYS, "this sandbox's pilot is too old for that");
	if (request_count == REQUESTS_MAX)
		return error_set(err, -EBUSY, "this sandbox's pilot has too many requests");
	if (*out && (type == FRAME_BOOT) == (runner != 0))
		return error_set(err, -EINVAL, "a sandbox is booted first, and once");
	return 0;
}

void requests_take(struct stream *stream, struct frame *frame)
{
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	const struct recipe *recipe = NULL;
	struct error err;

	if (admit(frame->type, &recipe, &err) < 0) {
		stream_fail(stream, &err);
		return;
	}

	struct request *request = NEW(struct request);
	request_count++;
	request->stream = stream;
	request->type = frame->type;
	request->next_step = recipe ? recipe->steps : NULL;
	buf_add(&request->fields, frame->body);
	list_append(recipe ? &queue : &followers, &request->link);
	stream_bind(stream, &ops, request);
	advance();
}

static void end_each(struct list *requests, const struct error *err)
{
	LIST_EACH(link, requests) {
		struct stream *stream = CONTAINER_OF(link, struct request, link)->stream;

		if (stream && err)
			stream_fail(stream, err);
		else if (stream)
			stream_finish(stream, SPAN(""));
	}
}

void requests_end(const struct error *err)
{
	end_each(&queue, err ?: &(struct error){ -EPIPE, "the sandbox has ended" });
	end_each(&followers, err);
}
