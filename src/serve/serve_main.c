/* `hutch serve`, which `hutch` executes as a program of its own. */
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "cli/client_env.h"
#include "http/site.h"
#include "layers/unseen.h"
#include "policy/quantity.h"
#include "sandbox/admission.h"
#include "sandbox/pool.h"
#include "serve/server.h"

#define DEFAULT_ADDRESS "127.0.0.1:7480"
#define DEFAULT_DRAIN_MS 5000

struct flags {
	struct site_options where;
	const char *config, *memory, *disk, *starting, *pool, *drain, *log_format, *manages_keys;
};

struct serving {
	struct server server;
	struct rlimit open_files; /* as we were started with */
	int stderr_fd;
	struct site site;
	char *whereabouts; /* as client_env_build() takes them */
	uint64_t drain_ms;
	struct timer drain;
	pid_t command;
	bool stopping, ends_sandboxes;
	int exit_code;
};

static void on_drain_over(struct timer *timer)
{
	log_line("requests that are cut short: %zu; --drain gives them longer", e2b_count_jobs());
	CONTAINER_OF(timer, struct serving, drain)->stopping = true;
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct serving *serving = CONTAINER_OF(watch, struct serving, server.signals);
	int signal = watch_next_signal(watch), status;

	if (signal == SIGCHLD) {
		if (serving->command && waitpid(serving->command, &status, WNOHANG) > 0) {
			serving->command = 0;
			serving->exit_code = program_exit_code(status);
			serving->stopping = true;
		}
	} else if (signal && !serving->command) {
		serving->ends_sandboxes = signal == SIGINT;
		serving->stopping =
			TAKE(serving->server.front.is_draining, true) || signal == SIGINT;
		if (serving->drain_ms != UNLIMITED)
			timer_start(&serving->drain, serving->drain_ms, on_drain_over);
	} else if (signal && (signal != SIGINT || tcgetpgrp(STDIN_FILENO) != getpgrp())) {
		/* It may still need us as it cleans up. Ctrl-C has reached it by itself. */
		kill(serving->command, signal);
	}
}

static bool is_over(const struct serving *serving)
{
	return serving->stopping || (serving->server.front.is_draining && e2b_count_jobs() == 0 &&
	                             !http_owes_output(serving->site.server));
}

static int start_command(struct serving *serving, struct error *err)
{
	const struct server *server = &serving->server;
	const struct strv *own = &server->invocation.env;
	char **argv = server->invocation.command;
	AUTO_STRV struct strv added = { 0 }, env = { 0 };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, ignored;
	struct rlimit raised;

	for (size_t i = 0; i < own->count; i++)
		if (strncmp(own->items[i], E2B_DEBUG_VARIABLE "=", sizeof(E2B_DEBUG_VARIABLE)) != 0)
			strv_add(&env, own->items[i]);
	client_env_build(serving->whereabouts, server->state.api_key, own, &added);
	env_merge(&env, &added);

	sigemptyset(&none);
	sigemptyset(&ignored);
	sigaddset(&ignored, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &ignored);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, serving->stderr_fd, STDERR_FILENO);
	prlimit(0, RLIMIT_NOFILE, &serving->open_files, &raised);
	int r = posix_spawnp(&serving->command, argv[0], &actions, &attributes, argv, env.items);
	setrlimit(RLIMIT_NOFILE, &raised);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (r == 0)
		return 0;
	serving->exit_code = program_exec_failure_code(-r);
	return error_sys(err, -r, "cannot run %s", argv[0]);
}

static int listen_on(struct serving *serving, const struct site_options *where, struct error *err)
{
	struct server *server = &serving->server;
	const struct policy *policy = &server->invocation.policy;
	int r = site_open(&serving->site, where, err);

	if (r == 0 && where->key_path) {
		AUTO_FREE char *path = path_resolve(server->invocation.cwd, where->key_path);

		r = unseen_set("the key of --tls-key", path, err);
	}
	if (r < 0)
		return r;
	if (!serving->site.listener.on_loopback &&
	    (!policy->isolation_named || !policy->allow_named))
		return error_set(
			err, -EINVAL,
			"the defaults are for one person on loopback; to listen on %s, give "
			"--isolation and --allow",
			where->address);
	serving->whereabouts = xformat("%s %s", serving->site.url, serving->site.domain);
	server->port = serving->site.listener.port;
	server->front.domain = serving->site.domain;
	server->front.on_loopback = serving->site.listener.on_loopback;
	return 0;
}

static int configure_admission(const struct flags *flags, struct error *err)
{
	struct reserves reserves = { UNLIMITED, UNLIMITED };
	uint64_t starting = DEFAULT_STARTS_MAX, pool = 0;

	if (flags->memory && size_parse(span_of(flags->memory), &reserves.memory, err) < 0)
		return error_set(err, -EINVAL, "--reserve-memory must be a size, such as 1G");
	if (flags->disk && size_parse(span_of(flags->disk), &reserves.disk, err) < 0)
		return error_set(err, -EINVAL, "--reserve-disk must be a size, such as 10G");
	if (flags->starting && (!span_to_u64(span_of(flags->starting), &starting) || starting == 0))
		return error_set(err, -EINVAL, "--max-starting must be a whole number, from 1");
	if (flags->pool && (!span_to_u64(span_of(flags->pool), &pool) || pool > POOL_MAX))
		return error_set(err, -EINVAL, "--pool must be a whole number, up to %d", POOL_MAX);
	admission_configure(&reserves, starting);
	pool_configure(pool);
	return 0;
}

static int configure(struct serving *serving, const struct flags *flags, struct error *err)
{
	const char *format = flags->log_format ?: "text";

	if (strcmp(format, "json") == 0 && (serving->stderr_fd = json_log_begin(err)) < 0)
		return err->code;
	if (strcmp(format, "json") != 0 && strcmp(format, "text") != 0)
		return error_set(err, -EINVAL, "--log-format must be text or json");
	if (flags->drain && strcmp(flags->drain, "0") == 0)
		serving->drain_ms = 0;
	else if (flags->drain &&
	         limit_parse(LIMIT_TIMEOUT, span_of(flags->drain), &serving->drain_ms, err) < 0)
		return error_set(err, -EINVAL, "--drain must be a time, such as 30s, or 0");
	if (flags->manages_keys &&
	    policy_parse_switch(flags->manages_keys, &serving->server.front.manages_keys, err) <
	            0) {
		error_prefix(err, "--manage-keys");
		return err->code;
	}
	return configure_admission(flags, err);
}

static int start(struct serving *serving, struct flags *flags, struct error *err)
{
	struct server *server = &serving->server;
	int r;

	server->is_private = server->invocation.command[0] != NULL;
	getrlimit(RLIMIT_NOFILE, &serving->open_files);
	if (!flags->where.address)
		flags->where.address = server->is_private ? "0" : DEFAULT_ADDRESS;
	if ((r = server_begin(server, on_signal, err)) < 0 ||
	    (r = configure(serving, flags, err)) < 0 || (r = server_open_state(server, err)) < 0 ||
	    (r = listen_on(serving, &flags->where, err)) < 0 ||
	    (r = server_open_tenants(server, err)) < 0)
		return r;
	site_serve(&serving->site, api_handle, &server->front);
	server_say_what_differs(server);
	if (server->is_private)
		return start_command(serving, err);
	if ((r = state_announce(&server->state, serving->whereabouts, err)) == 0)
		server_say_where(server, serving->site.url, serving->site.certificate != NULL);
	return r;
}

static struct serving the = { .stderr_fd = STDERR_FILENO, .drain_ms = DEFAULT_DRAIN_MS };
static struct flags given;

static const struct own_option options[] = {
	{ "config", "FILE", "Any of these flags, as JSON under their names; flags win",
	  &given.config },
	{ "listen", "ADDR", "[HOST:]PORT; by default " DEFAULT_ADDRESS, &given.where.address },
	{ "domain", "NAME", "A sandbox's port is at PORT-ID.NAME, and the API at api.NAME",
	  &given.where.domain },
	{ "tls-cert", "FILE", "Serve HTTPS, with this chain in PEM; renewals are picked up",
	  &given.where.chain_path },
	{ "tls-key", "FILE", "That certificate's private key", &given.where.key_path },
	{ "kubernetes", "FILE", KUBERNETES_HELP, &the.server.cluster_settings },
	{ "reserve-memory", "SIZE", "Refuse sandboxes while less is available; by default 256M",
	  &given.memory },
	{ "reserve-disk", "SIZE", "The same for the state folder's disk; by default 512M",
	  &given.disk },
	{ "max-starting", "N",
	  "The sandboxes that a tenant may be starting at once; by default 256", &given.starting },
	{ "pool", "N", "Keep N sandboxes made ahead for each tenant; by default none",
	  &given.pool },
	{ "drain", "TIME", "After SIGTERM, how long requests have to finish; by default 5s",
	  &given.drain },
	{ "log-format", "text|json", "With json, the log has each sandbox's events too",
	  &given.log_format },
	{ "manage-keys", "", "Let the operator's first key use `hutch key` from elsewhere",
	  &given.manages_keys },
	{ 0 },
};

int main(int argc, char **argv)
{
	static const struct syntax syntax = {
		POLICY_FOR_SERVE,
		"hutch serve [POLICY FLAGS] [--listen ADDR] [-- CMD [ARG...]]",
		"Serves sandboxes through the E2B API and MCP, with a dashboard. With CMD, runs it "
		"on\n"
		"the host with the E2B_* variables set, and stops when it does. The limits are "
		"those\n"
		"of each sandbox.",
		options,
		&given.config,
	};
	struct server *server = &the.server;
	struct error err;

	process_prepare();
	int r = invocation_parse(&server->invocation, &syntax, argv + 1, &err);
	if (r == 0)
		r = start(&the, &given, &err);
	if (r < 0)
		log_line("%s", err.text);
	while (r == 0 && !is_over(&the)) {
		loop_run_once();
		access_tend(server->front.access);
	}

	timer_stop(&the.drain);
	server_close_tenants(server, the.ends_sandboxes);
	site_done(&the.site);
	server_done(server);
	free(the.whereabouts);
	json_log_end();
	return r < 0 && the.exit_code == 0 ? EXIT_HUTCH_FAILED : the.exit_code;
}
