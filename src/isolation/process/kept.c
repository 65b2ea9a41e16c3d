/* A server's machines: made by the keeper, each with a writable layer on disk. */
#include "isolation/process/kept.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/process.h"
#include "layers/host.h"
#include "layers/identity.h"

#define AGENT_SOCKET "agent.sock"

static struct kept_machine *kept_machine_of(struct machine *machine)
{
	return CONTAINER_OF(process_machine_of(machine), struct kept_machine, base);
}

static struct rlimits rlimits_of(const struct kept_machine *machine)
{
	struct rlimits rlimits = monitor_rlimits(&machine->base.monitor);

	rlimits.open_files = machine->kept->open_files.rlim_cur;
	/*
	 * Descriptors in flight are counted for each uid, against the sender's own limit. Guests
	 * share uids with us and the keeper, and must be refused well before we would be.
	 */
	rlimits.open_files_max = MIN(machine->kept->open_files.rlim_max / 2, 65536);
	return rlimits;
}

static void remove_layer(struct keeper *keeper, struct keeper_call *call, const char *id,
                         __typeof__(call->done) done)
{
	*call = (struct keeper_call){ .request = KEEPER_REMOVE, .done = done };
	field_add_text(&call->fields, FIELD_ID, id);
	keeper_submit(keeper, call);
}

static void on_removed(struct keeper_call *call, struct span reply, struct fds *fds,
                       const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(call, struct kept_machine, call);

	if (err)
		log_line("%s; the next start will try again", err->text);
	cgroup_remove(&machine->base.cgroup);
	list_remove(&machine->link);
	kept_template_release(machine->template);
	machine->base.events->removed(machine->base.owner);
	free(machine);
}

/* The janitor works in order, so a weighing that is under way ends before the machine is freed. */
static void clean_up(struct process_machine *base)
{
	struct kept_machine *machine = kept_machine_of(&base->base);

	/* A step's files are wanted, so for it the janitor has only to be waited for. */
	remove_layer(kept_template_janitor(machine->template), &machine->call,
	             machine->kept->purpose == FOR_BUILDING ? "nothing" : machine->base.id,
	             on_removed);
}

static void on_created(struct keeper_call *call, struct span reply, struct fds *fds,
                       const struct error *err)
{
	struct kept_machine *machine = CONTAINER_OF(call, struct kept_machine, call);

	if (err) {
		machine->base.failure = *err;
		process_machine_conclude(&machine->base);
		return;
	}
	int pidfd = fds_shift(fds);
	process_machine_attach(&machine->base, pidfd, fds_shift(fds));
}

/* Under root the keeper is not us, and must be given what it is to write in. */
static int give_to_keeper(const struct kept *kept, int fd)
{
	if (kept->ids.kind != IDS_RESERVED)
		return 0;
	return fchown(fd, kept->ids.uid_base, kept->ids.gid_base) < 0 ? last_errno() : 0;
}

/* The socket's name lies outside the sandbox's root, so only the host can connect to it. */
static int prepare_folder(struct kept_machine *machine, struct error *err)
{
	struct kept *kept = machine->kept;

	if (mkdirat(kept->layers_fd, machine->base.id, 0700) < 0)
		return error_errno(err, "cannot create the sandbox's folder");
	AUTO_CLOSE int dir_fd =
		fd_open(kept->layers_fd, machine->base.id, O_RDONLY | O_DIRECTORY, 0);
	int r = dir_fd < 0 ? dir_fd : give_to_keeper(kept, dir_fd);

	if (r == 0 && (r = socket_listen_at(dir_fd, AGENT_SOCKET)) >= 0) {
		fds_push(&machine->call.fds, r);
		r = machine->base.channel_fd = socket_connect_at(dir_fd, AGENT_SOCKET);
	}
	return r < 0 ? error_sys(err, r, "cannot create the sandbox's channel") : 0;
}

static void on_leftover_removed(struct keeper_call *call, struct span reply, struct fds *fds,
                                const struct error *err)
{
	if (err)
		log_line("%s", err->text);
	free(call);
}

static int start_in(struct kept_template *template, const struct machine_spec *spec,
                    struct machine **out, struct error *err)
{
	struct kept *kept = template->kept;
	AUTO_FREE struct kept_machine *machine = NEW(struct kept_machine);
	struct limits limits = monitor_kernel_limits(&spec->limits);
	uint64_t memory = limits.of[LIMIT_MEMORY];
	struct keeper_call *call = &machine->call;

	process_machine_init(&machine->base, &kept->base, spec, &kept->held);
	machine->base.clean_up = clean_up;
	machine->base.base.defaults = spec->template ? &template->furnished.defaults : NULL;
	machine->kept = kept;
	machine->template = template;
	*call = (struct keeper_call){ .request = KEEPER_CREATE, .done = on_created };

	struct rlimits rlimits = rlimits_of(machine);
	int r = prepare_folder(machine, err);
	if (r == 0)
		r = cgroup_create(&kept->held, spec->id, &limits, &machine->base.cgroup, err);
	if (r == 0)
		r = keeper_call_add_limits(template->keeper, call, &machine->base.cgroup, &rlimits,
		                           err);
	if (r < 0) {
		fds_done(&call->fds);
		fd_close(&machine->base.channel_fd);
		cgroup_remove(&machine->base.cgroup);
		remove_layer(kept_template_janitor(template), NEW(struct keeper_call), spec->id,
		             on_leftover_removed);
		return r;
	}
	field_add_text(&call->fields, FIELD_ID, spec->id);
	/* Killing frees none of /dev/shm, so a full one must leave room for the next command. */
	field_add_number(&call->fields, KEEPER_SHM_BYTES,
	                 memory == UNLIMITED ? memory : memory / 2);
	process_machine_set_rules(&machine->base.base, spec->client_rules);
	keeper_submit(template->keeper, call);
	list_append(&kept->machines, &machine->link);
	disk_watch(kept, machine);
	*out = &TAKE_PTR(machine)->base.base;
	return 0;
}

static int refuse_other_users(const struct kept_template *template, struct error *err)
{
	const struct account *account = &template->furnished.user.account;

	if (template->kept->purpose != FOR_BUILDING || template->kept->ids.kind != IDS_SINGLE ||
	    (account->uid == 0 && account->gid == 0))
		return 0;
	return error_set(
		err, -EPERM,
		"with one user id, a step can run only as root, not as '%s'; install uidmap "
		"and add this user to /etc/subuid and /etc/subgid",
		template->furnished.defaults.user);
}

static int kept_start(struct isolation *isolation, const struct machine_spec *spec,
                      struct machine **out, struct error *err)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	struct kept_template *template = kept->host;
	int r = spec->template ? kept_template_open(kept, spec->template, &template, err) : 0;

	if (r < 0)
		return r;
	kept_template_hold(template);
	if ((r = refuse_other_users(template, err)) < 0 ||
	    (r = start_in(template, spec, out, err)) < 0)
		kept_template_release(template);
	return r;
}

static void kept_measure(struct machine *base, bool closely)
{
	disk_measure(kept_machine_of(base), closely);
}

static void kept_fork_kernel(struct machine *base, int kernel_fd)
{
	struct kept_machine *machine = kept_machine_of(base);
	const struct join_ticket ticket = {
		.creds = machine->template->kernel_creds,
		.rlimits = rlimits_of(machine),
	};

	if (!machine->base.stop_wanted)
		warm_fork(&machine->template->warm, &ticket, kernel_fd, machine->base.exit.fd,
		          &machine->base.cgroup);
	close(kernel_fd);
}

static void kept_close(struct isolation *isolation)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);

	while (!list_empty(&kept->templates))
		kept_template_free(CONTAINER_OF(kept->templates.next, struct kept_template, link));
	kept_template_free(kept->host);
	egress_free(isolation->egress);
	if (kept->open_files.rlim_max)
		setrlimit(RLIMIT_NOFILE, &kept->open_files);
	timer_stop(&kept->disk_poll);
	cgroup_home_done(&kept->held);
	cgroup_remove(&kept->cgroup);
	cgroup_home_done(&kept->home);
	fd_close(&kept->layers_fd);
	strv_done(&isolation->env);
	strv_done(&isolation->python_argv);
	free(kept->folder);
	free(kept);
}

static void describe(struct kept *kept, const struct policy *policy)
{
	static const char *const pythons[] = { "/usr/local/bin/python3", "/usr/bin/python3" };
	struct isolation *isolation = &kept->base;

	protections_init(&isolation->protections, &kept->ids, &kept->home);
	isolation->protections.multiuser = kept->ids.kind != IDS_SINGLE;
	isolation->protections.has_network = policy_has_network(policy);
	egress_add_env(isolation->egress, true, &isolation->env);
	isolation->protections.sockets_fenced = policy->mount_count == 0;
	isolation->protections.limits[LIMIT_DISK] =
		(struct enforcement){ false, "rlimit and polling" };
	env_set(&isolation->env, "PATH", GUEST_PATH);
	env_set(&isolation->env, "LANG", "C.UTF-8");
	env_set(&isolation->env, "NPM_CONFIG_PREFIX", GUEST_HOME "/.local");
	ARRAY_EACH(python, pythons) {
		AUTO_FREE char *real = realpath(*python, NULL);

		if (real && host_template_shows(real)) {
			strv_add(&isolation->python_argv, *python);
			strv_add(&isolation->python_argv, GUEST_PROGRAMS "/kernels/python");
			return;
		}
	}
}

static int prepare_host(struct kept *kept, const char *folder, struct error *err)
{
	/* Each sandbox costs us a few descriptors. */
	getrlimit(RLIMIT_NOFILE, &kept->open_files);
	setrlimit(RLIMIT_NOFILE,
	          &(struct rlimit){ kept->open_files.rlim_max, kept->open_files.rlim_max });

	kept->layers_fd = fd_open(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, 0);
	int r = kept->layers_fd < 0 ? kept->layers_fd : give_to_keeper(kept, kept->layers_fd);
	if (r < 0)
		return error_sys(err, r, "cannot use %s", folder);

	/* All of them: a client may ask for less than the operator's `none`. */
	cgroup_home_find(&kept->home, CONTROLLERS_ALL);
	cgroup_home_sweep(&kept->home);
	r = cgroup_claim(&kept->home, NULL, &kept->cgroup, &kept->held, err);
	return r < 0 ? r : cgroup_allow_children(&kept->held, err);
}

static void remove_leftovers(struct kept *kept)
{
	AUTO_DIR DIR *dir = dir_open(kept->layers_fd, ".");

	for (struct dirent *entry; (entry = dir_next(dir));)
		remove_layer(kept->host->keeper, NEW(struct keeper_call), entry->d_name,
		             on_leftover_removed);
}

static int open_kept(const struct policy *policy, enum purpose purpose, const struct ids *ids,
                     const char *folder, struct isolation **out, struct error *err)
{
	static const struct isolation_ops ops = {
		kept_start,       process_machine_stop, kept_measure,
		kept_fork_kernel, kept_close,           process_machine_set_rules,
	};
	struct kept *kept = NEW(struct kept);

	kept->base.ops = &ops;
	kept->policy = policy;
	kept->purpose = purpose;
	kept->ids = *ids;
	kept->folder = xstrdup(folder);
	kept->layers_fd = -1;
	kept->allows_setid = !policy_writes_to_host(policy);
	list_init(&kept->machines);
	list_init(&kept->templates);

	int r = prepare_host(kept, folder, err);
	if (r == 0 && (r = egress_new(policy, &kept->base.egress, err)) == 0)
		describe(kept, policy);
	if (r == 0 && purpose == FOR_SERVING && (r = kept_template_open_host(kept, err)) == 0)
		remove_leftovers(kept);
	if (r < 0) {
		kept_close(&kept->base);
		return r;
	}
	*out = &kept->base;
	return 0;
}

int process_open_kept(const struct policy *policy, int state_fd, const char *folder,
                      struct isolation **out, struct error *err)
{
	struct ids ids;
	int r = identity_establish(state_fd, &ids, err);

	return r < 0 ? r : open_kept(policy, FOR_SERVING, &ids, folder, out, err);
}

int process_open_step(const struct policy *policy, const struct layer_draft *draft,
                      struct isolation **out, struct error *err)
{
	return open_kept(policy, FOR_BUILDING, &draft->store->ids, draft->path, out, err);
}
