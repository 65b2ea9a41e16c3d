#include "sandbox/builds.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/program.h"
#include "base/socket.h"
#include "layers/build_order.h"
#include "policy/for_build.h"
#include "sandbox/admission.h"
#include "sandbox/templates.h"
#include "sandbox/uploads.h"

#define RUNNING_MAX 8 /* of one tenant */
#define RUNNING_IN_ALL_MAX 32
#define REMEMBERED_MAX 64 /* of one tenant */
#define BUILD_WITHIN_MS (UINT64_C(60) * 60 * 1000)
/* What the steps print, and room for the builder's own words. */
#define LOG_MAX (2 * BUILD_OUTPUT_MAX)
#define EVENT_MAX (64 * KIB)
#define FIRST_UPLOAD_FD 3

struct build {
	struct build_info info;
	struct list link;
	struct fleet *fleet;
	struct limits limits; /* of each step */
	size_t log_bytes;
	char step[16]; /* the latest */
	char *failure;

	/* While it runs: */
	pid_t pid;
	struct watch output, exit;
	struct buf unread;
	struct timer deadline;
};

/* The oldest comes first. */
static struct list builds = LIST_INIT(builds);

static void add_line(struct build *build, const char *level, struct span message)
{
	struct build_info *info = &build->info;
	struct build_line line = { clock_unix_ms(), level, .message = span_dup(message) };

	memcpy(line.step, build->step, sizeof(line.step));
	APPEND(info->lines, info->line_count) = line;
	build->log_bytes += message.len + BUILD_LINE_COST;
}

/* What is neither an event nor hutch's own may be a secret's command speaking, so it stays here. */
static void take_line(struct build *build, struct span line)
{
	AUTO_JSON json_t *event = NULL;
	struct span message = line, level = SPAN("warn");
	struct error ignored;

	if (json_parse_object(line, 0, &event, &ignored) == 0 && json_get_string(event, "step")) {
		message = json_span(json_object_get(event, "message"));
		level = json_span(json_object_get(event, "level"));
		if (!build->failure)
			snprintf(build->step, sizeof(build->step), "%s",
			         json_get_string(event, "step"));
	} else if (!span_take_prefix(&message, "hutch: ")) {
		log_line("build %s: %.*s", build->info.id, SPAN_SHOWN(line));
		return;
	}
	if (span_is(level, "error"))
		build->failure = build->failure ?: span_dup(message);
	else if (build->log_bytes < LOG_MAX)
		add_line(build, span_is(level, "info") ? "info" : "warn", message);
}

/* False once there is no more for now. */
static bool read_output(struct build *build)
{
	ssize_t len = fd_read_into(build->output.fd, &build->unread, EVENT_MAX);
	struct span rest = buf_span(&build->unread), line;

	while (span_take_until(&rest, '\n', &line))
		take_line(build, line);
	buf_consume(&build->unread,
	            buf_len(&build->unread) - (rest.len > EVENT_MAX ? 0 : rest.len));
	if (len <= 0 && len != -EAGAIN)
		watch_close(&build->output);
	return len > 0;
}

static void on_output(struct watch *watch, uint32_t events)
{
	read_output(CONTAINER_OF(watch, struct build, output));
}

/* Waits for the builder, which has ended or been killed. */
static int reap(struct build *build)
{
	int status = -1;

	TEMP_FAILURE_RETRY(waitpid(TAKE(build->pid, 0), &status, 0));
	watch_close(&build->exit);
	watch_close(&build->output);
	timer_stop(&build->deadline);
	buf_done(&build->unread);
	return status;
}

/* A builder tidies up after that, and may be killed meanwhile. */
static bool has_moved_names(const struct build *build)
{
	const struct build_info *info = &build->info;
	const struct template_store *store;
	struct error ignored;
	bool has_all = fleet_templates(build->fleet, false, &store, &ignored) == 0;

	for (size_t i = 0; has_all && i < info->names.count; i++)
		has_all = template_has_name(store, info->names.items[i], info->id);
	return has_all;
}

static void on_exit_seen(struct watch *watch, uint32_t events)
{
	struct build *build = CONTAINER_OF(watch, struct build, exit);

	while (watch_active(&build->output) && read_output(build))
		continue;

	int status = reap(build);
	bool is_built = status == 0 || has_moved_names(build);
	AUTO_FREE char *last =
		is_built         ? xformat("Built the template %s", build->info.template_name)
		: build->failure ? xstrdup(build->failure)
				 : xformat("the builder ended with %d", program_exit_code(status));
	add_line(build, is_built ? "info" : "error", span_of(last));
	build->info.state = is_built ? BUILD_READY : BUILD_FAILED;
	build->info.ended_ms = clock_unix_ms();
}

static void on_deadline(struct timer *timer)
{
	struct build *build = CONTAINER_OF(timer, struct build, deadline);

	free(TAKE(build->failure,
	          xstrdup("the build ran out of time: it has an hour, or the server's "
	                  "--timeout if that is less")));
	kill(-build->pid, SIGKILL);
}

static void forget(struct build *build)
{
	if (build->pid > 0) {
		kill(-build->pid, SIGKILL);
		reap(build);
	}
	for (size_t i = 0; i < build->info.line_count; i++)
		free(build->info.lines[i].message);
	free(build->info.lines);
	free(build->info.template_name);
	strv_done(&build->info.names);
	free(build->failure);
	list_remove(&build->link);
	free(build);
}

struct build_info *fleet_next_build(const struct fleet *fleet, const struct build_info *previous)
{
	for (struct list *link = previous ? CONTAINER_OF(previous, struct build, info)->link.prev
	                                  : builds.prev;
	     link != &builds; link = link->prev)
		if (CONTAINER_OF(link, struct build, link)->fleet == fleet)
			return &CONTAINER_OF(link, struct build, link)->info;
	return NULL;
}

const struct limits *build_limits(const struct build_info *info)
{
	return info->state == BUILD_RUNNING ? &CONTAINER_OF(info, struct build, info)->limits
	                                    : NULL;
}

/* What a running build will add counts already. */
static int admit_template(struct fleet *fleet, const struct strv *wanted, struct error *err)
{
	AUTO_JSON json_t *templates = json_object();
	AUTO_STRV struct strv names = { 0 };
	const struct template_store *store;
	int r = fleet_templates(fleet, true, &store, err);

	if (r < 0)
		return r;
	template_list(store, &names);
	for (const struct build_info *info = NULL; (info = fleet_next_build(fleet, info));)
		for (size_t i = 0; info->state == BUILD_RUNNING && i < info->names.count; i++)
			strv_add(&names, info->names.items[i]);
	if ((r = client_template_admit_names(&names, wanted, err)) < 0)
		return r;
	for (size_t i = 0; i < names.count; i++) {
		AUTO_FREE char *name = span_dup(template_untagged(names.items[i]));

		if (span_is(template_untagged(wanted->items[0]), name))
			return 0;
		json_object_set_new_nocheck(templates, name, json_true());
	}
	return admit_one_more(fleet, QUOTA_TEMPLATES, json_object_size(templates), err);
}

static struct limits step_limits(const struct fleet *fleet, uint64_t cpu_millis,
                                 uint64_t memory_bytes)
{
	struct limits limits = fleet_tenant(fleet)->policy->limits;

	limits.of[LIMIT_CPUS] = cpu_millis ?: limits.of[LIMIT_CPUS];
	limits.of[LIMIT_MEMORY] = memory_bytes ?: limits.of[LIMIT_MEMORY];
	return limits;
}

static int admit_build(struct fleet *fleet, const struct strv *names, const struct limits *limits,
                       struct error *err)
{
	size_t own = 0, all = 0;

	LIST_EACH(link, &builds) {
		const struct build *build = CONTAINER_OF(link, struct build, link);

		all += build->info.state == BUILD_RUNNING;
		own += build->info.state == BUILD_RUNNING && build->fleet == fleet;
	}
	if (own >= RUNNING_MAX || all >= RUNNING_IN_ALL_MAX)
		return error_set(
			err, -EAGAIN,
			"too many builds are running (%d for a tenant, and %d in all); wait for "
			"one to end",
			RUNNING_MAX, RUNNING_IN_ALL_MAX);
	return admit_one_more(fleet, QUOTA_BUILDS, own, err) ?: admit_template(fleet, names, err) ?: admit_build_steps(fleet, limits, err);
}

static void forget_oldest(const struct fleet *fleet)
{
	struct build_info *oldest = NULL;
	size_t count = 0;

	for (struct build_info *info = NULL; (info = fleet_next_build(fleet, info)); count++)
		oldest = info->state == BUILD_RUNNING ? oldest : info;
	if (count >= REMEMBERED_MAX && oldest)
		forget(CONTAINER_OF(oldest, struct build, info));
}

int build_new(struct fleet *fleet, struct strv *names, uint64_t cpu_millis, uint64_t memory_bytes,
              struct build_info **out, struct error *err)
{
	const struct limits limits = step_limits(fleet, cpu_millis, memory_bytes);
	int r = admit_build(fleet, names, &limits, err);

	if (r < 0)
		return r;
	forget_oldest(fleet);

	struct build *build = NEW(struct build);
	*build = (struct build){ .info = { .template_name =
		                                   span_dup(template_untagged(names->items[0])),
		                           .cpu_millis = cpu_millis,
		                           .memory_bytes = memory_bytes,
		                           .created_ms = clock_unix_ms() },
		                 .fleet = fleet,
		                 .limits = limits,
		                 .step = "base" };
	build->info.names = TAKE(*names, (struct strv){ 0 });
	template_new_id(build->info.id);
	list_append(&builds, &build->link);
	*out = &build->info;
	return 0;
}

struct handover {
	int fds[FIRST_UPLOAD_FD + TEMPLATE_LAYERS_MAX];
	size_t count;
};

/* One that is missing is left for its step to report, which may be cached and never look. */
static json_t *hand_over_uploads(struct fleet *fleet, const json_t *recipe,
                                 struct handover *handover)
{
	json_t *uploads = json_object();
	const json_t *step;
	size_t i;

	json_array_foreach(json_object_get(recipe, "steps"), i, step) {
		const char *hash = json_get_string(step, "filesHash");
		int fd = hash && !json_object_get(uploads, hash) ? upload_find(fleet, hash) : -1;

		if (fd >= 0 && handover->count < ARRAY_LEN(handover->fds)) {
			json_object_set_new(uploads, hash,
			                    json_integer((json_int_t)handover->count));
			handover->fds[handover->count++] = fd;
		}
	}
	return uploads;
}

/* Returns a file that holds the order. */
static int write_order(const struct build *build, json_t *recipe, const char *login,
                       struct handover *handover)
{
	const struct tenant *tenant = fleet_tenant(build->fleet);
	const struct build_info *info = &build->info;
	struct policy policy = *tenant->policy;
	AUTO_BUF struct buf text = { 0 };
	json_t *names = json_array();

	policy.limits = build->limits;
	for (size_t i = 0; i < info->names.count; i++)
		json_array_append_new(names, json_string(info->names.items[i]));

	AUTO_JSON json_t *order = json_pack(
		"{s:s, s:s*, s:s, s:o, s:O, s:s*, s:I, s:I, s:I, s:o, s:o}", "state",
		policy.context->state, "owner", tenant->is_operator ? NULL : tenant->name, "id",
		info->id, "names", names, "recipe", recipe, "login", login, "cpu_millis",
		(json_int_t)info->cpu_millis, "memory_bytes", (json_int_t)info->memory_bytes,
		"layer_bytes", (json_int_t)fleet_template_room(build->fleet).layers, "policy",
		policy_pack_for_build(&policy), "uploads",
		hand_over_uploads(build->fleet, recipe, handover));
	if (!order)
		return -EILSEQ;
	json_add(&text, order);
	return memory_file_new(buf_span(&text));
}

static int launch(struct build *build, json_t *recipe, const char *login, struct error *err)
{
	struct handover handover = { .count = FIRST_UPLOAD_FD };
	AUTO_CLOSE int order_fd = write_order(build, recipe, login, &handover), ours = -1,
		       theirs = -1;
	int r = order_fd < 0 ? order_fd : socket_pair(SOCK_STREAM, &ours, &theirs);

	if (r < 0 || (r = fd_set_nonblocking(ours)) < 0)
		return error_sys(err, r, "cannot write to the builder");
	handover.fds[STDIN_FILENO] = order_fd;
	handover.fds[STDOUT_FILENO] = handover.fds[STDERR_FILENO] = theirs;
	if ((r = child_start("hutch-builder", handover.fds, handover.count, err)) < 0)
		return r;
	build->pid = r;
	if ((r = SYS(pidfd_open, build->pid, 0)) < 0) {
		kill(-build->pid, SIGKILL);
		reap(build);
		return error_sys(err, r, "cannot watch the builder");
	}
	watch_start(&build->exit, r, EPOLLIN, on_exit_seen);
	watch_start(&build->output, TAKE_FD(ours), EPOLLIN, on_output);
	return 0;
}

int build_start(struct build_info *info, json_t *recipe, const char *login, struct error *err)
{
	struct build *build = CONTAINER_OF(info, struct build, info);
	int r;

	if (info->state != BUILD_WAITING)
		return error_set(err, -EINVAL, "the build %s has been started already", info->id);
	if ((r = admit_build(build->fleet, &info->names, &build->limits, err)) < 0 ||
	    (r = launch(build, recipe, login, err)) < 0)
		return r;
	info->state = BUILD_RUNNING;
	timer_start(&build->deadline,
	            MIN(BUILD_WITHIN_MS, fleet_ceiling(build->fleet)->of[LIMIT_TIMEOUT]),
	            on_deadline);
	return 0;
}

void fleet_end_builds(struct fleet *fleet)
{
	LIST_EACH(link, &builds) {
		struct build *build = CONTAINER_OF(link, struct build, link);

		if (build->fleet == fleet)
			forget(build);
	}
	fleet_drop_uploads(fleet);
}
