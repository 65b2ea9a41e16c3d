#include "isolation/step.h"

#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/loop.h"
#include "channel/channel.h"
#include "isolation/process/process.h"
#include "policy/quantity.h"

#define MACHINE_ID "step"

struct running_step {
	const struct build_step *step;
	const struct policy *policy;
	struct machine *machine;
	struct channel *channel;
	struct timer deadline;
	struct watch feed;
	bool has_status, is_over;
	int status;
	struct error failure;
};

static void stop(struct running_step *running)
{
	running->is_over = true;
	timer_stop(&running->deadline);
	machine_stop(running->machine);
}

static void stop_at_limit(struct running_step *running, enum limit limit)
{
	error_format(&running->failure, -ECANCELED, false,
	             "stopped by the %s limit (%s); raise it with --%s", limit_name(limit),
	             limit_format(limit, running->policy->limits.of[limit]).text,
	             limit_name(limit));
	stop(running);
}

static int on_frame(void *owner, struct frame *frame)
{
	struct running_step *running = owner;
	const struct build_step *step = running->step;

	if (frame->type == FRAME_DATA || frame->type == FRAME_STDERR)
		step->output(step->owner, frame->type == FRAME_STDERR, frame->body);
	if (frame->type != FRAME_DONE || running->is_over || running->has_status)
		return 0;
	if (field_error(frame->body, &running->failure) < 0) {
		stop(running);
		return 0;
	}
	running->has_status = true;
	running->status = (int)(field_number(frame->body, FIELD_STATUS, SIGKILL) & 0xffff);
	machine_measure(running->machine, running->status != 0);
	return 0;
}

static void on_measured(void *owner, const struct usage *usage)
{
	struct running_step *running = owner;
	enum limit hit = usage_new_hit(&(struct usage){ 0 }, usage);

	if (running->is_over)
		return;
	if (usage->stuck != LIMIT_COUNT)
		stop_at_limit(running, usage->stuck);
	else if (usage->disk_full)
		stop_at_limit(running, LIMIT_DISK);
	else if (running->has_status && running->status != 0 && hit != LIMIT_COUNT)
		stop_at_limit(running, hit);
	else if (running->has_status)
		stop(running);
}

static void on_deadline(struct timer *timer)
{
	stop_at_limit(CONTAINER_OF(timer, struct running_step, deadline), LIMIT_TIMEOUT);
}

static void on_lost(void *owner)
{
	struct running_step *running = owner;

	if (!running->has_status)
		stop(running);
}

static void on_channel_failed(void *owner, const struct error *err)
{
	struct running_step *running = owner;

	channel_free(TAKE_PTR(running->channel));
	stop(running);
}

static void on_feed_room(struct watch *watch, uint32_t events)
{
	struct running_step *running = CONTAINER_OF(watch, struct running_step, feed);
	int r = sys_result(sendfile(watch->fd, running->step->input_fd, NULL, MIB));

	if (r > 0 || r == -EAGAIN)
		return;
	watch_close(watch);
	if (r == 0 || r == -EPIPE || running->is_over)
		return;
	error_format(&running->failure, r, true, "cannot pass on the step's input");
	stop(running);
}

/* A file cannot be passed to another kernel, so there it is fed through a pipe. */
static int open_input(struct running_step *running)
{
	int ends[2];

	if (!level_has_own_kernel(running->policy->level))
		return fcntl(running->step->input_fd, F_DUPFD_CLOEXEC, 0);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	fd_set_nonblocking(ends[1]);
	watch_start(&running->feed, ends[1], EPOLLOUT, on_feed_room);
	return ends[0];
}

static void on_connected(void *owner, int channel_fd)
{
	static const struct channel_ops channel_ops = { .failed = on_channel_failed };
	static const struct stream_ops ops = { on_frame, NULL, on_lost };
	struct running_step *running = owner;
	const struct guest_defaults *defaults = running->machine->defaults;
	const struct build_step *step = running->step;
	AUTO_FDS struct fds input = { 0 };
	AUTO_BUF struct buf fields = { 0 };

	field_add_list(&fields, FIELD_ARG, step->argv);
	field_add_list(&fields, FIELD_ENV, &defaults->env);
	field_add_list(&fields, FIELD_ENV, &running->policy->env);
	field_add_text(&fields, FIELD_IMAGE_USER, defaults->user);
	field_add_text(&fields, FIELD_CWD, defaults->workdir ?: "/");
	running->channel = channel_new(channel_fd, &channel_ops, running);
	if (step->input_fd > 0)
		fds_push(&input, open_input(running));
	if (step->input_fd > 0 && (input.count == 0 || input.items[0] < 0))
		error_format(&running->failure, last_errno(), true,
		             "cannot pass on the step's input");
	if (buf_len(&fields) > FRAME_REQUEST_MAX)
		error_format(&running->failure, -E2BIG, false,
		             "the command and its variables are larger than 4M");
	if (running->failure.code)
		stop(running);
	else
		stream_open(running->channel, FRAME_SPAWN, buf_span(&fields), &input, &ops,
		            running);
}

static void on_stopped(void *owner, const struct error *err)
{
	struct running_step *running = owner;

	timer_stop(&running->deadline);
	watch_close(&running->feed);
	channel_free(TAKE_PTR(running->channel));
	if (err)
		running->failure = *err;
	else if (!running->has_status && !running->failure.code)
		error_format(&running->failure, -EPIPE, false, "the sandbox ended unexpectedly");
}

static void on_removed(void *owner)
{
	((struct running_step *)owner)->machine = NULL;
}

static void describe_root(const struct build_step *step, struct template_handle *out)
{
	for (size_t i = 0; i < step->layer_paths->count; i++)
		strv_add(&out->layer_paths, step->layer_paths->items[i]);
	env_merge(&out->record.env, step->env);
	out->record.user = step->user ? xstrdup(step->user) : NULL;
	out->record.workdir = step->workdir ? xstrdup(step->workdir) : NULL;
}

static int run_to_end(struct running_step *running, struct isolation *isolation, struct error *err)
{
	static const struct machine_events events = { on_connected, on_measured, on_stopped,
		                                      on_removed };
	const struct limits *limits = &running->policy->limits;
	AUTO_TEMPLATE struct template_handle root = { 0 };
	const struct machine_spec spec = { MACHINE_ID,        *limits,
		                           &events,           running,
		                           .template = &root, .level = running->policy->level };

	describe_root(running->step, &root);
	int r = machine_start(isolation, &spec, &running->machine, err);
	if (r < 0)
		return r;
	if (limits->of[LIMIT_TIMEOUT] != UNLIMITED)
		timer_start(&running->deadline, limits->of[LIMIT_TIMEOUT], on_deadline);
	while (running->machine)
		loop_run_once();
	egress_settle(isolation->egress);
	if (running->failure.code)
		*err = running->failure;
	return running->failure.code;
}

int build_step_run(const struct policy *policy, const struct build_step *step,
                   const struct layer_draft *draft, int *status, struct error *err)
{
	struct running_step running = { step, policy };
	struct isolation *isolation = NULL;
	int r = isolation_open_for_step(policy, draft, &isolation, err);
	json_t *refusal;
	size_t i;

	if (r < 0)
		return r;
	r = run_to_end(&running, isolation, err);
	json_array_foreach(egress_blocked(isolation->egress), i, refusal)
		egress_explain(refusal, NULL);
	if (r == 0 && running.status == 0)
		r = process_keep_layer(isolation, MACHINE_ID, draft, err);
	isolation_close(isolation);
	*status = running.status;
	return r;
}
