/* Opening and closing the level for a server, or for a build's step. */
#include "isolation/process/kept.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "isolation/process/keeper_view.h"
#include "isolation/process/process.h"
#include "layers/host.h"
#include "layers/identity.h"

#define SECOND_SWEEP_MS 1000

/* Finding a home may move us, and raising a limit hides what it was. So each is done once. */
static struct {
	size_t levels;
	struct cgroup_home home;
	struct rlimit open_files;
} process;

void kept_close(struct isolation *isolation)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);

	while (!list_empty(&kept->templates))
		kept_template_free(CONTAINER_OF(kept->templates.next, struct kept_template, link));
	kept_template_free(kept->host);
	egress_free(isolation->egress);
	elders_done(&kept->elders);
	ARRAY_EACH(level, kept->levels)
		runner_done(&level->runner);
	timer_stop(&kept->disk_poll);
	timer_stop(&kept->second_sweep);
	cgroup_home_done(&kept->held);
	cgroup_remove(&kept->cgroup);
	if (kept->legacy.folder_fd >= 0)
		cgroup_home_sweep(kept->home);
	if (--process.levels == 0) {
		cgroup_home_done(&process.home);
		setrlimit(RLIMIT_NOFILE, &process.open_files);
	}
	buf_done(&kept->legacy.fields);
	fd_close(&kept->legacy.folder_fd);
	fd_close(&kept->layers_fd);
	strv_done(&isolation->env);
	strv_done(&isolation->python_argv);
	free(kept->volumes_folder);
	free(kept->folder);
	free(kept);
}

static void describe(struct kept *kept, const struct policy *policy)
{
	static const char *const pythons[] = { "/usr/local/bin/python3", "/usr/bin/python3" };
	struct isolation *isolation = &kept->base;

	protections_init(&isolation->protections, &kept->ids, kept->home);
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

static void prepare_process(bool lasts)
{
	if (process.levels++ > 0)
		return;
	/* Each sandbox costs us a few descriptors. */
	getrlimit(RLIMIT_NOFILE, &process.open_files);
	setrlimit(RLIMIT_NOFILE,
	          &(struct rlimit){ process.open_files.rlim_max, process.open_files.rlim_max });
	stillness_reserve();
	/* All of them: a client may ask for less than the operator's `none`. */
	(lasts ? cgroup_home_find_lasting : cgroup_home_find)(&process.home, CONTROLLERS_ALL);
}

/* A killed server's keeper that had nothing to keep may have been on its way out at the first. */
static void on_second_sweep(struct timer *timer)
{
	cgroup_home_sweep(CONTAINER_OF(timer, struct kept, second_sweep)->home);
}

static int meet_elders(struct kept *kept, const char *folder, struct error *err)
{
	int r = path_make_folders(folder, 0700);

	if (r == 0)
		r = kept->legacy.folder_fd = fd_open(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, 0);
	if (r < 0)
		return error_sys(err, r, "cannot use %s", folder);
	timer_start(&kept->second_sweep, SECOND_SWEEP_MS, on_second_sweep);
	return elders_greet(&kept->elders, kept->legacy.folder_fd, kept->policy, err);
}

static int read_epoch(struct isolation *isolation, struct error *err)
{
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &text, KIB);

	snprintf(isolation->epoch, sizeof(isolation->epoch), "%.36s", buf_string(&text));
	return r < 0 ? error_sys(err, r, "cannot read the kernel's boot_id") : 0;
}

static int prepare_host(struct kept *kept, const struct server_site *site, struct error *err)
{
	kept->layers_fd = fd_open(AT_FDCWD, site->files, O_RDONLY | O_DIRECTORY, 0);
	int r = kept->layers_fd < 0 ? kept->layers_fd : kept_give_to_keeper(kept, kept->layers_fd);
	if (r < 0)
		return error_sys(err, r, "cannot use %s", site->files);
	if (site->lasting && ((r = read_epoch(&kept->base, err)) < 0 ||
	                      (r = meet_elders(kept, site->lasting, err)) < 0))
		return r;

	cgroup_home_sweep(kept->home);
	r = cgroup_claim(kept->home, NULL, &kept->cgroup, &kept->held, err);
	if (r == 0 && site->lasting)
		legacy_describe(&kept->legacy, kept->policy, &kept->cgroup, &kept->held);
	return r < 0 ? r : cgroup_allow_children(&kept->held, err);
}

static int open_kept(const struct policy *policy, enum purpose purpose, const struct ids *ids,
                     const struct server_site *site, struct isolation **out, struct error *err)
{
	struct kept *kept = NEW(struct kept);

	prepare_process(site->lasting != NULL);
	kept->base.ops = &kept_ops;
	kept->policy = policy;
	kept->purpose = purpose;
	kept->ids = *ids;
	kept->home = &process.home;
	kept->open_files = process.open_files;
	kept->folder = xstrdup(site->files);
	kept->volumes_folder = site->volumes ? xstrdup(site->volumes) : NULL;
	kept->layers_fd = kept->legacy.folder_fd = -1;
	kept->allows_setid = !policy_writes_to_host(policy);
	list_init(&kept->machines);
	list_init(&kept->templates);
	elders_init(&kept->elders);

	int r = prepare_host(kept, site, err);
	if (r == 0 &&
	    (r = egress_new_lasting(policy, site->remembered, &kept->base.egress, err)) == 0)
		describe(kept, policy);
	if (r == 0)
		kept_find_levels(kept);
	if (r == 0 && purpose == FOR_SERVING)
		r = kept_template_open_host(kept, err);
	if (r < 0) {
		kept_close(&kept->base);
		return r;
	}
	*out = &kept->base;
	return 0;
}

int process_open_kept(const struct policy *policy, const struct server_site *site,
                      struct isolation **out, struct error *err)
{
	struct ids ids;
	int r = identity_establish(site->state_fd, &ids, err);

	return r < 0 ? r : open_kept(policy, FOR_SERVING, &ids, site, out, err);
}

int process_open_step(const struct policy *policy, const struct layer_draft *draft,
                      struct isolation **out, struct error *err)
{
	return open_kept(policy, FOR_BUILDING, &draft->store->ids,
	                 &(struct server_site){ .files = draft->path }, out, err);
}
