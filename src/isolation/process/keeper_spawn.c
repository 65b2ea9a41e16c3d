/* The keeper's starting of sandboxes, and of their warm process. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "confine/machine_id.h"
#include "confine/spawn.h"
#include "isolation/piloted/driver_walls.h"
#include "isolation/piloted/machine_files.h"
#include "isolation/process/keeper_parts.h"

#define WARM_TMP_BYTES (64 * MIB)
#define BOOT_ID GUEST_PROGRAMS "/boot_id"

static struct buf configuration;
static struct view warm_view;
static bool has_range;
static char *agent;
static uint16_t host_ports[HOST_PORTS_MAX];
static struct capture capture = { .lookups = true, .loopback_ports = host_ports };

static void add_bind(struct view *view, struct span fields)
{
	AUTO_FREE char *path = field_text(fields, FIELD_PATH);
	AUTO_FREE char *source = field_text(fields, KEEPER_SOURCE);
	mode_t mode = (mode_t)field_number(fields, FIELD_MODE, 0);
	struct view_entry *entry =
		view_add(view, S_ISLNK(mode) ? VIEW_LINK : VIEW_BIND, path, source);

	entry->flags = (unsigned)field_number(fields, FIELD_FLAGS, 0);
	entry->mode = mode;
}

static void add_binds(struct view *view, struct span fields, enum bind_kind kind)
{
	struct span bind;
	uint8_t tag;

	while (field_take(&fields, &tag, &bind))
		if (tag == KEEPER_BIND && field_number(bind, KEEPER_BIND_KIND, 0) == kind)
			add_bind(view, bind);
}

static void configure_capture(struct span fields)
{
	struct span value;
	uint64_t port;
	uint8_t tag;

	capture.connections = field_number(fields, KEEPER_HAS_NETWORK, 0);
	while (capture.loopback_port_count < HOST_PORTS_MAX && field_take(&fields, &tag, &value))
		if (tag == FIELD_PORT && span_take_be64(&value, &port))
			host_ports[capture.loopback_port_count++] = (uint16_t)port;
}

int keeper_configure(struct keeper_request_in *request, struct error *err)
{
	struct span fields = request->fields;

	buf_add(&configuration, fields);
	has_range = field_number(fields, KEEPER_HAS_RANGE, 0);
	configure_capture(fields);
	agent = field_text(fields, FIELD_ARG);
	warm_view.lower = field_text(fields, FIELD_PATH);

	/* No /proc, in which it would see every sandbox, and none of the operator's paths. */
	add_binds(&warm_view, fields, BIND_OF_TEMPLATE);
	add_binds(&warm_view, fields, BIND_OF_PROGRAMS);
	view_add(&warm_view, VIEW_TMPFS, "/tmp", NULL)->bytes = WARM_TMP_BYTES;

	/*
	 * Under cgroup v1, a door that an ordinary user opened admits only a process whose real or
	 * saved id is that user's, which here is `user`. Our children shed it once they are in.
	 */
	if (has_range && setresuid(0, 0, GUEST_ID) < 0)
		return error_errno(err, "the keeper cannot set its ids");
	return 0;
}

static struct rlimits read_rlimits(struct span fields)
{
	return (struct rlimits){
		field_number(fields, KEEPER_PROCESSES, UNLIMITED),
		field_number(fields, KEEPER_FILE_BYTES, UNLIMITED),
		field_number(fields, KEEPER_OPEN_FILES, UNLIMITED),
		field_number(fields, KEEPER_OPEN_FILES_MAX, UNLIMITED),
	};
}

/* Starts the plan behind the door that is left among the request's descriptors. */
static int spawn(struct plan plan, struct keeper_request_in *request, struct error *err)
{
	struct fds *fds = &request->fds;
	AUTO_CLOSE int dir_fd =
		field_number(request->fields, KEEPER_DOOR_HAS_DIR, 0) ? fds_shift(fds) : -1;
	struct child child;

	plan.cgroup = &(struct cgroup_door){ dir_fd, *fds };
	int r = spawn_confined(&plan, &child, err);
	if (r < 0)
		return r;
	if (request->id)
		wards_add(child.pid, request->id);
	request->reply_fds = (struct fds){ { child.pidfd, child.status_fd }, 2 };
	return 0;
}

/* Takes over the text. */
static void add_new_file(struct view *view, const char *path, char *text, mode_t mode)
{
	struct view_entry *entry = view_add(view, VIEW_FILE, path, text);

	entry->flags = VIEW_REPLACES | VIEW_IF_FREE;
	entry->mode = mode;
	free(text);
}

static bool has_file(const struct view *view, const char *path)
{
	AUTO_FREE char *upper = xformat("%s/upper%s", view->layer, path);
	AUTO_FREE char *lower = xformat("%s%s", view->lower, path);
	struct stat st;

	return (lstat(upper, &st) == 0 || lstat(lower, &st) == 0) && S_ISREG(st.st_mode);
}

/* Or clones would pass for one machine, and could draw the same numbers. */
static void renew_identity(struct view *view)
{
	for (const struct identity_file *file = identity_files; file->path; file++)
		if (file->is_made || has_file(view, file->path))
			add_new_file(view, file->path, identity_new_text(file->digits), file->mode);
}

/* Programs tell by it that their processes are gone. The programs' mount then hides its file. */
static void renew_boot_id(struct view *view)
{
	add_new_file(view, BOOT_ID, identity_new_boot_id(), 0444);
	view_add(view, VIEW_ALIAS, "/proc/sys/kernel/random/boot_id", BOOT_ID)->mode = S_IFREG;
}

static enum level level_of(const struct keeper_request_in *request)
{
	return (enum level)field_number(request->fields, KEEPER_LEVEL, LEVEL_PROCESS);
}

static int prepare_view(struct view *view, const struct keeper_request_in *request,
                        struct error *err)
{
	uint64_t origin = field_number(request->fields, KEEPER_ORIGIN, FILES_NEW);
	struct span common = buf_span(&configuration);

	/* A microVM writes to its disk, where it has an identity of its own. */
	view->is_read_only = field_number(request->fields, KEEPER_HAS_DISK, 0);
	view->lower = field_text(common, FIELD_PATH);
	view->layer = xformat(KEEPER_LAYERS "/%s", request->id);
	if (origin == FILES_COPIED && !view->is_read_only)
		renew_identity(view);
	view_add(view, VIEW_TMPFS, "/dev/shm", NULL)->bytes =
		field_number(request->fields, KEEPER_SHM_BYTES, UNLIMITED);
	add_binds(view, common, BIND_OF_TEMPLATE);
	view_add(view, VIEW_DEVPTS, "/dev/pts", NULL);
	view_add(view, VIEW_PROC, "/proc", NULL)->flags =
		driver_walls_proc_flags(level_of(request));
	if (origin != FILES_NEW)
		renew_boot_id(view);
	add_binds(view, common, BIND_OF_PROGRAMS);
	add_binds(view, common, BIND_OF_HOST);
	add_binds(view, request->fields, BIND_OF_HOST);
	return origin == FILES_NEW ? 0 : keeper_reuse_layer(view, err);
}

uid_t keeper_drivers_id(void)
{
	return has_range ? GUEST_ID : 0;
}

/*
 * As `user`, a driver is the caller, unless that is root, and it keeps our groups. So it may open
 * /dev/kvm if the caller may.
 */
static int spawn_pilot(struct plan plan, int control_fd, struct keeper_request_in *request,
                       struct error *err)
{
	bool restores = field_number(request->fields, KEEPER_WITH_IMAGE, 0);
	AUTO_FREE char *own = xformat("%s/" MACHINE_OWN, plan.view->layer);
	AUTO_FREE char *from = xformat("%s/" MACHINE_FROM, plan.view->layer);
	const struct driver_site site = { level_of(request), KEEPER_PROGRAMS "/guest", own,
		                          restores ? from : NULL,
		                          field_number(request->fields, KEEPER_OWN_BYTES, 0) };
	const struct creds creds = has_range
	                                   ? creds_powerless(GUEST_ID, GUEST_ID, false)
	                                   : creds_powerless(plan.creds.uid, plan.creds.gid, false);
	AUTO_CLOSE int files_fd = fd_open(AT_FDCWD, plan.view->layer, O_PATH | O_DIRECTORY, 0);
	CLEANUP(driver_walls_done) struct driver_walls walls = { 0 };
	AUTO_VIEW struct view view = { 0 };
	int r = files_fd < 0 ? files_fd
	                     : machine_files_prepare(files_fd, restores, keeper_drivers_id());

	if (r < 0)
		return error_sys(err, r, "cannot use the sandbox's files");
	if ((r = driver_view_begin(&view, &site, err)) < 0)
		return r;
	add_binds(&view, buf_span(&configuration), keeper_runner_binds(site.level));
	r = driver_walls_amend(&walls, &plan, &view, &site, creds, control_fd, err);
	return r < 0 ? r : spawn(plan, request, err);
}

int keeper_create_sandbox(struct keeper_request_in *request, struct error *err)
{
	bool has_pilot = level_has_own_kernel(level_of(request));
	AUTO_CLOSE int control_fd = has_pilot ? fds_shift(&request->fds) : -1;
	AUTO_CLOSE int listener_fd = fds_shift(&request->fds);
	struct plan plan = keeper_agent_plan(buf_span(&configuration));
	AUTO_VIEW struct view view = { 0 };
	int r = prepare_view(&view, request, err);

	if (r < 0)
		return r;
	plan.view = &view;
	plan.capture = capture;
	plan.rlimits = read_rlimits(request->fields);
	plan.argv = (char *[]){ agent, "listen", NULL };
	plan.envp = (char *[]){ NULL };
	plan.passed = (struct fds){ { listener_fd }, 1 };
	return has_pilot ? spawn_pilot(plan, control_fd, request, err) : spawn(plan, request, err);
}

int keeper_start_warm(struct keeper_request_in *request, struct error *err)
{
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	AUTO_CLOSE int socket_fd = fds_shift(&request->fds);

	field_list(request->fields, FIELD_ARG, &argv);
	field_list(request->fields, FIELD_ENV, &env);
	/*
	 * It holds no capability. Its forks can enter sandboxes because it has our uid, which owns
	 * their user namespaces. It cannot have no_new_privs, as they could never shed that.
	 */
	const struct plan plan = {
		.namespaces = SPAWN_ALL_NAMESPACES & ~(CLONE_NEWUSER | CLONE_NEWPID),
		.view = &warm_view,
		.rlimits = read_rlimits(request->fields),
		.filter = keeper_agent_plan(buf_span(&configuration)).filter,
		.creds = { .set_groups = has_range },
		.expendable = true,
		.argv = argv.items,
		.envp = env.items,
		.passed = { { socket_fd }, 1 },
	};
	return spawn(plan, request, err);
}
