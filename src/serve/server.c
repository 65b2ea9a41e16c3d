/* `hutch serve`, which `hutch` executes as a program of its own. */
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/e2b/e2b.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/path.h"
#include "base/program.h"
#include "cli/client_env.h"
#include "cli/options.h"
#include "cluster/cluster.h"
#include "http/site.h"
#include "layers/unseen.h"
#include "policy/quantity.h"
#include "sandbox/admission.h"
#include "sandbox/roster.h"
#include "state/shared.h"

#define DEFAULT_ADDRESS "127.0.0.1:7480"

struct room_flags {
	const char *memory, *disk, *starting;
};

struct server {
	struct invocation invocation;
	struct rlimit open_files; /* as we were started with */
	struct site site;
	struct state state;
	const char *cluster_settings;
	struct e2b_front front;
	char *whereabouts; /* as client_env_build() takes them */
	struct watch signals, roster;
	pid_t command;
	bool stopping, ends_sandboxes;
	int exit_code;
};

static void on_signal(struct watch *watch, uint32_t events)
{
	struct server *server = CONTAINER_OF(watch, struct server, signals);
	int signal = watch_next_signal(watch), status;

	if (signal == SIGCHLD) {
		if (server->command && waitpid(server->command, &status, WNOHANG) > 0) {
			server->command = 0;
			server->exit_code = program_exit_code(status);
			server->stopping = true;
		}
	} else if (signal && !server->command) {
		server->stopping = true;
		server->ends_sandboxes = signal == SIGINT;
	} else if (signal && (signal != SIGINT || tcgetpgrp(STDIN_FILENO) != getpgrp())) {
		/* It may still need us as it cleans up. Ctrl-C has reached it by itself. */
		kill(server->command, signal);
	}
}

static int start_command(struct server *server, struct error *err)
{
	const struct strv *own = &server->invocation.env;
	char **argv = server->invocation.command;
	AUTO_STRV struct strv added = { 0 }, env = { 0 };
	posix_spawnattr_t attributes;
	sigset_t none, ignored;
	struct rlimit raised;

	for (size_t i = 0; i < own->count; i++)
		if (strncmp(own->items[i], E2B_DEBUG_VARIABLE "=", sizeof(E2B_DEBUG_VARIABLE)) != 0)
			strv_add(&env, own->items[i]);
	client_env_build(server->whereabouts, server->state.api_key, own, &added);
	env_merge(&env, &added);

	sigemptyset(&none);
	sigemptyset(&ignored);
	sigaddset(&ignored, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &ignored);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	prlimit(0, RLIMIT_NOFILE, &server->open_files, &raised);
	int r = posix_spawnp(&server->command, argv[0], NULL, &attributes, argv, env.items);
	setrlimit(RLIMIT_NOFILE, &raised);
	posix_spawnattr_destroy(&attributes);
	if (r == 0)
		return 0;
	server->exit_code = program_exec_failure_code(-r);
	return error_sys(err, -r, "cannot run %s", argv[0]);
}

/* Whatever is weaker than it would be on another host is said, not left to be found out. */
static void say_what_differs(const struct server *server)
{
	const struct protections *protections =
		fleet_protections(access_operator(server->front.access)->fleet);
	AUTO_BUF struct buf soft = { 0 };

	if (protections->pod) {
		if (!protections->multiuser)
			log_line("pods have no root, so every command runs as `user`, even one "
			         "meant for "
			         "root; see `root` in docs/kubernetes.md");
		return;
	}
	if (protections->is_emulated)
		log_line("microVMs are emulated here: slow, and not a security boundary");
	else if (server->invocation.policy.emulate &&
	         server->invocation.policy.level < LEVEL_MICROVM)
		log_line("with --emulate and no KVM, a microVM that a client or a template asks "
		         "for is no stronger than the level 'process'");
	if (!protections->multiuser)
		log_line("with one user id, every command runs as `user`, even one meant for root; "
		         "for more, install uidmap and add this user to /etc/subuid and "
		         "/etc/subgid");
	for (enum limit limit = LIMIT_MEMORY; limit <= LIMIT_PIDS; limit++)
		if (!protections->limits[limit].hard &&
		    server->invocation.policy.limits.of[limit] != UNLIMITED)
			buf_format(&soft, "%s%s", buf_len(&soft) ? ", " : "", limit_name(limit));
	if (buf_len(&soft) > 0)
		log_line("with no cgroup to use, a watchdog keeps these limits, softly: %s",
		         buf_string(&soft));
}

static void say_if_host_stands_in(const struct server *server, const char *name)
{
	AUTO_TEMPLATE struct template_handle stock = { 0 };
	const struct tenant *tenant = access_operator(server->front.access);
	AUTO_FREE char *libexec = NULL;
	struct error err;

	if (!tenant->offers_host_template ||
	    fleet_open_template(tenant->fleet, name, &stock, &err) < 0 || stock.name ||
	    program_find_libexec(&libexec, &err) < 0)
		return;
	AUTO_FREE char *recipe = path_resolve(libexec, "../../share/hutch/templates/build");
	log_line("`host` stands in for E2B's `%s` until you run: %s %s", name, recipe, name);
}

static int announce(const struct server *server, struct error *err)
{
	const struct policy *policy = &server->invocation.policy;
	int r = state_announce(&server->state, server->whereabouts, err);

	if (r < 0)
		return r;
	log_line("%s %s",
	         server->state.cluster ? "sandboxes are pods, and"
	                               : "sandboxes of the template `host` see this host's system "
	                                 "folders, read-only; all",
	         !policy_has_network(policy) ? "have no network"
	         : policy->allow_named       ? "can reach what --allow names"
	         : server->state.cluster
	                 ? "can reach any public name on ports 80 and 443; --allow changes that"
	                 : "can reach any public address; --allow narrows that");
	say_if_host_stands_in(server, "base");
	say_if_host_stands_in(server, "code-interpreter-v1");
	log_line("listening on %s; point the SDKs here with: eval \"$(hutch env)\"",
	         server->site.url);
	return 0;
}

static int check_host_ports(const struct server *server, const struct policy *policy,
                            struct error *err)
{
	if (!network_has_host_port(&policy->network, server->site.listener.port))
		return 0;
	return error_set(err, -EINVAL,
	                 "--host-port %u would let sandboxes reach this server's own API",
	                 server->site.listener.port);
}

static int listen_on(struct server *server, const struct site_options *where, struct error *err)
{
	const struct policy *policy = &server->invocation.policy;
	int r = site_open(&server->site, where, err);

	if (r == 0 && where->key_path) {
		AUTO_FREE char *path = path_resolve(server->invocation.cwd, where->key_path);

		r = unseen_set("the key of --tls-key", path, err);
	}
	if (r < 0)
		return r;
	if (!server->site.listener.on_loopback &&
	    (!policy->isolation_named || !policy->allow_named))
		return error_set(
			err, -EINVAL,
			"the defaults are for one person on loopback; to listen on %s, give "
			"--isolation and --allow",
			where->address);
	server->whereabouts = xformat("%s %s", server->site.url, server->site.domain);
	server->front = (struct e2b_front){
		.domain = server->site.domain,
		.on_loopback = server->site.listener.on_loopback,
	};
	return check_host_ports(server, policy, err);
}

static void free_policy(struct policy *policy)
{
	struct invocation *invocation = CONTAINER_OF(policy, struct invocation, policy);

	invocation_done(invocation);
	free(invocation);
}

static int make_policy(void *owner, const struct tenant_record *record, struct policy **out,
                       struct error *err)
{
	const struct server *server = owner;
	struct invocation *invocation = NEW(struct invocation);
	int r = invocation_for_tenant(invocation, &server->invocation, record, err);

	if (r < 0 || (r = check_host_ports(server, &invocation->policy, err)) < 0)
		free_policy(&invocation->policy);
	else
		*out = &invocation->policy;
	return r;
}

static int open_tenants(struct server *server, struct error *err)
{
	const struct access_hooks hooks = { server, make_policy, free_policy, e2b_evict,
		                            e2b_drop_revoked };

	server->invocation.policy.tenant = OPERATOR;
	return access_open(&hooks, &server->state, &server->invocation.policy,
	                   server->site.listener.on_loopback, &server->front.access, err);
}

static int check_cluster_flags(const struct server *server, struct error *err)
{
	bool is_wanted = server->invocation.policy.level == LEVEL_KUBERNETES;

	if (is_wanted && !server->cluster_settings)
		return error_set(
			err, -EINVAL,
			"--isolation kubernetes needs --kubernetes FILE, which names hutch's "
			"image and the templates'; see docs/kubernetes.md");
	if (!is_wanted && server->cluster_settings)
		return error_set(err, -EINVAL, "--kubernetes is for --isolation kubernetes");
	/* A private store has keys of its own, and leaves the folder's alone. */
	return server->invocation.command[0]
	               ? 0
	               : state_claim_kind(server->invocation.state, is_wanted, err);
}

static int open_cluster(struct server *server, struct error *err)
{
	return !server->cluster_settings
	               ? 0
	               : cluster_open(server->cluster_settings, &server->invocation.policy,
	                              &server->state, &server->state.cluster, err);
}

static int start(struct server *server, struct site_options *where, struct error *err)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGCHLD, 0 };
	const struct invocation *invocation = &server->invocation;

	bool has_command = invocation->command[0] != NULL;
	int r;

	signal(SIGPIPE, SIG_IGN);
	getrlimit(RLIMIT_NOFILE, &server->open_files);
	if ((r = loop_init()) < 0 || (r = watch_signals(&server->signals, signals, on_signal)) < 0)
		return error_sys(err, r, "cannot start the event loop");
	invocation_warn_of_credentials(invocation);
	if (!invocation->policy.audit_path) {
		AUTO_FREE char *path = path_resolve(invocation->state, "audit.jsonl");

		server->invocation.policy.audit_path = path_make_real(path);
	}
	if (!where->address)
		where->address = has_command ? "0" : DEFAULT_ADDRESS;
	if ((r = check_cluster_flags(server, err)) < 0 ||
	    (r = state_open(&server->state, invocation->state, has_command, err)) < 0 ||
	    (r = listen_on(server, where, err)) < 0 || (r = open_cluster(server, err)) < 0 ||
	    (r = open_tenants(server, err)) < 0 ||
	    (r = roster_open(&server->roster, &server->state, err)) < 0)
		return r;
	site_serve(&server->site, e2b_handle, &server->front);
	say_what_differs(server);
	return has_command ? start_command(server, err) : announce(server, err);
}

static int configure_admission(const struct room_flags *flags, struct error *err)
{
	struct reserves reserves = { UNLIMITED, UNLIMITED };
	uint64_t starting = DEFAULT_STARTS_MAX;

	if (flags->memory && size_parse(span_of(flags->memory), &reserves.memory, err) < 0)
		return error_set(err, -EINVAL, "--reserve-memory must be a size, such as 1G");
	if (flags->disk && size_parse(span_of(flags->disk), &reserves.disk, err) < 0)
		return error_set(err, -EINVAL, "--reserve-disk must be a size, such as 10G");
	if (flags->starting && (!span_to_u64(span_of(flags->starting), &starting) || starting == 0))
		return error_set(err, -EINVAL, "--max-starting must be a whole number, from 1");
	admission_configure(&reserves, starting);
	return 0;
}

int main(int argc, char **argv)
{
	static struct room_flags room;
	static struct site_options where;
	static const char *cluster_settings;
	static const struct own_option options[] = {
		{ "listen", "ADDR", "[HOST:]PORT; by default " DEFAULT_ADDRESS, &where.address },
		{ "domain", "NAME", "a sandbox's port is at PORT-ID.NAME, and the API at api.NAME",
		  &where.domain },
		{ "tls-cert", "FILE", "serve HTTPS, with this chain in PEM; renewals are picked up",
		  &where.chain_path },
		{ "tls-key", "FILE", "that certificate's private key", &where.key_path },
		{ "kubernetes", "FILE", "the settings of --isolation kubernetes, in YAML",
		  &cluster_settings },
		{ "reserve-memory", "SIZE",
		  "Refuse sandboxes while less is available; by default 256M", &room.memory },
		{ "reserve-disk", "SIZE", "The same for the state folder's disk; by default 512M",
		  &room.disk },
		{ "max-starting", "N",
		  "The sandboxes that a tenant may be starting at once; by default 256",
		  &room.starting },
		{ 0 },
	};
	static const struct syntax syntax = {
		POLICY_FOR_SERVE,
		"hutch serve [POLICY FLAGS] [--listen ADDR] [-- CMD [ARG...]]",
		"Serves sandboxes through the E2B API. With CMD, runs it on the host with the "
		"E2B_*\n"
		"variables set, and stops when it does. The limits are those of each sandbox.",
		options,
	};
	struct server server = { 0 };
	struct error err;

	process_prepare();
	int r = invocation_parse(&server.invocation, &syntax, argv + 1, &err);
	server.cluster_settings = cluster_settings;
	if (r == 0 && (r = configure_admission(&room, &err)) == 0)
		r = start(&server, &where, &err);
	if (r < 0)
		log_line("%s", err.text);
	while (r == 0 && !server.stopping) {
		loop_run_once();
		access_tend(server.front.access);
	}

	watch_close(&server.roster);
	access_close(server.front.access,
	             server.ends_sandboxes || server.state.private ? fleet_close : fleet_leave);
	site_done(&server.site);
	cluster_close(server.state.cluster);
	e2b_done();
	state_done(&server.state);
	free(server.whereabouts);
	invocation_done(&server.invocation);
	return r < 0 && server.exit_code == 0 ? EXIT_HUTCH_FAILED : server.exit_code;
}
