#include "isolation/landlock/level.h"

#include <netinet/in.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "isolation/landlock/machine.h"
#include "isolation/landlock/refusals.h"
#include "isolation/landlock/support.h"
#include "layers/host.h"

struct landlock_level {
	struct isolation base;
	struct landlock_site site;
	struct landlock_machine machine;
};

/* A report is written after the level has been closed, and still points here. */
static struct landlock_support support;

static int level_start(struct isolation *isolation, const struct machine_spec *spec,
                       struct machine **out, struct error *err)
{
	struct landlock_level *level = CONTAINER_OF(isolation, struct landlock_level, base);
	int r = landlock_machine_start(&level->machine, isolation, &level->site, spec, err);

	if (r < 0)
		return r;
	log_line("landlock level: %sthe host's file names, processes and loopback are shared "
	         "(--report lists what is not enforced)",
	         policy_writes_to_host(level->site.policy) ? "git hooks are not protected, and "
	                                                   : "");
	*out = &level->machine.base;
	return 0;
}

static void level_close(struct isolation *isolation)
{
	struct landlock_level *level = CONTAINER_OF(isolation, struct landlock_level, base);

	landlock_machine_done(&level->machine);
	egress_free(isolation->egress);
	fd_close(&level->site.proxy_fd);
	grants_done(&level->site.grants);
	private_folder_remove(&level->site.folder);
	cgroup_home_done(&level->site.home);
	strv_done(&isolation->env);
	free(level);
}

/* Even where nothing is allowed: the gateway then tells the guest, and the user, why not. */
static int open_proxy(struct landlock_level *level, struct error *err)
{
	static const char *const proxies[] = { "http_proxy", "https_proxy", "HTTP_PROXY",
		                               "HTTPS_PROXY" };
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int fd = level->site.proxy_fd =
		socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct strv *env = &level->base.env;
	socklen_t size = sizeof(address);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || getsockname(fd, (struct sockaddr *)&address, &size) < 0)
		return error_errno(err,
		                   "is loopback up? cannot open the gateway's port on 127.0.0.1");
	level->site.proxy_port = ntohs(address.sin_port);

	AUTO_FREE char *url =
		xformat("http://hutch:%s@127.0.0.1:%u", egress_proxy_token(level->base.egress),
	                level->site.proxy_port);
	ARRAY_EACH(name, proxies)
		env_set(env, *name, url);
	env_set(env, "no_proxy", "localhost,127.0.0.1,0.0.0.0");
	env_set(env, "NO_PROXY", "localhost,127.0.0.1,0.0.0.0");
	env_set(env, "NODE_USE_ENV_PROXY", "1");
	return 0;
}

static void describe_guest(struct landlock_level *level)
{
	struct strv *env = &level->base.env;
	struct account account;
	const char *name = account_find_id(geteuid(), &account) == 0 ? account.name : "user";

	env_set(env, "PATH", SYSTEM_PATH);
	env_set(env, "HOME", level->site.folder.home);
	env_set(env, "TMPDIR", level->site.folder.tmp);
	env_set(env, "TMUX_TMPDIR", level->site.folder.tmp);
	env_set(env, "USER", name);
	env_set(env, "LOGNAME", name);
	/* The system's folders are read-only, so pip installs under the home folder. */
	env_set(env, "PIP_BREAK_SYSTEM_PACKAGES", "1");
}

static void describe_protections(struct landlock_level *level)
{
	struct protections *out = &level->base.protections;
	const char **last = support.unenforced;

	while (*last)
		last++;
	if (level->site.policy->network.host_port_count > 0)
		*last = "connections to a --host-port bypass the gateway, so they are not audited";
	*out = (struct protections){
		.level = "landlock",
		.ids = "single",
		.shares_namespaces = true,
		.sockets_fenced = true,
		.has_network = policy_has_network(level->site.policy),
		.unenforced = support.unenforced,
	};
	monitor_describe(&level->site.home, out);
	out->limits[LIMIT_DISK] = (struct enforcement){ false, "rlimit and watchdog" };
	if (!out->limits[LIMIT_PIDS].hard && geteuid() == 0)
		out->limits[LIMIT_PIDS].means = "watchdog";
}

static int prepare(struct landlock_level *level, const struct policy *policy, struct error *err)
{
	struct landlock_site *site = &level->site;
	struct strv *env = &level->base.env;
	int r;

	if ((r = landlock_refuse(policy, err)) < 0 || (r = landlock_probe(&support, err)) < 0)
		return r;
	site->abi = support.abi;
	/* Before we have a child: it may depend on our being alone in our cgroup. */
	cgroup_home_find(&site->home, monitor_wanted_controllers(&policy->limits));
	if ((r = private_folder_create(&site->folder, policy, err)) < 0 ||
	    (r = private_folder_furnish(&site->folder, policy, env, err)) < 0 ||
	    (r = grants_build(&site->grants, site->abi, policy, &site->folder, env, err)) < 0 ||
	    (r = egress_new(policy, &level->base.egress, err)) < 0 ||
	    (r = egress_write_trust(level->base.egress, site->folder.etc, err)) < 0 ||
	    (r = open_proxy(level, err)) < 0)
		return r;
	describe_guest(level);
	describe_protections(level);
	return 0;
}

int landlock_open(const struct policy *policy, struct isolation **out, struct error *err)
{
	static const struct isolation_ops ops = {
		.start = level_start,
		.stop = landlock_machine_stop,
		.measure = landlock_machine_measure,
		.close = level_close,
		.set_rules = landlock_machine_set_rules,
		.freeze = landlock_machine_freeze,
	};
	struct landlock_level *level = NEW(struct landlock_level);

	level->base.ops = &ops;
	level->site = (struct landlock_site){
		.policy = policy,
		.folder.fd = -1,
		.grants = { .ruleset_fd = -1, .terminal_fd = -1 },
		.proxy_fd = -1,
	};

	int r = prepare(level, policy, err);
	if (r < 0)
		level_close(&level->base);
	else
		*out = &level->base;
	return r;
}
