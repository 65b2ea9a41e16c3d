#include "serve/server.h"

#include "base/alloc.h"
#include "base/path.h"
#include "cluster/cluster.h"
#include "sandbox/roster.h"
#include "state/shared.h"

static int check_host_ports(const struct server *server, const struct policy *policy,
                            struct error *err)
{
	if (!network_has_host_port(&policy->network, server->port))
		return 0;
	return error_set(err, -EINVAL,
	                 "--host-port %u would let sandboxes reach this server's own API",
	                 server->port);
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
	return server->is_private ? 0 : state_claim_kind(server->invocation.state, is_wanted, err);
}

int server_begin(struct server *server, watch_fn *on_signal, struct error *err)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGCHLD, 0 };
	struct invocation *invocation = &server->invocation;
	int r;

	signal(SIGPIPE, SIG_IGN);
	if ((r = loop_init()) < 0 || (r = watch_signals(&server->signals, signals, on_signal)) < 0)
		return error_sys(err, r, "cannot start the event loop");
	if (!invocation->policy.audit_path) {
		AUTO_FREE char *path = path_resolve(invocation->state, "audit.jsonl");

		invocation->policy.audit_path = path_make_real(path);
	}
	return 0;
}

int server_open_state(struct server *server, struct error *err)
{
	invocation_warn_of_credentials(&server->invocation);
	return check_cluster_flags(server, err)
	               ?: state_open(&server->state, server->invocation.state, server->is_private,
	                             err);
}

int server_open_tenants(struct server *server, struct error *err)
{
	const struct access_hooks hooks = { server, make_policy, free_policy, e2b_evict,
		                            e2b_drop_revoked };
	struct policy *policy = &server->invocation.policy;
	struct state *state = &server->state;
	int r = check_host_ports(server, policy, err);

	if (r == 0 && server->cluster_settings)
		r = cluster_open(server->cluster_settings, policy, state, &state->cluster, err);
	policy->tenant = OPERATOR;
	if (r < 0 ||
	    (r = access_open(&hooks, state, policy, server->front.on_loopback,
	                     &server->front.access, err)) < 0 ||
	    (r = state_listen(state, API_SOCKET, err)) < 0)
		return r;
	server->local = http_server_new(r, api_handle, &server->front);
	return roster_open(&server->roster, state, err);
}

void server_close_tenants(struct server *server, bool ends_sandboxes)
{
	server->front.is_draining = true;
	watch_close(&server->roster);
	access_close(TAKE_PTR(server->front.access),
	             ends_sandboxes || server->is_private ? fleet_close : fleet_leave);
	http_server_free(server->local);
}

void server_done(struct server *server)
{
	cluster_close(server->state.cluster);
	api_done();
	state_done(&server->state);
	invocation_done(&server->invocation);
}
